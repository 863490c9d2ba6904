"""CoT-Self-Instruct (arXiv:2507.23751): write new tasks from seed tasks, and filter by vote or reward."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from random import Random
from typing import Literal

import numpy as np
from pydantic import Field

from spicegym.agents.curation import inputs, replies
from spicegym.agents.curation.copies import refuse_copy
from spicegym.agents.curation.pipeline import Pipeline, Records
from spicegym.agents.curation.settings import DataSettings, Role, ScoringRole
from spicegym.agents.curation.solving import same, solutions
from spicegym.agents.curation.work import Record, Rejected, Work
from spicegym.concurrency import Worker, gather
from spicegym.errors import InputError
from spicegym.rewards.judges.judge import Judge
from spicegym.rewards.votes import Same, answer_classes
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
_LENGTH_COEFFICIENT = 0.2

_Votes = Sequence[str | None]
"""Answers. None is a reply that had none: it casts no vote, but counts in the total."""


class Settings(DataSettings):
    SELECTION = ("rip_drop",)

    writer: Role = None
    """The model that writes a new task from two seeds."""
    solver: Role = None
    """The model whose replies to a new task the filter goes by."""
    judge: Role = None
    """The model that scores replies for the RIP filters, if there is no reward_model."""
    reward_model: ScoringRole = None
    """Scores replies for the RIP filters: a sequence classifier, or a function of prompt and reply."""
    filter: Literal["auto", "answer-consistency", "self-consistency", "rip", "rip-minimum", "none"] = "auto"
    """Which tasks to keep. auto is answer-consistency if the seeds have answers, and else rip-minimum."""
    samples: int = Field(8, ge=1)
    """How many replies the solver gives to each task."""
    rip_drop: float = Field(0.5, ge=0, lt=1)
    """The quantile, among all tasks, below which each of RIP's tests rejects a task."""


def run(pipeline: Pipeline, settings: Settings) -> None:
    records = pipeline.read(_seed_pairs(pipeline.source, settings))
    pipeline.each("write", records, _write)
    pipeline.clean(records, "question")
    _keep_by_rip(records, settings.rip_drop, three_tests=settings.filter == "rip")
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
    required = ("question", "answer") if checkable else ("question",)
    written = replies.fields(reply, *required, optional=("plan", "solution", "answer"))
    record |= {"plan": written.get("plan", ""), "question": written["question"]}
    refuse_copy(record["question"], settings.similarity, *record["seeds"], _SHOWN_CHECKABLE, _SHOWN_OPEN)
    if checkable:
        answer = record["answer"] = replies.bare_answer(written["answer"])
        if not answer or len(_WORD.findall(answer)) > _MOST_WORDS_IN_ANSWER:
            raise Rejected("uncheckable", "The answer is not a number, an expression or a few words.")
    if settings.filter.startswith("rip") or (settings.filter == "auto" and not checkable):
        await _reward_replies(record, work, settings.samples)
    elif settings.filter != "none":
        await _vote(record, work, settings.samples, relabel=settings.filter == "self-consistency")


async def _vote(record: Record, work: Work, samples: int, *, relabel: bool) -> None:
    """Answer-Consistency, or with `relabel` Self-Consistency, whose winner becomes the answer."""
    solved = await solutions(work, record["question"], samples)
    votes = record["votes"] = [replies.stated_answer(reply) for reply in solved]
    if relabel:
        if (label := await Worker().call(lambda: self_consistency(votes, same))) is None:
            raise Rejected("self_consistency", "No answer has half of the votes.")
        record["answer"] = label
    elif not await Worker().call(lambda: answer_consistency(record["answer"], votes, same)):
        raise Rejected("answer_consistency", "The commonest answer is not the writer's.")


def answer_consistency(written: str, votes: _Votes, same: Same) -> bool:
    """Whether the commonest answer is the writer's. A tie has no winner."""
    winners = _winners(votes, same)
    return bool(winners) and same(written, str(votes[winners[0]]))


def self_consistency(votes: _Votes, same: Same) -> str | None:
    """The commonest answer, if it has at least half of the votes."""
    winners = _winners(votes, same)
    return votes[winners[0]] if winners and 2 * len(winners) >= len(votes) else None


def _winners(votes: _Votes, same: Same) -> list[int]:
    classes = answer_classes(votes, same)
    is_tie = len(classes) > 1 and len(classes[0]) == len(classes[1])
    return classes[0] if classes and not is_tie else []


async def _reward_replies(record: Record, work: Work, samples: int) -> None:
    """What RIP (arXiv:2501.18578) needs, from the `reward_model` or else from the judge's scores."""

    async def reward(text: str) -> float:
        if "reward_model" in work.roles:
            return await work.score("reward_model", record["question"], text)
        return await Judge(work.roles["judge"]).score(record["question"], [text], "", work.next_seed())

    drawn = await work.sample("solver", record["question"], (), samples)
    if not (whole := [i for i, reply in enumerate(drawn) if reply.text.strip() and not reply.cut_off]):
        raise Rejected("cut_off", "Every reply was empty, or ran past max_new_tokens.")
    rewards, lengths = await gather(reward(reply.text) for reply in drawn), list(map(replies.length, drawn))
    chosen = whole[chosen_reply([rewards[i] for i in whole], [lengths[i] for i in whole])]
    worst = rewards.index(min(rewards))
    record |= {"response": drawn[chosen].with_thinking, "worst_response": drawn[worst].with_thinking}
    record["rewards"] = {"worst": rewards[worst], "best": max(rewards), "worst_length": lengths[worst]}


def chosen_reply(rewards: Sequence[float], lengths: Sequence[int]) -> int:
    """The shortest of the replies in the top fifth of the range of rewards."""
    bar = max(rewards) - _LENGTH_COEFFICIENT * (max(rewards) - min(rewards))
    good = (reply for reply, reward in enumerate(rewards) if reward >= bar)
    return min(good, key=lengths.__getitem__)


def _keep_by_rip(records: Records, drop: float, *, three_tests: bool) -> None:
    """Its bars are quantiles of the whole pool. Records without `rewards` have been judged another way."""
    if scores := [record["rewards"] for record in records if "rewards" in record]:
        worst, best, lengths = ([row[key] for row in scores] for key in ("worst", "best", "worst_length"))
        kept = rip(worst, best, lengths, drop) if three_tests else rip_minimum(worst, drop)
        records.keep(kept, "rip", "Its replies fared worse than those of the other tasks.")


def rip_minimum(worst: Sequence[float], drop: float) -> list[int]:
    """The prompts whose worst reply scores at or above the `drop` quantile of all prompts' worst."""
    bar = np.quantile(worst, drop) if worst else 0.0
    return [prompt for prompt, score in enumerate(worst) if score >= bar]


def rip(worst: Sequence[float], best: Sequence[float], lengths: Sequence[int], drop: float) -> list[int]:
    """Those whose worst reply also is long, and is close to the best."""
    closeness = [round(low - high, 12) for low, high in zip(worst, best, strict=True)]
    return sorted(set.intersection(*(set(rip_minimum(test, drop)) for test in (worst, lengths, closeness))))
