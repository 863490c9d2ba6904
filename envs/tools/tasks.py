"""A task for an agent with tools, and the files that hold such tasks."""

import functools
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

from spicegym.envs.tools.actions import Call, call
from spicegym.envs.tools.world import submit
from spicegym.errors import InputError
from spicegym.tasks import pick_split, read_tasks
from spicegym.tasks.columns import as_text, is_blank
from spicegym.tasks.reader import ColumnNames, Source, shared_until_changed
from spicegym.tasks.splits import run_format

_OPTIONAL = ("solution", "verifier", "answer")
_FIRST = """Ada Ben Cleo Dev Elsa Femi Gus Hana Ivo Jia Kofi Lena Milo Nia Omar Pia Quin Rosa Sami Tess
Uma Vik Wren Yuki Zane"""
_LAST = """Alder Birch Cedar Dogwood Elm Fern Gorse Hazel Ivy Juniper Larch Maple Nettle Oak Poplar
Quince Rowan Sorrel Thorn Willow"""


@dataclass(frozen=True, eq=False)
class ToolTask:
    """With a `verifier` it is a Code-as-Task. Without, the agent must end where the plan or solution does."""

    instruction: str
    plan: tuple[Call, ...] = ()
    """The reference calls, one a turn, where there is no `solution`."""
    solution: str = ""
    verifier: str = ""
    failures: tuple[str, ...] = ()
    answer: Any = None
    """In place of whatever the solution submits."""
    group: str = ""
    """Tasks about one thing, such as a customer, stay in one split."""
    gist: str = ""
    """What generated tasks share if they differ only in names or wording."""
    where: str = "A bundled task"
    template: str = ""

    @property
    def key(self) -> str:
        return " ".join(self.instruction.casefold().split())

    @property
    def is_an_instruction(self) -> bool:
        """Whether its calls are all there is to it, with nothing to be said to anyone."""
        return True

    def as_line(self, **notes: str) -> str:
        """A Code-as-Task as a line of a task file."""
        names = ("instruction", "solution", "verifier", "failures")
        return json.dumps({name: getattr(self, name) for name in names} | notes) + "\n"


def answering(value: Any) -> Call:
    return call(submit.__name__, value)


def in_split(tasks: Sequence[ToolTask], split: str) -> list[ToolTask]:
    return pick_split(tasks, split, key=lambda task: task.group or task.key)


def generated(generate: Callable[..., Sequence[ToolTask]], split: str, *arguments: Any) -> Sequence[ToolTask]:
    """One split of `generate(*arguments)`, made once for all copies of an environment.

    Training leaves out a task that has the gist of a test task, except in a run of format 1.
    """
    return _generated(generate, split, arguments, run_format.get())


@functools.cache
def _generated(
    generate: Callable[..., Sequence[ToolTask]], split: str, arguments: tuple[Any, ...], in_format: int
) -> Sequence[ToolTask]:
    tasks = list({task.key: task for task in generate(*arguments)}.values())
    if split == "unseen":  # It has a generator of its own.
        return tasks
    if split == "train" and in_format > 1:
        held_out = {task.gist for task in in_split(tasks, "test") if task.gist}
        return [task for task in in_split(tasks, split) if task.gist not in held_out]
    return in_split(tasks, split)


@shared_until_changed
def read_task_file(source: Source, columns: ColumnNames, split: str) -> Sequence[ToolTask]:
    rows = read_tasks(source, required=("instruction",), optional=_OPTIONAL, columns=columns)
    return in_split([task_of(row.fields, row.where) for row in rows], split)


def task_of(fields: Mapping[str, Any], where: str) -> ToolTask:
    instruction = as_text(fields.get("instruction"))
    solution, verifier = (fields.get(name) or "" for name in ("solution", "verifier"))
    answer = None if is_blank(fields.get("answer")) else fields["answer"]
    if not instruction:
        raise InputError(f"{where}: there is no instruction.")
    if not (isinstance(solution, str) and isinstance(verifier, str)):
        raise InputError(f"{where}: a solution or a verifier is Python code, in one string.")
    if not solution and (verifier or answer is None):
        needed = "a solution beside its verifier" if verifier else "an answer or a solution"
        raise InputError(f"{where}: the task needs {needed}.")
    answer = json.loads(json.dumps(answer, default=str))
    return ToolTask(instruction, solution=solution, verifier=verifier, answer=answer, where=where)


def made_up_names(rng: Random, count: int) -> list[tuple[str, str]]:
    """Distinct pairs of a first name and a surname, for the people in generated tasks."""
    return rng.sample([(first, last) for first in _FIRST.split() for last in _LAST.split()], count)
