"""The base class of every tool environment, ours and yours."""

import functools
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from typing import Any

from spicegym.arguments import check_choice, check_columns, check_flag
from spicegym.containers.sandbox import BACKENDS
from spicegym.env import Cheat, Outcome, Step, TextEnv, default_split
from spicegym.envs.tools.attempt import Attempt, Player
from spicegym.envs.tools.descriptions import Description, describe
from spicegym.envs.tools.leads import Lead, tools_used, using
from spicegym.envs.tools.reference import Reference, reference_of
from spicegym.envs.tools.tasks import ToolTask, one_side, read_task_file, task_of
from spicegym.envs.tools.verifier import check_verifier
from spicegym.envs.tools.workspace import Workspace
from spicegym.envs.tools.world import World, submit
from spicegym.errors import InputError
from spicegym.tasks.sharing import ColumnNames, Source
from spicegym.tasks.splits import run_format


class ToolEnv(TextEnv):
    """An agent carries out an instruction by calling typed Python functions, in code or in JSON.

    A subclass sets `functions`, and if it needs them `state`, `policy` and `examples`. docs/tools.md has one.
    """

    functions: Sequence[Callable[..., Any]] = ()
    state: Mapping[str, Any] = {}
    """What each episode starts from. A function gets the episode's copy through a `State` parameter."""
    policy: str = ""
    """Text that opens every prompt."""
    examples: Sequence[Mapping[str, Any]] = ()
    """Tasks, as the rows of a task file. `tasks=` takes their place."""

    def __init__(
        self,
        *,
        tasks: Source | None = None,
        columns: ColumnNames = None,
        split: str | None = None,
        code: bool = True,
        sandbox: str = "auto",
        **base: Any,
    ) -> None:
        super().__init__(split=default_split(split, tasks, self.examples or None), **base)
        check_columns(columns, tasks)
        self.code = check_flag("code", code)
        self.sandbox = check_choice("sandbox", sandbox, BACKENDS)
        self.world = self._make_world()
        self.tools = [tool.schema for tool in self.world.tools.values()]
        self.task_list = self._bundled_tasks() if tasks is None else self._read_tasks(tasks, columns)
        self.num_tasks = len(self.task_list) or None
        self.metadata = {**self.metadata, "reward_range": (0.0, 1.0)}
        self._player: Player | None = None

    def begin(self, task: int) -> str | Awaitable[str]:
        if not self.task_list:
            raise InputError(f"{type(self).__name__} has no tasks. Give it examples, or pass tasks=FILE.")
        self._end_session()
        own = self.task_list[task]
        self.task_source, self.task_text = own.template or own.group, own.instruction
        self._player = self._make_player(own)
        self.hidden, self.tool_manual = self._player.hidden, self._player.tool_manual
        return self._player.open()

    def respond(self, action: str) -> Outcome | Awaitable[Outcome]:
        assert self._player is not None
        return self._player.act(action)

    def expert_action(self) -> str:
        assert self._player is not None, "Call reset() first."
        return self._player.expert_action()

    def cheats(self) -> Iterator[Cheat]:
        assert self._player is not None, "Call reset() first."
        return self._player.cheats()

    def close(self) -> None:
        self._end_session()

    def world_arguments(self) -> dict[str, Any]:
        """Arguments that keep this environment's world when `tasks=` is replaced."""
        return {}

    def lead(self, task: ToolTask) -> Lead | None:
        """Where a challenger might start, taken from one of this environment's own tasks."""
        names = tools_used(self.world, reference_of(self.world, task, self.sandbox))
        return using(self.world, names) if names else None

    def describe(self, task: ToolTask, reference: Reference) -> Description:
        """What a challenger's solution does, which its instruction must ask for."""
        return describe(self.world, reference, task.instruction)

    def _make_world(self) -> World:
        if not isinstance(self.functions, list | tuple) or not self.functions:
            raise InputError(f"{type(self).__name__} has no tools. Set its `functions` to a list of them.")
        if not isinstance(self.state, Mapping):
            raise InputError(f"The `state` of {type(self).__name__} must be a dictionary.")
        return World([*self.functions, submit], dict(self.state), self.policy)

    def _bundled_tasks(self) -> Sequence[ToolTask]:
        place = f"{type(self).__name__}.examples"
        if not all(isinstance(row, Mapping) for row in self.examples):
            raise InputError(
                f'{place} is a list of dictionaries, such as {{"instruction": ..., "answer": ...}}.'
            )
        return one_side([task_of(row, f"{place}[{i}]") for i, row in enumerate(self.examples)], self.split)

    def _read_tasks(self, source: Source, columns: ColumnNames) -> Sequence[ToolTask]:
        return read_task_file(source, columns, self.split)

    def _make_player(self, task: ToolTask) -> Player:
        reference = reference_of(self.world, task, self.sandbox)
        if task.verifier:
            check_verifier(self.world, task, reference, self.sandbox)
        return Attempt(task, reference, Workspace(self.world, self.sandbox), self.code)

    def _end_session(self) -> None:
        if self._player is not None:
            self._player.workspace.close()

    def _paid_for(self, action: str, outcome: Outcome) -> Step:
        step = super()._paid_for(action, outcome)
        if step[2] or step[3]:
            self._end_session()
        return step


def side_of(generate: Callable[..., Sequence[ToolTask]], split: str, *arguments: Any) -> Sequence[ToolTask]:
    """One side of some generated tasks, made once for all copies of an environment. Training drops twins."""
    return _side_of(generate, split, arguments, run_format.get())


@functools.cache
def _side_of(
    generate: Callable[..., Sequence[ToolTask]], split: str, arguments: tuple[Any, ...], in_format: int
) -> Sequence[ToolTask]:
    tasks = generate(*arguments)
    if in_format == 1:
        return one_side(tasks, split)
    held_out = {task.gist for task in one_side(tasks, "test")} if split == "train" else set()
    return [task for task in one_side(tasks, split) if not (task.gist and task.gist in held_out)]
