"""Pools of candidate solutions, as in AggLM (arXiv:2509.06870)."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from random import Random

from spicegym.envs.composed.attempts import Problem
from spicegym.rewards.thoughts import without_thinking
from spicegym.rewards.votes import answer_classes, answer_of, vote_credit

_REVIEW = "They may be wrong, even where they agree. Check them, then give your own final reply."


def listing(candidates: Sequence[Sequence[str]]) -> str:
    """Each candidate is a list of actions."""
    shown = ("\n".join(map(without_thinking, actions)) for actions in candidates)
    return "\n".join(f"Attempt {number}: {text}" for number, text in enumerate(shown, 1))


def aggregation_prompt(task: str, listed: str) -> str:
    """The task comes last, so that its own instruction ends the prompt."""
    return f"Here are attempts at the task below. {_REVIEW}\n\n{listed}\n\n{task}"


@dataclass(frozen=True)
class Pool:
    problem: Problem
    """Its attempts are the candidates."""

    @functools.cached_property
    def vote(self) -> float:
        attempts = self.problem.attempts
        classes = answer_classes([answer_of(attempt.exchange[-1]) for attempt in attempts])
        return vote_credit(classes, [attempt.success for attempt in attempts])

    @property
    def is_hard(self) -> bool:
        return self.vote < 1

    @property
    def has_gold(self) -> bool:
        return any(attempt.success for attempt in self.problem.attempts)


def pools_of(problem: Problem, size: int) -> list[Pool]:
    """Its attempts, `size` at a time. Any left over are dropped, unless they are all there is."""
    attempts = problem.attempts
    starts = range(0, max(1, len(attempts) - size + 1), size)
    return [Pool(replace(problem, attempts=attempts[start : start + size])) for start in starts]


def mixed(by_problem: Sequence[Sequence[Pool]], easy_per_hard: float) -> list[Pool]:
    """Every hard pool, and easy ones from as many problems as there are. With no hard one, all are kept."""
    hard = [pool for pools in by_problem for pool in pools if pool.is_hard]
    easy = [[pool for pool in pools if not pool.is_hard] for pools in by_problem]
    Random(0).shuffle(easy)
    in_turn = [pool for layer in itertools.zip_longest(*easy) for pool in layer if pool]
    return hard + in_turn[: round(easy_per_hard * len(hard)) if hard else None]
