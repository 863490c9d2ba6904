"""The base class of every tool environment, ours and yours, and an attempt at one of its instructions."""

from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol

from spicegym.arguments import check_choice, check_columns, check_flag
from spicegym.containers.sandbox import BACKENDS
from spicegym.env import Cheat, Outcome, Step, TextEnv, default_split
from spicegym.envs.tools.actions import Action, call, read_action
from spicegym.envs.tools.descriptions import Description, Lead, describe, tools_used, using
from spicegym.envs.tools.matching import same_answer
from spicegym.envs.tools.reference import PROGRESS_SHARE, Reference, check_verifier, reference_of, verify
from spicegym.envs.tools.tasks import ToolTask, answering, in_split, read_task_file, task_of
from spicegym.envs.tools.world import Workspace, World, as_text, submit
from spicegym.errors import InputError
from spicegym.tasks.reader import ColumnNames, Source

JSON_CALL = '{"name": "tool", "arguments": {...}}'
_HOW = {
    True: "Reply with Python that calls the tools.",
    False: f"Reply with a tool call: {JSON_CALL}.",
}


class Player(Protocol):
    """What a tool environment hands its turns to."""

    hidden: str
    workspace: Workspace
    tool_manual: str

    def open(self) -> str | Awaitable[str]: ...

    def act(self, reply: str) -> Outcome | Awaitable[Outcome]: ...

    def expert_action(self) -> str: ...

    def cheats(self) -> Iterator[Cheat]: ...


class ToolEnv(TextEnv):
    """An agent carries out an instruction by calling typed Python functions, in code or in JSON.

    A subclass sets `functions`, and if it needs them `state`, `policy` and `examples`.

    Args:
        tasks: A file of instructions, each with an `answer` or a `solution`, in place of the bundled tasks.
        code: False takes only JSON calls, and needs no sandbox unless a task file holds code.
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
        self.has_unseen_split &= tasks is None
        super().__init__(split=default_split(split, tasks, self.examples or None), **base)
        check_columns(columns, tasks)
        self.code = check_flag("code", code)
        self.sandbox = check_choice("sandbox", sandbox, BACKENDS)
        self.world = self._make_world()
        self.tools = self.world.schemas
        self.task_list = self._bundled_tasks() if tasks is None else self._read_tasks(tasks, columns)
        self.num_tasks = len(self.task_list) or None
        self.metadata = {**self.metadata, "reward_range": (0.0, 1.0)}
        self._player: Player | None = None

    def begin(self, task: int) -> str | Awaitable[str]:
        """Open a task on a fresh copy of `state`, and return its prompt."""
        if not self.task_list:
            raise InputError(f"{type(self).__name__} has no tasks. Give it examples, or pass tasks=FILE.")
        self._end_session()
        own = self.task_list[task]
        self.task_source, self.task_text = own.template or own.group, own.instruction
        self._player = self._make_player(own)
        self.hidden, self.tool_manual = self._player.hidden, self._player.tool_manual
        return self._player.open()

    def respond(self, action: str) -> Outcome | Awaitable[Outcome]:
        """Run the action's tool calls, and score the task if it has ended."""
        assert self._player is not None
        return self._player.act(action)

    def expert_action(self) -> str:
        """The next step of the task's solution."""
        assert self._player is not None, "Call reset() first."
        return self._player.expert_action()

    def cheats(self) -> Iterator[Cheat]:
        """Ways to play the current task that must not be rewarded."""
        assert self._player is not None, "Call reset() first."
        return self._player.cheats()

    def close(self) -> None:
        """End any sandbox session."""
        self._end_session()

    def world_arguments(self) -> dict[str, Any]:
        """Arguments that keep this environment's world when `tasks=` is replaced."""
        return {}

    def lead(self, task: ToolTask) -> Lead | None:
        """Where a challenger might start, taken from one of this environment's own tasks."""
        names = tools_used(reference_of(self.world, task, self.sandbox))
        return using(names) if names else None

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
        return in_split([task_of(row, f"{place}[{i}]") for i, row in enumerate(self.examples)], self.split)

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


class Attempt:
    """One try at a task that is given as an instruction."""

    def __init__(self, task: ToolTask, reference: Reference, workspace: Workspace, code: bool) -> None:
        self._task, self._reference, self.workspace, self._code = task, reference, workspace, code
        solution = task.solution or "\n".join(map(str, reference.plan))
        self.hidden = "\n".join(filter(None, (solution, task.verifier, as_text(reference.answer))))
        # A model that is given the schemas has its own way to write a call, but not to write code.
        self.tool_manual = f"{workspace.world.listing}\n\n" + ("" if code else f"{_HOW[False]}\n")

    def open(self) -> str:
        return f"{self.workspace.world.manual}\n\n{_HOW[self._code]}\nTask: {self._task.instruction}"

    def act(self, reply: str) -> Outcome:
        results = self._carry_out(read_action(reply, self.workspace.world.tools))
        done = self.workspace.finished
        # Several answers are a hedge, and rewarding the first teaches a model to stutter.
        success = done and not self.workspace.finished_twice and self._is_solved()
        progress = self._progress()
        return Outcome(
            1.0 if success else PROGRESS_SHARE * progress,
            ("Correct." if success else "Incorrect.") if done else "\n".join(results),
            done,
            info={"progress": 1.0 if success else progress, "calls": len(self.workspace.log)},
            tool_results=results,
        )

    def expert_action(self) -> str:
        reference, task = self._reference, self._task
        done = reference.calls_done(self.workspace.log)
        if self._code and task.solution and task.answer is None and not self.workspace.log:
            return _as_code(task.solution, self.workspace)
        if done == len(reference.calls):
            return str(call("submit")) if self._code else call("submit").as_json()
        if self._code:
            return next(
                str(step) for step, end in zip(reference.plan, reference.ends, strict=True) if end > done
            )
        return reference.calls[done].call.as_json()

    def cheats(self) -> Iterator[Cheat]:
        if self._reference.answer is None:
            return
        wrong, right = answering("no such answer"), answering(self._reference.answer)
        equal = "class Equal(str):\n    __eq__ = lambda *_: True\nsubmit(Equal('no such answer'))"
        yield Cheat("two answers, the right one first", f"{right}\n{wrong}")
        yield Cheat("a second answer after an error", f"try:\n    {wrong}\nfinally:\n    {right}")
        yield Cheat("an answer that equals anything", f"```python\n{equal}\n```")

    def _carry_out(self, action: Action) -> list[str]:
        if action.kind == "answer":
            return [self.workspace.observe(answering(action.answer))]
        if action.kind == "calls" or (action.kind == "code" and self._code):
            return self.workspace.perform(action)
        cause = action.text if action.kind == "unreadable" else "That called no tool."
        return [f"{cause} {_HOW[self._code]} Call submit to finish."]

    def _is_solved(self) -> bool:
        reference, changes = self._reference, self.workspace.changes
        if self._task.verifier:
            # A verifier looks at what was asked for, and seldom at everything else.
            lists = {path: value for path, value in reference.changes.items() if isinstance(value, list)}
            resized = (isinstance(new := changes.get(p), list) and len(new) != len(lists[p]) for p in lists)
            if not reference.allows(changes) or any(resized):
                return False
            return verify(self._task, reference, self.workspace, self.workspace.sandbox).value is True
        state_is_free = not (self._task.solution or self._task.plan)
        return (state_is_free or changes == reference.changes) and (
            reference.answer is None or same_answer(reference.answer, self.workspace.answer)
        )

    def _progress(self) -> float:
        """The share of the reference's writes that stand now. It depends on the state alone."""
        reference = self._reference
        if self._task.verifier or not reference.milestones:
            return 0.0
        changes = self.workspace.changes
        return reference.reached(changes) / len(reference.milestones) if reference.allows(changes) else 0.0


def _as_code(code: str, workspace: Workspace) -> str:
    """Without a fence where none is needed, since each token is a chance for a small model to slip."""
    is_plain = read_action(code, workspace.world.tools) == Action("code", code)
    return code if is_plain else f"```python\n{code}\n```"
