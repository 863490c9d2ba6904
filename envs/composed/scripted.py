"""Attempts that need no model: the expert's, and its solutions of other tasks as the wrong ones.

A spoiled copy of the right reply shows what it is a copy of, and often looks unlike any right reply. So
tasks are put in groups with similar solutions, and each task of a group is given all of them. Every candidate
is then right on one of the tasks that show it, and the candidates alone cannot tell on which.
"""

import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from spicegym.envs.composed.attempts import Attempt, Problem
from spicegym.envs.composed.inner import Inner
from spicegym.errors import InputError
from spicegym.seeds import derive_seed

Solution = tuple[str, ...]
"""The expert's actions."""

_BATCH, _BATCH_IF_PLAYED = 120, 12
"""Tasks that are grouped together. A solution of several turns is known only by playing it."""
_BATCHES_KEPT = 32
_MOST_TRIED = 8
_NUMBER = re.compile(r"-?\d+")
_LETTER = re.compile(r"(?<![A-Za-z\\'’])[b-z](?![A-Za-z])")


class ScriptedAttempts:
    def __init__(self, inner: Inner, answers: int) -> None:
        self._inner, self._answers = inner, answers
        self._groups = functools.lru_cache(_BATCHES_KEPT)(self._grouped)

    def problem(self, number: int) -> Problem:
        """The expert's attempt comes first, then up to `answers` - 1 different failures."""
        batch = _BATCH if self._is_one_turn else _BATCH_IF_PLAYED
        groups = self._groups(range(first := number - number % batch, first + batch))
        place = next(place for place, group in enumerate(groups) if number in group)
        # Its own group is first. One that is short, or has two right solutions, borrows from the nearest.
        nearest = (groups[other] for other in sorted(range(len(groups)), key=lambda n: abs(n - place)))
        own = groups[place][number]
        letter = next(filter(None, map(_unknown, [own, *groups[place].values()])), None)
        rivals = dict.fromkeys(_relettered(rival, letter) for group in nearest for rival in group.values())
        rivals.pop(own)
        prompt, expert = self._start(number), play(self._inner, None)

        def failures(solutions: Iterable[Solution]) -> Iterator[Attempt]:
            for solution in islice(solutions, _MOST_TRIED):
                self._start(number)
                if (attempt := play(self._inner, solution)).reward < expert.reward and not attempt.success:
                    yield attempt

        giving_up = (*own[:-1], "I do not know.")
        if not (found := list(islice(failures(rivals), self._answers - 1)) or list(failures([giving_up]))):
            raise InputError(f"No other reply scores lower in {self._inner.name}. Pass episodes=RUN.")
        return Problem(*self._place(number), prompt, (expert, *found))

    @functools.cached_property
    def _is_one_turn(self) -> bool:
        self._start(0)
        return len(play(self._inner, None).exchange) == 1

    def _grouped(self, numbers: range) -> list[dict[int, Solution]]:
        solutions = {number: self._solution(number) for number in numbers[: self._left_from(numbers.start)]}
        keys = {number: _likeness(solution) for number, solution in solutions.items()}
        groups: list[dict[int, Solution]] = []
        for number in sorted(solutions, key=keys.__getitem__):
            unfilled = (group for group in groups if len(group) < self._answers)
            group = next((g for g in unfilled if all(keys[other] != keys[number] for other in g)), None)
            if group is None:
                groups.append(group := {})
            group[number] = solutions[number]
        return groups

    def _left_from(self, number: int) -> int | None:
        return self._inner.num_tasks and self._inner.num_tasks - number

    def _solution(self, number: int) -> Solution:
        self._start(number)
        return (self._inner.expert_action(),) if self._is_one_turn else play(self._inner, None).exchange[::2]

    def _place(self, number: int) -> tuple[int | None, int]:
        return self._inner.place(number, derive_seed("pair", number) >> 32)

    def _start(self, number: int) -> str:
        return self._inner.start(*self._place(number))


def play(inner: Inner, actions: Sequence[str] | None) -> Attempt:
    """The expert, if there are no `actions`."""
    outcome = None
    for action in iter(inner.expert_action, None) if actions is None else actions:
        outcome = inner.step(action)
        if outcome.done or outcome.truncated:
            break
    assert outcome is not None
    return Attempt(tuple(inner.exchange), outcome.score, bool(outcome.success))


def _likeness(solution: Solution) -> tuple[str, list[tuple[int, str]]]:
    """Sorts solutions of one form together, and those by their numbers."""
    text = "\n".join(solution)
    form = _NUMBER.sub("0", _LETTER.sub("x", text) if _unknown(solution) else text)
    return form, [(len(number), number) for number in _NUMBER.findall(text)]


def _unknown(solution: Solution) -> str | None:
    """The letter of a formula that has one."""
    letters = set(_LETTER.findall(text := "\n".join(solution)))
    return letters.pop() if len(letters) == 1 and _NUMBER.search(text) else None


def _relettered(rival: Solution, letter: str | None) -> Solution:
    """So that x = 3 is not ruled out by a glance at a problem in y."""
    return tuple(_LETTER.sub(letter, action) for action in rival) if letter and _unknown(rival) else rival
