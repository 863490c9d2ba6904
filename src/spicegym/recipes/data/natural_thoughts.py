"""NaturalThoughts (arXiv:2507.01921): collect a teacher's traces, and select for difficulty and variety."""

import functools
import itertools
import math
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from random import Random
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, model_validator

from spicegym.agents.curation import inputs, replies
from spicegym.agents.curation.pipeline import Pipeline, Records
from spicegym.agents.curation.settings import DataSettings, Role, listed
from spicegym.agents.curation.solving import WORKED, asking, is_reference, same
from spicegym.agents.curation.work import Record, Rejected, Work
from spicegym.concurrency import Worker, gather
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
_LONG_TRACE, _LENGTH_POWER = 5000, 2.5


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
    """The model that writes a reasoning trace for each question."""
    student: Role = None
    """The model that answers at once. A question counts as hard if it disagrees with the teacher."""
    tagger: Role = None
    """The model that names each trace's subject and strategies."""
    judge: Role = None
    """The model that compares a trace's answer with the input's, where rules cannot."""
    keep_wrong: bool = False
    """Also keep traces that do not end on the input's answer, as the paper does."""
    select: _Selectors = Field(("disagreement", "strategies"), min_length=1)
    """Keep a trace if any of these picks it: the student disagrees, its strategies are varied, or all."""
    min_strategies: int = Field(4, ge=0)
    """The fewest distinct strategies, of a list of 12, that select=strategies picks."""
    max_strategies: int = Field(8, ge=0)
    """The most distinct strategies that select=strategies picks."""
    draw: Literal["random", "length", "subjects"] = "random"
    """The order in which a budget is filled: at random, favouring long traces, or each subject in turn."""
    budget: int | None = Field(None, ge=1)
    """The most examples to keep."""
    token_budget: int | None = Field(None, ge=1)
    """The most tokens of response to keep."""
    mix: Literal["random", "difficulty", "none"] = "random"
    """Which responses are the whole trace, not the answer alone: a random share, hard ones, or all (none)."""
    long_share: float = Field(0.6, ge=0, le=1)
    """The share of responses that are the whole trace, with mix=random."""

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
    for record in records:
        if not _is_selected(record, settings):
            records.reject(record["id"], "selection", "No selector picks it.")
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
        record["correct"] = await is_reference(answer, record, work)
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
    record["disagreement"] = not await Worker().call(lambda: _agrees(attempt, answer, question))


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
    varied = is_varied(record["strategies"], settings.min_strategies, settings.max_strategies)
    picks = {"disagreement": record["disagreement"], "strategies": varied, "all": True}
    return any(picks[selector] for selector in settings.select)


def is_varied(strategies: Iterable[str], least: int, most: int) -> bool:
    return least <= len(set(strategies)) <= most


def _spend_budget(records: Records, settings: Settings) -> None:
    rng = Random(derive_seed(settings.seed, "draw"))
    if settings.draw == "subjects":
        order = balanced_order([record["subject"] for record in records], rng)
    elif settings.draw == "length":
        order = weighted_order([length_weight(record["tokens"]) for record in records], rng)
    else:
        order = weighted_order([1.0] * len(records), rng)
    tokens = [_mixed(record, settings)["tokens"] for record in records]
    kept = within_budget(order, tokens, settings.budget, settings.token_budget)
    records.keep(kept, "budget", "The budget was spent before it was drawn.")


def length_weight(tokens: int) -> float:
    return math.pow(tokens / _LONG_TRACE, _LENGTH_POWER)


def weighted_order(weights: Sequence[float], rng: Random) -> list[int]:
    """Draws without replacement, each in proportion to its weight."""
    waits = [rng.expovariate(weight) if weight else math.inf for weight in weights]
    return sorted(range(len(weights)), key=waits.__getitem__)


def balanced_order(groups: Sequence[Hashable], rng: Random) -> list[int]:
    """One of each group, then a second of each, and so on."""
    order, drawn, rounds = rng.sample(range(len(groups)), len(groups)), Counter[Hashable](), {}
    for place in order:
        drawn[groups[place]] += 1
        rounds[place] = drawn[groups[place]]
    return sorted(order, key=rounds.__getitem__)


def within_budget(
    order: Sequence[int], tokens: Sequence[int], most_examples: int | None, most_tokens: int | None
) -> list[int]:
    """The start of `order`, as far as both budgets reach. Skipping ahead would favour short examples."""
    spent = 0
    for count, place in enumerate(order[:most_examples]):
        spent += tokens[place]
        if most_tokens is not None and spent > most_tokens:
            return list(order[:count])
    return list(order[:most_examples])


def _mixed(record: Record, settings: Settings) -> Record:
    """The whole trace, or the answer alone. Mixed at random, the prompt says which, so a user can choose."""
    if settings.mix == "random":
        is_long = Random(derive_seed(settings.seed, "mix", record["id"])).random() < settings.long_share
    else:
        is_long = settings.mix == "none" or record["disagreement"]
    if is_long:
        return record | {"prompt": asking(record["question"]), "form": "long", "response": record["trace"]}
    prompt = _AT_ONCE.format(record["question"]) if settings.mix == "random" else asking(record["question"])
    short = rf"\boxed{{{record['teacher_answer']}}}"
    tokens = max(1, round(record["tokens"] * len(short) / len(record["trace"])))
    return record | {"prompt": prompt, "form": "short", "response": short, "tokens": tokens}
