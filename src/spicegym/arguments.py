"""Checks of single values, with messages that name them."""

import contextlib
import math
from collections.abc import Callable, Collection
from numbers import Integral, Real
from typing import Any

from spicegym.errors import InputError, unknown_name

MAX_DEPTH = 50
"""Of lists and tables, past which code that walks them would overflow."""


def check_whole(name: str, value: object, *, least: int, most: int | None = None) -> int:
    if isinstance(value, Integral) and not isinstance(value, bool):
        number = int(value)
        if number >= least and (most is None or number <= most):
            return number
    bounds = f"of at least {least}" if most is None else f"from {least} to {most}"
    raise InputError(f"{name} must be a whole number {bounds}, not {value!r}.")


def check_number(name: str, value: object, *, most: float = math.inf, zero: bool = True) -> float:
    """A finite number from 0 to `most`. `zero` is whether 0 itself will do."""
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        if math.isfinite(number) and 0 <= number <= most and (zero or number):
            return number
    if most < math.inf:
        bounds = f"from 0 to {most:g}" if zero else f"above 0 and at most {most:g}"
    else:
        bounds = "of at least 0" if zero else "above 0"
    raise InputError(f"{name} must be a number {bounds}, not {value!r:.60}.")


def check_columns(columns: object, *files: object) -> None:
    if columns is not None and all(file is None for file in files):
        raise InputError("columns names the columns of a task file. Give tasks= too, or leave it out.")


def check_flag(name: str, value: object) -> bool:
    if value not in (True, False):
        raise InputError(f"{name} must be true or false, not {value!r}.")
    return bool(value)


def check_choice(name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise unknown_name(name, value, choices)
    return value


def is_shallow(value: Any, levels: int = MAX_DEPTH) -> bool:
    level = [value]
    for _ in range(levels):
        groups = (x.values() if isinstance(x, dict) else x for x in level if isinstance(x, list | dict))
        if not (level := [item for group in groups for item in group]):
            return True
    return not any(isinstance(item, list | dict) for item in level)


def read_shallow(read: Callable[[], Any], what: str) -> Any:
    """What `read` gives. A parser may itself overflow, before there is a value to look at."""
    with contextlib.suppress(RecursionError):
        if is_shallow(value := read()):
            return value
    raise InputError(f"{what} is nested too deeply. The limit is {MAX_DEPTH} levels.")
