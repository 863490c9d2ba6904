"""NaturalThoughts (arXiv:2507.01921): a teacher's traces, chosen for difficulty and variety."""

import functools
import itertools
import re
from random import Random
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, model_validator

from spicegym.agents.curation import inputs, replies, selectors, stages
from spicegym.agents.curation.pipeline import Pipeline
from spicegym.agents.curation.records import Records
from spicegym.agents.curation.settings import DataSettings, Role, listed
from spicegym.agents.curation.solving import WORKED, asking, off_the_loop, same
from spicegym.agents.curation.work import Record, Rejected, Work
from spicegym.concurrency import gather
from spicegym.errors import InputError
from spicegym.model import Reply
from spicegym.seeds import derive_seed
from spicegym.text import mentions

_Selectors = Annotated[tuple[Literal["disagreement", "strategies", "all"], ...], BeforeValidator(listed)]
_STRATEGIES = (
    *("recalling", "planning", "decomposing", "calculating", "deducing", "exploring"),
    *("checking", "backtracking", "comparing", "estimating", "generalising", "summarising"),
)
_TAG = f"""Question: {{}}

Solution: {{}}

Reply with "Subject:" and one word, then "Strategies:" and those of these that the solution uses: \
{", ".join(_STRATEGIES)}."""
_TAG_EXAMPLES = (
    (
        _TAG.format("Is 91 prime?", "Try 3: no. Try 7: 7 * 13 = 91. Check: 70 + 21 = 91. So it is not."),
        "Subject: mathematics\nStrategies: exploring, calculating, checking, deducing",
    ),
    (_TAG.format("Who wrote Emma?", "Jane Austen did."), "Subject: literature\nStrategies: recalling"),
)
_AT_ONCE = "{} Reply with the answer only."
_AT_ONCE_EXAMPLES = ((_AT_ONCE.format("What is 9 times 4?"), "36"),)


class Settings(DataSettings):
    SELECTION = (
        "select",
        "min_strategies",
        "max_strategies",
        "draw",
        "budget",
        "token_budget",
        "mix",
        "long_share",
    )

    teacher: Role = None
    student: Role = None
    tagger: Role = None
    judge: Role = None
    keep_wrong: bool = False
    select: _Selectors = Field(("disagreement", "strategies"), min_length=1)
    min_strategies: int = Field(4, ge=0)
    max_strategies: int = Field(8, ge=0)
    draw: Literal["random", "length", "subjects"] = "random"
    budget: int | None = Field(None, ge=1)
    token_budget: int | None = Field(None, ge=1)
    mix: Literal["random", "difficulty", "none"] = "random"
    long_share: float = Field(0.6, ge=0, le=1)

    @model_validator(mode="after")
    def _some_count_of_strategies_passes(self) -> "Settings":
        if self.min_strategies > self.max_strategies:
            raise InputError(
                f"min_strategies cannot be above max_strategies, which is {self.max_strategies}."
            )
        return self


def run(pipeline: Pipeline, settings: Settings) -> None:
    records = pipeline.read(inputs.questions(pipeline.source, settings))
    pipeline.clean(records, "question", is_input=True)  # A repeated question need not cost a trace.
    pipeline.each("think", records, _think)
    pipeline.clean(records, "question", is_input=True)
    _drop_repeated_traces(records)
    records.reject_if(
        "selection", lambda record: None if _is_selected(record, settings) else "No selector picks it."
    )
    _spend_budget(records, settings)
    pipeline.finish(records, functools.partial(_mixed, settings=settings))


async def _think(record: Record, work: Work, settings: Settings) -> None:
    question = record["question"]
    trace = await work.write("teacher", asking(question), WORKED)
    record |= {"trace": trace.with_thinking, "tokens": replies.length(trace)}
    if (answer := replies.stated_answer(trace)) is None:
        raise Rejected("malformed", "The trace does not end on a final answer.")
    record |= {"teacher_answer": answer, "answer": record.get("reference") or answer}
    if record.get("reference"):
        record["correct"] = await stages.is_reference(answer, record, work)
        if not (record["correct"] or settings.keep_wrong):
            raise Rejected("wrong", "The trace does not end on the input's answer.")
    attempt, tagged = await gather([
        work.ask("student", _AT_ONCE.format(question), _AT_ONCE_EXAMPLES, greedy=True),
        work.ask("tagger", _TAG.format(question, trace.with_thinking), _TAG_EXAMPLES, greedy=True),
    ])  # fmt: skip
    tags = replies.fields(tagged, "strategies", optional=("subject",))
    named = tags["strategies"].lower().replace("izing", "ising")
    record["strategies"] = [strategy for strategy in _STRATEGIES if strategy in named]
    record["subject"] = "".join(re.findall(r"\w+", tags.get("subject", "").lower())[:1])
    record["disagreement"] = not await off_the_loop(lambda: _agrees(attempt, answer, question))


def _agrees(attempt: Reply, answer: str, question: str) -> bool:
    """An answer in a sentence is still an answer: a student's wordiness is not the question's difficulty."""
    theirs = replies.stated_answer(attempt) or replies.bare_answer(attempt.text)
    is_new_name = len(answer) > 2 and answer.replace(" ", "").isalpha() and not mentions(question, answer)
    return (is_new_name and mentions(theirs, answer)) or same(answer, theirs)


def _drop_repeated_traces(records: Records) -> None:
    """Only of one question: short traces of different ones may have nearly the same words."""
    for _, own in itertools.groupby(records, lambda record: record["question"]):
        first_with: dict[str, int] = {}
        for record in own:
            if (first := first_with.setdefault(record["trace"], record["id"])) != record["id"]:
                records.reject(record["id"], "duplicate", f"Its trace is that of record {first}.")


def _is_selected(record: Record, settings: Settings) -> bool:
    is_varied = selectors.is_varied(record["strategies"], settings.min_strategies, settings.max_strategies)
    picks = {"disagreement": record["disagreement"], "strategies": is_varied, "all": True}
    return any(picks[selector] for selector in settings.select)


def _spend_budget(records: Records, settings: Settings) -> None:
    rng = Random(derive_seed(settings.seed, "draw"))
    if settings.draw == "subjects":
        order = selectors.balanced_order([record["subject"] for record in records], rng)
    else:
        weights = [
            selectors.length_weight(r["tokens"]) if settings.draw == "length" else 1.0 for r in records
        ]
        order = selectors.weighted_order(weights, rng)
    tokens = [_mixed(record, settings)["tokens"] for record in records]
    kept = selectors.within_budget(order, tokens, settings.budget, settings.token_budget)
    records.keep(kept, "budget", "The budget was spent before it was drawn.")


def _mixed(record: Record, settings: Settings) -> Record:
    """The whole trace, or the answer alone. Mixed at random, the prompt says which, so a user can choose."""
    by_lot = Random(derive_seed(settings.seed, "mix", record["id"])).random() < settings.long_share
    if {"random": by_lot, "difficulty": record["disagreement"], "none": True}[settings.mix]:
        return record | {"prompt": asking(record["question"]), "form": "long", "response": record["trace"]}
    prompt = (_AT_ONCE.format if settings.mix == "random" else asking)(record["question"])
    short = rf"\boxed{{{record['teacher_answer']}}}"
    tokens = max(1, round(record["tokens"] * len(short) / len(record["trace"])))
    return record | {"prompt": prompt, "form": "short", "response": short, "tokens": tokens}
