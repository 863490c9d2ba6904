"""Runs code in the sandbox, a test at a time, and compares its results out here."""

import inspect
import math
from collections.abc import Sequence
from typing import Any

from spicegym.containers import Sandbox, Session
from spicegym.envs.colbench.backend import harness
from spicegym.envs.colbench.backend.task import Task

HARNESS = inspect.getsource(harness)
LOAD_SECONDS = 5.0
TEST_SECONDS = 1.0
TOLERANCE = 1e-9

Ending = tuple[str, Any]
"""How a call ended: one of `harness.attempt`'s pairs, or ("stopped", why)."""


def count_passed(box: Sandbox, task: Task, code: str) -> int:
    with box.session() as session:
        endings = run_calls(session, code, task.name, [case.call for case in task.cases])
    return sum(
        how == "returned" and matches(case.expected, value)
        for case, (how, value) in zip(task.cases, endings, strict=True)
    )


def run_calls(
    session: Session,
    code: str,
    name: str,
    calls: Sequence[str],
    seconds: float = TEST_SECONDS,
    program: str = HARNESS,
    caller: str = "attempt",
) -> list[Ending]:
    """A call that hangs or crashes costs only itself."""
    endings: list[Ending] = []
    is_loaded = False
    for call in calls:
        if not is_loaded:
            variables = {"source": code, "name": name}
            start = session.run(
                f"{program}\nloaded = load(source, name)\nTrue", LOAD_SECONDS, variables=variables
            )
            if start.value is not True:
                why = start.stderr.strip().rpartition("\n")[2][:200] or start.status
                return endings + [("stopped", why)] * (len(calls) - len(endings))
        result = session.run(f"{caller}(loaded, name, call)", seconds, variables={"call": call})
        is_loaded = result.status == "ok"
        if is_loaded and isinstance(result.value, tuple) and len(result.value) == 2:
            endings.append(result.value)
        else:
            endings.append(
                ("opaque", "value too large to carry") if is_loaded else ("stopped", result.status)
            )
    return endings


def matches(expected: Any, given: Any, *, loosely: bool = False) -> bool:
    """Python's `==` on plain data, except that floats have a tolerance and NaN equals itself.

    `loosely` holds for any two values that some third one matches.
    """
    if isinstance(expected, int | float) and isinstance(given, int | float):
        return expected == given or _close(expected, given, loosely)
    if isinstance(expected, list | tuple):
        return (
            type(given) is type(expected)
            and len(given) == len(expected)
            and all(matches(a, b, loosely=loosely) for a, b in zip(expected, given, strict=True))
        )
    if isinstance(expected, dict):
        return (
            isinstance(given, dict)
            and given.keys() == expected.keys()
            and all(matches(value, given[key], loosely=loosely) for key, value in expected.items())
        )
    return bool(expected == given)


def _close(expected: float, given: float, loosely: bool) -> bool:
    if not loosely and isinstance(expected, int) and isinstance(given, int):
        return False
    try:
        both_nan = math.isnan(expected) and math.isnan(given)
        return both_nan or math.isclose(expected, given, rel_tol=TOLERANCE * (3 if loosely else 1))
    except OverflowError:
        return False
