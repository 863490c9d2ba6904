"""A task for an agent with tools, and the files that hold such tasks."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from spicegym.envs.tools.actions import Call, call
from spicegym.envs.tools.world import submit
from spicegym.errors import InputError
from spicegym.tasks import pick_split, read_tasks
from spicegym.tasks.columns import as_text, is_blank
from spicegym.tasks.sharing import ColumnNames, Source, shared_until_changed

_OPTIONAL = ("solution", "verifier", "answer")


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
    """Tasks about one thing, such as a customer, stay on one side of the split."""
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


def one_side(tasks: Sequence[ToolTask], split: str) -> list[ToolTask]:
    return pick_split(tasks, split, key=lambda task: task.group or task.key)


def distinct(tasks: Sequence[ToolTask]) -> list[ToolTask]:
    return list({task.key: task for task in tasks}.values())


@shared_until_changed
def read_task_file(source: Source, columns: ColumnNames, split: str) -> Sequence[ToolTask]:
    rows = read_tasks(source, required=("instruction",), optional=_OPTIONAL, columns=columns)
    return one_side([task_of(row.fields, row.where) for row in rows], split)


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
