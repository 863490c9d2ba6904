"""What a function's arguments and results look like, told without any test's values."""

import ast
import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from spicegym.envs.colbench.backend.calls import parsed
from spicegym.envs.colbench.backend.phrases import listed, literal
from spicegym.envs.colbench.backend.task import Task

_NAMES = {
    bool: "boolean",
    int: "whole number",
    float: "number",
    str: "string",
    bytes: "byte string",
    dict: "dictionary",
    frozenset: "set",
}
_DEPTH = 3
_MOST_FIELDS = 8


def arguments_of(task: Task, parameters: Sequence[str]) -> dict[str, list[Any]]:
    """The literal values that the tests give each parameter."""
    values: dict[str, list[Any]] = {name: [] for name in parameters}
    for case in task.cases:
        match parsed(case.call):
            case ast.Module([*_, ast.Expr(ast.Call(_, arguments, keywords))]):
                named = [(keyword.arg or "", keyword.value) for keyword in keywords]
                for name, node in [*zip(parameters, arguments, strict=False), *named]:
                    with contextlib.suppress(ValueError, TypeError, KeyError):
                        values[name].append(ast.literal_eval(node))
    return values


def shape(values: Sequence[Any], known: frozenset[str], depth: int = _DEPTH, *, plural: bool = False) -> str:
    """A dictionary's keys are named only if they are among `known`, the texts in the reference."""
    groups: dict[str, list[Any]] = {}
    for value in values:
        groups.setdefault(_kind(value), []).append(value)
    if "number" in groups:
        groups.pop("whole number", None)
    parts = []
    for kind, group in groups.items():
        noun = kind if kind == "None" else f"{kind.replace('nary', 'narie')}s" if plural else f"a {kind}"
        parts.append(" ".join([noun, *(_contents(kind, group, known, depth - 1) if depth else ())]))
    return listed(parts, "or")


def _kind(value: Any) -> str:
    match value:
        case None:
            return "None"
        case tuple([str(tag), _, *_]) if tag[:1] + tag[-1:] == "<>":  # As the harness tags a date or a type.
            return tag.strip("<>")
    return _NAMES.get(type(value), type(value).__name__)


def _contents(kind: str, group: Sequence[Any], known: frozenset[str], depth: int) -> Iterator[str]:
    def inner(values: Sequence[Any], *, plural: bool = False) -> str:
        return shape(values, known, depth, plural=plural)

    if kind == "dictionary" and (keys := list(dict.fromkeys(key for value in group for key in value))):
        fields = [key for key in keys if key in known]
        if len(keys) <= 2 * len(fields) <= 2 * _MOST_FIELDS:
            yield "with " + listed(
                [f"{literal(k)} ({inner([d[k] for d in group if k in d])})" for k in fields]
            )
        else:
            entries = [entry for value in group for entry in value.values()]
            yield f"from {inner(keys, plural=True)} to {inner(entries, plural=True)}"
    elif kind == "tuple" and len(set(map(len, group))) == 1 and 0 < len(group[0]) <= _MOST_FIELDS:
        yield f"of ({'; '.join(inner(column) for column in zip(*group, strict=True))})"
    elif kind in ("list", "tuple", "set") and (items := [item for value in group for item in value]):
        yield f"of {inner(sorted(items, key=repr) if kind == 'set' else items, plural=True)}"
