"""The tests that a function passes though it ignores the task, and what is left to earn."""

import ast
import contextlib
from collections import Counter
from collections.abc import Sequence
from typing import Any

from spicegym.envs.colbench.backend.calls import parsed
from spicegym.envs.colbench.backend.scoring import matches
from spicegym.envs.colbench.backend.task import Case


def share_earned(cases: Sequence[Case], passed: int) -> float:
    free = _passed_blindly(cases)
    return max(passed - free, 0) / (len(cases) - free)


def _passed_blindly(cases: Sequence[Case]) -> int:
    """By the best constant, or by handing back one of its arguments, unless that is the whole task."""
    distinct = {repr(case.expected): case.expected for case in cases}.values()
    constants = [sum(matches(case.expected, value) for case in cases) for value in distinct]
    return max((n for n in (*constants, *echoes(cases).values()) if n < len(cases)), default=0)


def echoes(cases: Sequence[Case]) -> Counter[object]:
    """How many tests expect each argument back."""
    return Counter(
        place
        for case in cases
        for place, value in _arguments(case.call).items()
        if matches(case.expected, value)
    )


def _arguments(call: str) -> dict[object, Any]:
    """By place or name. Nothing, for a call whose arguments are not all literals."""
    match parsed(call):
        case ast.Module([ast.Expr(ast.Call(_, placed, named))]):
            nodes = [*enumerate(placed), *((keyword.arg, keyword.value) for keyword in named)]
            with contextlib.suppress(ValueError, TypeError, RecursionError, MemoryError):
                return {place: ast.literal_eval(node) for place, node in nodes}
    return {}
