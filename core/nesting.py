"""The limit on how deeply lists and tables may nest, past which code that walks them would overflow."""

from typing import Any

MAX_DEPTH = 50


def is_shallow(value: Any, levels: int = MAX_DEPTH) -> bool:
    level = [value]
    for _ in range(levels):
        groups = (x.values() if isinstance(x, dict) else x for x in level if isinstance(x, list | dict))
        if not (level := [item for group in groups for item in group]):
            return True
    return False
