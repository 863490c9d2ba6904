"""Keeping out of training every problem that is a test problem with another letter, order or wording."""

import functools
import re
from collections.abc import Iterable, Iterator
from itertools import product

from spicegym.envs.principia.problem import Dice, Kind, Problem
from spicegym.envs.principia.starters import LETTERED
from spicegym.seeds import derive_seed

_LETTER = re.compile(r"(?<![A-Za-z\\])[a-z](?![A-Za-z])")


class WiderDice(Dice):
    """The test side has most of level 1's small numbers under some letter, so training needs more."""

    def between(self, low: int, high: int) -> int:
        return self.roll(low, high + high // 4)


class _LoadedDice(Dice):
    """Rolls the given values, and notes what each could have been."""

    def __init__(self) -> None:
        super().__init__(0, level=1)
        self.load(())

    def load(self, values: Iterable[int]) -> "_LoadedDice":
        self._values, self.ranges = iter(values), list[range]()
        return self

    def roll(self, low: int, high: int) -> int:
        self.ranges.append(range(low, high + 1))
        return next(self._values, low)


def is_test(question: str) -> bool:
    """Stored evaluations depend on this rule, so it never changes."""
    return derive_seed("side", question) % 5 == 0


def has_test_twin(problem: Problem, kind: Kind) -> bool:
    if kind in LETTERED:
        return _content(problem) in _test_contents()
    return bool(problem.mirrored) and is_test(problem.mirrored)


def _content(problem: Problem) -> tuple[str, ...]:
    """The same for x = 3 + 7, y = 7 + 3 and n - 3 = 7."""
    return *sorted(re.findall(r"\d+", problem.question)), _LETTER.sub("x", problem.answer)


@functools.cache
def _test_contents() -> set[tuple[str, ...]]:
    return {_content(each) for kind in LETTERED for each in _every_problem(kind) if is_test(each.question)}


def _every_problem(kind: Kind) -> Iterator[Problem]:
    kind(dice := _LoadedDice())
    return (kind(dice.load(values)) for values in product(*dice.ranges))
