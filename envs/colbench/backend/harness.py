"""Runs in the sandbox, beside code that can rewrite it. So it is given no secret, and decides nothing."""

import ast
import contextlib
import os
import sys
import types
from collections import deque
from collections.abc import Iterator, MappingView
from typing import Any

FILE = "<solution>"


def prepare(source: str) -> types.CodeType:
    sys.stdout = sys.stderr = open(os.devnull, "w", errors="replace")  # noqa: PTH123, SIM115
    return compile(source, FILE, "exec")


def load(source: str, name: str) -> types.CodeType:
    """Also makes the code's imports, so that a slow one is not charged to a test."""
    program = prepare(source)
    for node in ast.walk(ast.parse(source)) if "import" in source else ():
        if isinstance(node, ast.Import | ast.ImportFrom):
            with contextlib.suppress(Exception):
                exec(ast.unparse(node), {})
    fresh_names(program)[name]
    return program


def fresh_names(program: types.CodeType) -> dict[str, Any]:
    module = sys.modules["solution"] = types.ModuleType("solution")
    exec(program, vars(module))
    return vars(module)


def attempt(program: types.CodeType, name: str, call: str) -> tuple[str, Any]:
    """("returned", plain data), ("raised", the error), or ("opaque", a type that is not data)."""
    setup, _, expression = call.rpartition("\n")
    try:
        names = {name: fresh_names(program)[name]}
        if setup:
            exec(setup, names)
        return "returned", as_data(eval(expression, names))
    except OpaqueError as error:
        return "opaque", str(error)
    except (Exception, SystemExit) as error:
        return "raised", f"{type(error).__name__}: {error}"[:200]


class OpaqueError(Exception):
    pass


def as_data(value: Any) -> Any:
    """What the sandbox can carry out. Dates, types and the like become tagged tuples."""
    if value is None or isinstance(value, str | int | float | bytes):
        return value
    if isinstance(value, dict):
        return {as_data(key): as_data(item) for key, item in value.items()}
    if isinstance(value, list | range | deque | Iterator | MappingView):
        return [as_data(item) for item in value]  # type: ignore[union-attr]
    if isinstance(value, tuple):
        return tuple(map(as_data, value))
    if isinstance(value, set | frozenset):
        return frozenset(map(as_data, value))
    if isinstance(value, type):
        return "<type>", value.__name__
    if isinstance(value, complex):
        return "<complex>", value.real, value.imag
    if isinstance(value, bytearray):
        return bytes(value)
    # By name, since importing these modules would slow every run.
    module, kind = type(value).__module__, type(value).__name__
    if module == "numpy" and hasattr(value, "tolist"):
        return as_data(value.tolist())
    if (module, kind) in (("decimal", "Decimal"), ("fractions", "Fraction")):
        return float(value)
    if (module, kind) == ("datetime", "datetime") and value.utcoffset() is not None:
        value = value.astimezone(sys.modules["datetime"].timezone.utc)
    if module == "datetime" and kind in ("date", "datetime", "time", "timedelta"):
        return f"<{kind}>", str(value)
    raise OpaqueError(kind)
