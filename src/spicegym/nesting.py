"""The limit on how deeply lists and tables may nest, past which code that walks them would overflow."""

import contextlib
from collections.abc import Callable
from typing import Any

from spicegym.errors import InputError

MAX_DEPTH = 50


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
