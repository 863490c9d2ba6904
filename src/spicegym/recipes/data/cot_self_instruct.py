"""CoT-Self-Instruct (arXiv:2507.23751): reason from two seed tasks to a new one, then test it."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from random import Random
from typing import Literal

from pydantic import Field

from spicegym.agents.curation import inputs, replies, stages
from spicegym.agents.curation.pipeline import Pipeline
from spicegym.agents.curation.settings import DataSettings, Role, ScoringRole
from spicegym.agents.curation.work import Record, Rejected, Work
from spicegym.errors import InputError
from spicegym.seeds import derive_seed

_CHECKABLE = """Task 1: {}

Task 2: {}

Write a new task of the same kind and difficulty, in a new setting. It must give every fact that it needs, \
and have one short answer. Reply with "Plan:", "Question:", "Solution:" and "Answer:"."""
_OPEN = """Task 1: {}

Task 2: {}

Work out what these tasks share, and write a new one like them. Do not answer it. Reply with "Plan:" and \
"Question:"."""
_SHOWN_CHECKABLE = (
    "A ferry takes 12 cars a trip. It makes 4 full trips and one with 5 cars. How many cars cross?"
)
_SHOWN_OPEN = "Write a short note that asks a neighbour to water my plants."
_CHECKABLE_EXAMPLE = (
    _CHECKABLE.format(
        "Pens cost $3 each. Ana buys 5 and pays with $20. How much change does she get?",
        "A hall has 9 rows of 8 seats, and 10 seats are empty. How many are taken?",
    ),
    "Plan: Both multiply, then adjust the product. My task will be about a ferry.\n"
    f"Question: {_SHOWN_CHECKABLE}\nSolution: 12 * 4 = 48, and 48 + 5 = 53.\nAnswer: 53",
)
_OPEN_EXAMPLE = (
    _OPEN.format("Draft an email that turns down a job offer.", "Write a card that thanks my teacher."),
    f"Plan: Both ask for a polite message to one person.\nQuestion: {_SHOWN_OPEN}",
)
_WORD = re.compile(r"(?<![\\{])\b[^\W\d]{2,}")
_MOST_WORDS_IN_ANSWER = 4


class Settings(DataSettings):
    SELECTION = ("rip_drop",)

    writer: Role = None
    solver: Role = None
    judge: Role = None
    reward_model: ScoringRole = None
    filter: Literal["auto", "answer-consistency", "self-consistency", "rip", "rip-minimum", "none"] = "auto"
    samples: int = Field(8, ge=1)
    rip_drop: float = Field(0.5, ge=0, lt=1)


def run(pipeline: Pipeline, settings: Settings) -> None:
    records = pipeline.read(_seed_pairs(pipeline.source, settings))
    pipeline.each("write", records, _write)
    pipeline.clean(records, "question")
    stages.keep_by_rip(records, settings.rip_drop, three_tests=settings.filter == "rip")
    pipeline.finish(records)


def _seed_pairs(source: str, settings: Settings) -> Iterator[Record]:
    """Each seed with another of its topic. Tasks are checkable if the seeds have answers."""
    seeds = list(itertools.islice(inputs.questions(source, settings), settings.limit))
    unanswered = [seed["source"] for seed in seeds if "reference" not in seed]
    if settings.filter == "auto" and 0 < len(unanswered) < len(seeds):
        raise InputError(
            f"{unanswered[0]} has no answer, and other seeds do. Mend it, or set filter=answer-consistency "
            "for tasks with short answers or filter=rip for open ones."
        )
    checkable = not unanswered or settings.filter.endswith("consistency")
    by_topic = defaultdict[str | None, list[Record]](list)
    for seed in seeds:
        by_topic[seed.get("topic")].append(seed)
    rng = Random(derive_seed(settings.seed, "pairs"))
    for seed in seeds:
        peers = by_topic[seed.get("topic")] if len(by_topic[seed.get("topic")]) > 1 else seeds
        other = next((peer for peer in rng.sample(peers, min(2, len(peers))) if peer is not seed), seed)
        pair = {"second_source": other["source"], "seeds": [seed["question"], other["question"]]}
        yield {"source": seed["source"], **pair, "checkable": checkable}


async def _write(record: Record, work: Work, settings: Settings) -> None:
    checkable = record.pop("checkable")
    prompt, example = (_CHECKABLE, _CHECKABLE_EXAMPLE) if checkable else (_OPEN, _OPEN_EXAMPLE)
    reply = await work.write("writer", prompt.format(*record["seeds"]), [example])
    written = replies.fields(
        reply, "question", *["answer"] * checkable, optional=("plan", "solution", "answer")
    )
    record |= {"plan": written.get("plan", ""), "question": written["question"]}
    stages.refuse_copy(record, settings.similarity, *record["seeds"], _SHOWN_CHECKABLE, _SHOWN_OPEN)
    if checkable:
        answer = record["answer"] = replies.bare_answer(written["answer"])
        if not answer or len(_WORD.findall(answer)) > _MOST_WORDS_IN_ANSWER:
            raise Rejected("uncheckable", "The answer is not a number, an expression or a few words.")
    if settings.filter.startswith("rip") or (settings.filter == "auto" and not checkable):
        await stages.reward_replies(record, work, settings.samples)
    elif settings.filter != "none":
        await stages.vote(record, work, settings.samples, relabel=settings.filter == "self-consistency")
