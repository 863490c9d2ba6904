"""Where problems come from: the generators, or a user's file.

Training leaves out the twins of test problems: those that differ only in a letter, an order or a wording.
"""

import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count, product

from spicegym.envs.principia import unseen
from spicegym.envs.principia.generators import KINDS, LETTERED, STARTERS
from spicegym.envs.principia.problem import Dice, Kind, Problem
from spicegym.envs.task_files import Entry, in_split, read_entries
from spicegym.seeds import derive_seed
from spicegym.tasks.reader import ColumnNames, Source, shared_until_changed

# A line of GSM8K's Socratic form: a question, then a calculation whose result is marked.
_SOCRATIC_STEP = re.compile(r"(?m)^([^\n*]+\?) \*\* [^\n]*=(-?[\d.]+)>>[^\n<]*$")


_LETTER = re.compile(r"(?<![A-Za-z\\])[a-z](?![A-Za-z])")


def generate(task: int, level: int, types: Sequence[str], split: str, keeps_twins: bool = False) -> Problem:
    """Problem number `task` of one split. Only runs of format 1 train on twins of test problems."""
    starters, later = (unseen.STARTERS, unseen.KINDS) if split == "unseen" else (STARTERS, KINDS)
    kinds = [(name, kind) for name in types for kind in (starters if level == 1 else later)[name]]
    name, kind = kinds[derive_seed("principia", task) % len(kinds)]

    def draws(dice: type[Dice]) -> Iterator[Problem]:
        for attempt in count():
            problem = kind(dice(derive_seed("principia", level, task, attempt), level))
            own_split = "test" if _is_test(problem.question) else "train"
            if split in (own_split, "all", "unseen") and problem.answer not in problem.question:
                yield problem

    problem = next(draws(Dice))
    if split == "train" and not keeps_twins and _has_test_twin(problem, kind):
        others = draws(_WiderDice if level == 1 else Dice)
        problem = next(other for other in others if not _has_test_twin(other, kind))
    return replace(problem, type=name, source=kind.__name__.strip("_"))


@shared_until_changed
def read_problems(source: Source, columns: ColumnNames, split: str) -> Sequence[Problem]:
    return [_as_problem(entry) for entry in in_split(read_entries(source, columns), split)]


def _as_problem(entry: Entry) -> Problem:
    solution = entry.task.text("answer")
    steps = _SOCRATIC_STEP.findall(solution.rpartition("####")[0].rstrip().rpartition("\n")[0])
    kind = next((name for name in KINDS if name in entry.task.text("type").lower().split()), "other")
    return Problem(entry.shown(), entry.question.reference, steps, kind, entry, entry.source)


class _WiderDice(Dice):
    """The test split has most of level 1's small numbers under some letter, so training needs more."""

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


def _is_test(question: str) -> bool:
    """Stored evaluations depend on this rule, so it never changes."""
    return derive_seed("side", question) % 5 == 0


def _has_test_twin(problem: Problem, kind: Kind) -> bool:
    if kind in LETTERED:
        return _content(problem) in _test_contents()
    return bool(problem.mirrored) and _is_test(problem.mirrored)


def _content(problem: Problem) -> tuple[str, ...]:
    """The same for x = 3 + 7, y = 7 + 3 and n - 3 = 7."""
    return *sorted(re.findall(r"\d+", problem.question)), _LETTER.sub("x", problem.answer)


@functools.cache
def _test_contents() -> set[tuple[str, ...]]:
    return {_content(each) for kind in LETTERED for each in _every_problem(kind) if _is_test(each.question)}


def _every_problem(kind: Kind) -> Iterator[Problem]:
    kind(dice := _LoadedDice())
    return (kind(dice.load(values)) for values in product(*dice.ranges))
