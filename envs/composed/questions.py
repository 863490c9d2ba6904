"""Tasks that no rule can grade."""

from collections.abc import Sequence
from typing import Any

from spicegym.env import Outcome, TextEnv
from spicegym.envs.task_files import on_side, read_entries
from spicegym.errors import InputError
from spicegym.tasks.sharing import ColumnNames, Source, shared_until_changed


class Questions(TextEnv):
    """One turn on each row's question, which pays nothing. A row's answer, if any, is the hidden text."""

    def __init__(
        self, *, tasks: Source, columns: ColumnNames = None, split: str = "all", **base: Any
    ) -> None:
        super().__init__(split=split, **base)
        self._rows = _read(tasks, columns, self.split)
        self.num_tasks = len(self._rows)

    def begin(self, task: int) -> str:
        self.task_text, self.hidden, self.task_source = self._rows[task]
        return self.task_text

    def respond(self, action: str) -> Outcome:
        return Outcome(0.0, "Done.")

    def expert_action(self) -> str:
        if not self.hidden:
            raise InputError("This task has no answer for an expert to give. Add an answer column.")
        return self.hidden

    def every_task_has_expert(self) -> bool:
        return all(answer for _, answer, _ in self._rows)


@shared_until_changed
def _read(source: Source, columns: ColumnNames, split: str) -> Sequence[tuple[str, str, str]]:
    side = on_side(read_entries(source, columns, needs_answer=False), split)
    return [
        (e.shown(), e.question.answer if e.question.options else e.task.text("answer"), e.source)
        for e in side
    ]
