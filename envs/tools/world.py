"""What an agent acts on: a `World` of tools, state and rules, and an episode's own copy, its `Workspace`."""

import copy
import functools
import json
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from pydantic_core import to_jsonable_python

from spicegym.containers import Result, Session, ToolError
from spicegym.containers.sandbox import shared_sandbox
from spicegym.envs.tools.actions import Action, Call
from spicegym.envs.tools.toolbox import Tool, tool_of
from spicegym.errors import InputError, unknown_name

Changes = dict[str, Any]
"""New values by path, such as {"orders/17/status": "cancelled"}. A list is one value, unless it holds
records and has kept its length."""

REMOVED = "<removed>"
MAX_CALLS = 200
MAX_OBSERVATION_LENGTH = 20_000
CODE_SECONDS = 10
_MAX_LENGTH_OF_ALL_RESULTS, _SHORTEST_CUT = 5 * MAX_OBSERVATION_LENGTH, 100


def submit(value: Any = None) -> None:
    """Give your answer, if any, and finish."""


def _without_residue(key: str, value: Any) -> Any:
    return round(value, 9) if isinstance(value, float) else value


@dataclass(frozen=True, eq=False)
class World:
    functions: Sequence[Callable[..., Any]]
    state: dict[str, Any] = field(default_factory=dict)
    """Never altered. A top-level key that starts with "_" is scratch, and is not scored."""
    policy: str = ""
    last_tool: str = submit.__name__
    """The tool that ends an episode."""
    copy_state: Callable[[dict[str, Any]], dict[str, Any]] = copy.deepcopy
    comparable: Callable[[str, Any], Any] = _without_residue
    """The form in which a key's values are compared."""
    unordered: Container[str] = ()
    """The keys of lists in which a record's place means nothing, and which are always one value."""

    @functools.cached_property
    def tools(self) -> dict[str, Tool]:
        tools = [tool_of(function) for function in self.functions]
        names = [tool.name for tool in tools]
        if repeated := {name for name in names if names.count(name) > 1}:
            raise InputError(f"There is already a tool called {min(repeated)}. Rename yours.")
        return dict(zip(names, tools, strict=True))

    @property
    def schemas(self) -> list[dict[str, Any]]:
        return [tool.schema for tool in self.tools.values()]

    @functools.cached_property
    def listing(self) -> str:
        return "\n".join(["Tools:", *(tool.manual for tool in self.tools.values())])

    @functools.cached_property
    def manual(self) -> str:
        return f"{self.policy.strip()}\n\n{self.listing}".lstrip()

    @functools.cached_property
    def siblings(self) -> dict[str, Sequence[str]]:
        """For each id in the state, the smallest collection that holds it beside others."""
        found: dict[str, Sequence[str]] = {}
        collections = (value for value in nested(self.state) if isinstance(value, dict | list))
        groups = ([name for name in collection if isinstance(name, str)] for collection in collections)
        for names in sorted((group for group in groups if len(group) > 1), key=len):
            for name in names:
                found.setdefault(name, names)
        return found

    def changes(self, state: Mapping[str, Any]) -> Changes:
        differences = self._differences(self.state, state, "")
        return {path: value for path, value in differences if not path.startswith("_")}

    def _differences(
        self, before: Mapping[Any, Any], after: Mapping[Any, Any], prefix: str
    ) -> Iterator[tuple[str, Any]]:
        for key in {**before, **after}:
            old, new = before.get(key, REMOVED), after.get(key, REMOVED)
            if old is new or old == new:
                continue
            if isinstance(old, dict) and isinstance(new, dict):
                yield from self._differences(old, new, f"{prefix}{key}/")
            elif _are_like_tables(old, new) and key not in self.unordered:
                yield from self._differences(dict(enumerate(old)), dict(enumerate(new)), f"{prefix}{key}/")
            elif (compared := self.comparable(str(key), new)) != self.comparable(str(key), old):
                yield f"{prefix}{key}", to_jsonable_python(compared, fallback=repr)


def _are_like_tables(old: Any, new: Any) -> bool:
    are_lists = isinstance(old, list) and isinstance(new, list)
    return are_lists and len(old) == len(new) and all(isinstance(row, dict) for row in (*old, *new))


def nested(value: Any) -> Iterator[Any]:
    """The value itself, and then every value inside it at any depth."""
    yield value
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from nested(item)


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
    """Tools run here on the host. The agent's code runs in the sandbox."""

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
        parts = [_shown(self.run(action.text))] if action.kind == "code" else map(self.observe, action.calls)
        shown: list[str] = []
        left = _MAX_LENGTH_OF_ALL_RESULTS
        for part in parts:
            room = max(min(MAX_OBSERVATION_LENGTH, left), _SHORTEST_CUT)
            shown.append(f"{part[:room]}\n(Cut at {room:,} characters.)" if len(part) > room else part)
            left -= len(shown[-1])
        *earlier, last = (part or "No output." for part in shown)
        return [*earlier, f"{last}\n{action.text}" if action.calls and action.text else last]

    def observe(self, call: Call) -> str:
        """Make a call, and return its result or error as the agent sees it."""
        try:
            return f"Error: {call.fault}" if call.fault else as_text(self.make(call))
        except ToolError as error:
            return f"Error: {error}"

    def close(self) -> None:
        if self._session is not None:
            self._session.close()
            self._session = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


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
