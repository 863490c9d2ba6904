"""One try at a task that is given as an instruction."""

from collections.abc import Awaitable, Iterator
from typing import Protocol

from spicegym.containers import ToolError
from spicegym.env import Cheat, Outcome
from spicegym.envs.tools.actions import Action, call, read_action
from spicegym.envs.tools.matching import same_answer
from spicegym.envs.tools.reference import PROGRESS_SHARE, Reference
from spicegym.envs.tools.tasks import ToolTask, answering
from spicegym.envs.tools.verifier import verify
from spicegym.envs.tools.workspace import Workspace, as_text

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


class Attempt:
    def __init__(self, task: ToolTask, reference: Reference, workspace: Workspace, code: bool) -> None:
        self._task, self._reference, self.workspace, self._code = task, reference, workspace, code
        solution = task.solution or "\n".join(str(step) for step, _ in reference.steps)
        self.hidden = "\n".join(filter(None, (solution, task.verifier, as_text(reference.answer))))
        # A model that is given the schemas has its own way to write a call, but not to write code.
        self.tool_manual = f"{workspace.world.listing}\n\n" + ("" if code else f"{_HOW[False]}\n")

    def open(self) -> str:
        return f"{self.workspace.world.manual}\n\n{_HOW[self._code]}\nTask: {self._task.instruction}"

    def act(self, reply: str) -> Outcome:
        results = self._carry_out(read_action(reply, self.workspace.world.tools))
        done = self.workspace.finished
        # Several answers are a hedge, and paying for the first teaches a model to stutter.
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
            return next(str(step) for step, end in reference.steps if end > done)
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
            try:
                return [as_text(self.workspace.make(answering(action.answer)))]
            except ToolError as error:
                return [f"Error: {error}"]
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
    """Without a fence where none is needed, since a small model pays for each token."""
    is_plain = read_action(code, workspace.world.tools) == Action("code", code)
    return code if is_plain else f"```python\n{code}\n```"
