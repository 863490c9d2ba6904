"""Where problems come from: the generators, or a user's file."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count

from spicegym.envs.principia.matrices import MATRICES
from spicegym.envs.principia.piecewise import PIECEWISE
from spicegym.envs.principia.problem import Dice, Problem
from spicegym.envs.principia.relations import EQUATIONS, INEQUALITIES
from spicegym.envs.principia.sets import INTERVALS, SETS
from spicegym.envs.principia.starters import STARTERS
from spicegym.envs.principia.twins import WiderDice, has_test_twin, is_test
from spicegym.envs.task_files import Entry, on_side, read_entries
from spicegym.seeds import derive_seed
from spicegym.tasks.sharing import ColumnNames, Source, shared_until_changed

KINDS = {
    "equation": EQUATIONS,
    "inequality": INEQUALITIES,
    "interval": INTERVALS,
    "set": SETS,
    "matrix": MATRICES,
    "piecewise": PIECEWISE,
}
# A line of GSM8K's Socratic form: a question, then a calculation whose result is marked.
_SOCRATIC_STEP = re.compile(r"(?m)^([^\n*]+\?) \*\* [^\n]*=(-?[\d.]+)>>[^\n<]*$")


def generate(task: int, level: int, types: Sequence[str], split: str, keeps_twins: bool = False) -> Problem:
    """Problem number `task` of one side. Only runs of format 1 train on twins of test problems."""
    kinds = [(name, kind) for name in types for kind in (STARTERS if level == 1 else KINDS)[name]]
    name, kind = kinds[derive_seed("principia", task) % len(kinds)]

    def draws(dice: type[Dice]) -> Iterator[Problem]:
        for attempt in count():
            problem = kind(dice(derive_seed("principia", level, task, attempt), level))
            side = "test" if is_test(problem.question) else "train"
            if split in (side, "all") and problem.answer not in problem.question:
                yield problem

    problem = next(draws(Dice))
    if split == "train" and not keeps_twins and has_test_twin(problem, kind):
        others = draws(WiderDice if level == 1 else Dice)
        problem = next(other for other in others if not has_test_twin(other, kind))
    return replace(problem, type=name, source=kind.__name__.strip("_"))


@shared_until_changed
def read_problems(source: Source, columns: ColumnNames, split: str) -> Sequence[Problem]:
    return [_as_problem(entry) for entry in on_side(read_entries(source, columns), split)]


def _as_problem(entry: Entry) -> Problem:
    solution = entry.task.text("answer")
    steps = _SOCRATIC_STEP.findall(solution.rpartition("####")[0].rstrip().rpartition("\n")[0])
    kind = next((name for name in KINDS if name in entry.task.text("type").lower().split()), "other")
    return Problem(entry.shown(), entry.question.reference, steps, kind, entry, entry.source)
