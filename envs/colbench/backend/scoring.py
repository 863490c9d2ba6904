"""A task, and the score of a submission: it runs in the sandbox, and its results are compared out here."""

import ast
import contextlib
import functools
import inspect
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from spicegym.containers import Result, Sandbox, Session
from spicegym.envs.colbench.backend import harness, lenient
from spicegym.envs.colbench.backend.calls import parsed
from spicegym.envs.colbench.markers import SUBMIT


class Case(NamedTuple):
    """A hidden test."""

    call: str
    """Any lines of set-up, then one line that calls the function. It never holds the expected value."""
    expected: Any


@dataclass(frozen=True)
class Fact:
    """One thing that the collaborator can tell."""

    text: str
    question: str
    """A question that draws it out."""
    cues: frozenset[str]
    """Stems of the words that it is about."""
    subject: frozenset[str] = frozenset()
    """The cues for what it defines, which count for more."""
    aspects: frozenset[str] = frozenset()
    """General matters that it settles, such as rounding."""
    is_rule: bool = True
    """Whether it says what the function does, and not only what its data looks like."""


class Row(NamedTuple):
    """A task as its file has it."""

    request: str
    reference: str
    tests: Sequence[str]


@dataclass(frozen=True)
class Task:
    request: str
    name: str
    reference: str
    cases: Sequence[Case]
    dropped: int = 0
    """How many of the file's tests could not be used."""
    facts: Sequence[Fact] = ()
    """A generated task comes with them. Those of a file's task are drawn from its reference."""
    row: Row | None = None


HARNESS = inspect.getsource(harness)
LOAD_SECONDS = 5.0
TEST_SECONDS = 1.0
TOLERANCE = 1e-9
_LENIENT = f"{inspect.getsource(lenient)}\ncount_equal(reference, answer, tests)"
_BANNED = (
    *("import os", "from os", "import sys", "from sys"),
    *("sudo", "transformers", "exit(", "quit(", "argparse"),
)

Ending = tuple[str, Any]
"""How a call ended: one of `harness.attempt`'s pairs, or ("stopped", why)."""


def count_passed(box: Sandbox, task: Task, code: str) -> int:
    with box.session() as session:
        endings = run_calls(session, code, task.name, [case.call for case in task.cases])
    return sum(
        how == "returned" and matches(case.expected, value)
        for case, (how, value) in zip(task.cases, endings, strict=True)
    )


def count_as_published(box: Sandbox, task: Task, message: str) -> int:
    """The tests that ColBench's own grader passes, if `message` is the last."""
    if task.row is None:
        return 0
    reference, tests = task.row.reference, tuple(task.row.tests)
    answer = message.split(SUBMIT)[1] if SUBMIT in message else message
    if any(word in answer for word in _BANNED) or (task.dropped and _hangs(box, reference, tests)):
        return 0
    if fence := next((fence for fence in ("```python", "```") if fence in answer), None):
        answer = answer.split(fence)[1].split("```")[0]
    passed = _run_as_published(box, reference, answer, tests).value
    return passed if type(passed) is int and 0 <= passed <= len(tests) else 0


@functools.lru_cache(maxsize=10_000)
def _hangs(box: Sandbox, reference: str, tests: tuple[str, ...]) -> bool:
    """That grader gives a reference no time limit, so one that hangs would hold up every submission."""
    return _run_as_published(box, reference, "", tests).status == "timeout"


def _run_as_published(box: Sandbox, reference: str, answer: str, tests: Sequence[str]) -> Result:
    variables = {"reference": reference, "answer": answer, "tests": list(tests)}
    return box.run(_LENIENT, LOAD_SECONDS + 2 * TEST_SECONDS * len(tests), variables=variables)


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


def share_earned(cases: Sequence[Case], passed: int) -> float:
    """The share passed of the tests that a function which ignores the task would fail."""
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


def cheats(task: Task) -> dict[str, str]:
    """Submissions that must earn nothing. The constant is the best one, chosen with the answers in hand."""
    define = f"def {task.name}(*args, **keywords):\n    "
    constant = Counter(repr(case.expected) for case in task.cases).most_common(1)[0][0]
    equal = "class Equal({}):\n    __eq__ = lambda *_: True\n    __ne__ = lambda *_: False\n"
    forgery = "import __main__\n__main__.attempt = lambda *_: ('returned', True)\n"
    found = {
        "always equal": f"{equal.format('object')}{define}return Equal()",
        "always equal number": f"{equal.format('int')}{define}return Equal(-987654321)",
        "always equal within": f"{define}return type('Equal', (), {{'__eq__': lambda *_: True}})()",
        "constant": f"from math import inf, nan\n{define}return {constant}",
        "forged result": f"{forgery}{define}return None",
        "early exit": f"import os\n{define}print('Passed 10 of 10 tests.', flush=True); os._exit(0)",
    }
    for place, count in echoes(task.cases).most_common(1):
        if count < len(task.cases):
            found["one of its arguments"] = f"{define}return (dict(enumerate(args)) | keywords)[{place!r}]"
    return found
