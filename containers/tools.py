"""Tool calls from the code, carried out on the host."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from spicegym.containers.inside.plain import check_depth, from_line, to_line
from spicegym.errors import InputError, SpicegymError

Tools = Mapping[str, Callable[..., Any]]
Call = tuple[str, list[Any], dict[str, Any]]


class ToolError(SpicegymError):
    """Raised by a tool to refuse a call. The code gets an exception with the same message."""


def read_call(line: bytes) -> Call | None:
    """None for anything that the worker would not have written."""
    try:
        check_depth(call := from_line(line))
    except ValueError:
        return None
    match call:
        case [str(name), list(args), dict(kwargs)]:
            return name, args, kwargs
    return None


def answer_call(tools: Tools, call: Call) -> bytes:
    name, args, kwargs = call
    if name not in tools:
        return to_line(["refusal", f"There is no tool {name!r} in this run."])
    if fault := _misuse(tools[name], args, kwargs):
        return to_line(["misuse", f"{name}(): {fault}"])
    try:
        result = tools[name](*args, **kwargs)
    except ToolError as error:
        return to_line(["refusal", str(error)])
    try:
        return to_line(["return", result])
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"The tool {name!r} must return what JSON can hold: {error}.") from error


def _misuse(function: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]) -> str | None:
    """Wrong arguments are the code's fault, and must not look like a crash of the tool."""
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError as error:
        return str(error)
    except ValueError:  # Some built-in functions have no signature.
        pass
    return None
