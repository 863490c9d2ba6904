"""One episode's copy of a world. Tools run here on the host; the agent's code runs in the sandbox."""

import copy
import functools
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from spicegym.containers import Result, Session, ToolError
from spicegym.containers.sandbox import shared_sandbox
from spicegym.envs.tools.actions import Action, Call
from spicegym.envs.tools.world import Changes, World
from spicegym.errors import unknown_name

MAX_CALLS = 200
MAX_OBSERVATION_LENGTH = 20_000
CODE_SECONDS = 10
_MAX_LENGTH_OF_ALL_RESULTS, _SHORTEST_CUT = 5 * MAX_OBSERVATION_LENGTH, 100


@dataclass(frozen=True)
class Record:
    """A call that succeeded."""

    name: str
    arguments: dict[str, Any]
    result: Any

    @property
    def call(self) -> Call:
        return Call(self.name, (), self.arguments)


class Workspace:
    def __init__(self, world: World, sandbox: str = "auto", state: dict[str, Any] | None = None) -> None:
        self.world = world
        self.state = world.copy_state(world.state if state is None else state)
        self.log: list[Record] = []
        self.finished = self.finished_twice = False
        self.sandbox = sandbox
        self._session: Session | None = None
        self._calls_made = 0

    @property
    def answer(self) -> Any:
        return self.log[-1].arguments.get("value") if self.finished else None

    @property
    def changes(self) -> Changes:
        return self.world.changes(self.state)

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        self._calls_made += 1
        if self.finished:
            self.finished_twice |= name == self.world.last_tool
            raise ToolError(f"No tool can be called after {self.world.last_tool}.")
        if self._calls_made > MAX_CALLS:
            raise ToolError(f"An episode has at most {MAX_CALLS} tool calls.")
        if name not in self.world.tools:
            raise ToolError(str(unknown_name("tool", name[:80], self.world.tools)))
        tool = self.world.tools[name]
        arguments = tool.bind(args, kwargs)
        result = tool.call(self.state, copy.deepcopy(arguments))  # A tool may keep or alter a list.
        self.log.append(Record(name, arguments, result))
        self.finished = name == self.world.last_tool
        return result

    def make(self, call: Call) -> Any:
        """Make a call, after any calls among its arguments."""
        args = [self.make(value) if isinstance(value, Call) else value for value in call.args]
        return self.call(call.name, *args, **call.kwargs)

    def run(self, code: str, variables: Mapping[str, Any] | None = None) -> Result:
        if self._session is None:
            self._session = shared_sandbox(self.sandbox).session()
        tools = {name: functools.partial(self.call, name) for name in self.world.tools}
        return self._session.run(code, timeout=CODE_SECONDS, tools=tools, variables=variables)

    def perform(self, action: Action) -> list[str]:
        """Carry out code or calls. Returns what the agent sees, in a part for each call."""
        parts = [_shown(self.run(action.text))] if action.kind == "code" else map(self._answer, action.calls)
        shown: list[str] = []
        left = _MAX_LENGTH_OF_ALL_RESULTS
        for part in parts:
            room = max(min(MAX_OBSERVATION_LENGTH, left), _SHORTEST_CUT)
            shown.append(f"{part[:room]}\n(Cut at {room:,} characters.)" if len(part) > room else part)
            left -= len(shown[-1])
        *earlier, last = (part or "No output." for part in shown)
        return [*earlier, f"{last}\n{action.text}" if action.calls and action.text else last]

    def close(self) -> None:
        if self._session is not None:
            self._session.close()
            self._session = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _answer(self, call: Call) -> str:
        try:
            return f"Error: {call.fault}" if call.fault else as_text(self.make(call))
        except ToolError as error:
            return f"Error: {error}"


def as_text(value: Any) -> str:
    if value is None:
        return ""
    try:
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    except TypeError:  # Code may end on a set, or on a dictionary with tuples for keys.
        return repr(value)


def failure_of(result: Result) -> str:
    """Why code did not run to its end, in one line."""
    if result.status == "error":
        return result.stderr.strip().rpartition("\n")[2][:500] or "The code stopped early."
    return f"The code was stopped ({result.status})."


def _shown(result: Result) -> str:
    ending = as_text(result.value) if result.status == "ok" else f"Error: {failure_of(result)}"
    return "\n".join(filter(None, (result.stdout.rstrip(), ending)))
