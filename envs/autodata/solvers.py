"""The weak and the strong solver: how attempts are scored, from 0 to 1, and when the two differ enough."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from random import Random
from statistics import fmean
from typing import NamedTuple

from spicegym.concurrency import gather
from spicegym.envs.spice import flaws, reader
from spicegym.envs.spice.gaps import with_gap
from spicegym.episode import Episode, Turn
from spicegym.model import Model, Reply
from spicegym.rewards.answers.finding import exact_answer
from spicegym.rewards.answers.question import Question
from spicegym.rewards.formulas import weighted_total
from spicegym.rewards.judges.judge import Judge
from spicegym.rewards.judges.prompts import without_verdicts
from spicegym.rewards.thoughts import without_thinking
from spicegym.seeds import derive_seed
from spicegym.text import mentions, sentences

_MOST_CRITERIA, _HEAVIEST = 15, 10
_CRITERION = re.compile(r"^ {0,8}([+-]\d{1,3}):? +(\S.{0,300})$", re.MULTILINE)


class Criterion(NamedTuple):
    """Of a task whose answer no rule can check. Its text form seeds the judge."""

    weight: int
    text: str


def read_rubric(action: str) -> list[Criterion]:
    """Lines such as `+5 names the cause`. Empty unless they make a whole rubric."""
    rubric = [
        Criterion(int(weight), text.strip()) for weight, text in _CRITERION.findall(without_thinking(action))
    ]
    is_sound = all(0 < abs(weight) <= _HEAVIEST for weight, _ in rubric) and any(w > 0 for w, _ in rubric)
    return rubric if is_sound and 2 <= len(rubric) <= _MOST_CRITERIA else []


_ONE_SENTENCE = 40
_IS_MET = "Does the reply meet the criterion?"


@dataclass(frozen=True)
class Solvers:
    models: Mapping[str, Model]
    """Those of "weak" and "strong" that are not rule-based."""
    judge: Judge | None
    open_book: bool
    """Whether the weak solver sees the passage. The strong one always does."""

    async def attempt(
        self,
        role: str,
        passage: str,
        question: Question,
        rubric: Sequence[Criterion],
        seed: int,
        numbers: range,
    ) -> list[Episode]:
        """Rewording a question's filler does not change the seeds, so it is no new sample."""
        passage = with_gap(passage, question) if self.open_book or role == "strong" else ""
        prompt, seed = solver_prompt(passage, question, bool(rubric)), derive_seed(seed, role)
        seeds = [derive_seed(seed, flaws.repeat_key(question), number) for number in numbers]
        if role in self.models:
            replies = await gather(self.models[role].ask(prompt, own) for own in seeds)
        else:
            replies = [Reply(_by_rule(role, passage, question, Random(own))) for own in seeds]
        texts = dict.fromkeys(reply.text for reply in replies)
        graded = await gather(self.score(question, rubric, text, seed) for text in texts)
        scores = [graded[list(texts).index(reply.text)] for reply in replies]
        if role == "weak":  # A reply that ran out of tokens shows no difficulty.
            scores = [1.0 if reply.cut_off else score for reply, score in zip(replies, scores, strict=True)]
        return [
            Episode(role, role, turns=[Turn.of(prompt, r, s)], info={"success": s >= 1, "cut_off": r.cut_off})
            for r, s in zip(replies, scores, strict=True)
        ]

    async def score(self, question: Question, rubric: Sequence[Criterion], reply: str, seed: int) -> float:
        """The judge takes one criterion at a time, and sees neither the reference nor who replied.

        This is no `Rubric`, in which the reply is the policy's text: here the criteria are.
        """
        if not rubric:
            return float(await _is_right(question, reply))
        assert self.judge is not None
        reply, verdicts = without_verdicts(without_thinking(reply)), []
        for criterion in rubric:
            written = {"question": question.text, "criterion": criterion.text}
            verdicts.append(self.judge.says_yes(derive_seed(seed, criterion), _IS_MET, written, reply=reply))
        return weighted_total([criterion.weight for criterion in rubric], await gather(verdicts))


def _by_rule(role: str, passage: str, question: Question, rng: Random) -> str:
    """The strong solver reads the passage. The weak one skims: it stops after half of the sentences."""
    if role == "weak":
        parts = sentences(passage)
        passage = " ".join(parts[: len(parts) // 2])
    return reader.read(passage, question, 1, rng)[0]


async def _is_right(question: Question, reply: str) -> bool:
    """A right answer inside a sentence counts. Otherwise a solver's wordiness would pass for difficulty."""
    answer = exact_answer(reply)
    if await question.is_answered_by(reply) or flaws.is_nearly(question, answer):
        return True
    opening = " ".join(answer.split()[:_ONE_SENTENCE])
    return question.type in ("text", "number") and mentions(opening, question.answer)


def solver_prompt(passage: str, question: Question, with_rubric: bool) -> str:
    instruction = "Answer fully." if with_rubric else "Give a short answer."
    asking = f"{instruction}\nQuestion: {question.shown()}"
    return f"Passage: {passage}\n\n{asking}" if passage else asking


Scores = Sequence[float]

_FALSE_ACCEPTS = 0.05
_LEAD_SOUGHT = 0.9
_HOPELESS = 0.05
_MOST_PAIRS = 40


class Rule(NamedTuple):
    attempts: int
    weak_fails: Callable[[Scores], bool]
    """Asked first, so that the strong solver is spared a task that is already lost."""
    strong_passes: Callable[[Scores, Scores], bool]


def _mean(scores: Scores) -> float:
    return round(fmean(scores), 9)


def _is_far_ahead(weak: Scores, strong: Scores) -> bool:
    return round(fmean(strong) - fmean(weak), 9) >= 0.2  # In floats, 0.7 - 0.5 is less than 0.2.


RULES = {
    "majority": Rule(4, lambda weak: _mean(weak) <= 0.25, lambda weak, strong: _mean(strong) >= 0.75),
    "rubric-a": Rule(
        3,
        lambda weak: _mean(weak) <= 0.65 and max(weak) <= 0.75 and min(weak) > 0,
        lambda weak, strong: 0.6 <= _mean(strong) < 0.95 and min(strong) > 0 and _is_far_ahead(weak, strong),
    ),
    "rubric-b": Rule(
        3,
        lambda weak: _mean(weak) < 0.5,
        lambda weak, strong: _mean(strong) >= 0.65 and _is_far_ahead(weak, strong),
    ),
}


def is_gap_real(weak: Scores, strong: Scores, trial: int) -> bool | None:
    """Wald's sequential sign test on pairs of fresh attempts. None while it needs more of them.

    Equal solvers are as likely to lose a pair as to win it. An episode's `trial`-th test gets
    1 / (trial * (trial + 1)) of the allowed false accepts, so no number of rounds adds up to more.
    """
    leads = (ours > theirs for theirs, ours in zip(weak, strong, strict=True) if ours != theirs)
    odds = prod(2 * (_LEAD_SOUGHT if is_ahead else 1 - _LEAD_SOUGHT) for is_ahead in leads)
    if odds >= trial * (trial + 1) / _FALSE_ACCEPTS:
        return True
    return False if odds <= _HOPELESS or len(weak) >= _MOST_PAIRS else None
