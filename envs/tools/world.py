"""What an agent acts on: tools, the state that they start from, and the rules that it is told."""

import copy
import functools
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import to_jsonable_python

from spicegym.envs.tools.toolbox import Tool, tool_of
from spicegym.errors import InputError

Changes = dict[str, Any]
"""New values by path, such as {"orders/17/status": "cancelled"}. A list is one value, unless it holds
records and has kept its length."""

REMOVED = "<removed>"


def submit(value: Any = None) -> None:
    """Give your answer, if any, and finish."""


def without_residue(key: str, value: Any) -> Any:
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
    tidy: Callable[[str, Any], Any] = without_residue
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
        for names in sorted(_collections(self.state), key=len):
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
            elif (tidied := self.tidy(str(key), new)) != self.tidy(str(key), old):
                yield f"{prefix}{key}", to_jsonable_python(tidied, fallback=repr)


def _are_like_tables(old: Any, new: Any) -> bool:
    are_lists = isinstance(old, list) and isinstance(new, list)
    return are_lists and len(old) == len(new) and all(isinstance(row, dict) for row in (*old, *new))


def _collections(value: Any) -> Iterator[list[str]]:
    if isinstance(value, dict | list):
        if len(names := [name for name in value if isinstance(name, str)]) > 1:
            yield names
        for item in value.values() if isinstance(value, dict) else value:
            yield from _collections(item)
