"""Plain data as JSON. Reading it builds built-in values only, and runs nothing."""

import json
from collections.abc import Iterable
from typing import Any

MAX_DEPTH = 100
_MAX_COLLISIONS = 1000
_COLLECTIONS = {"tuple": tuple, "set": set, "frozenset": frozenset}


def _from_numpy(value: Any) -> Any:
    if type(value).__module__ != "numpy" or not hasattr(value, "tolist"):
        raise TypeError(f"a {type(value).__name__} is not plain data")
    return value.tolist()


_encode = json.JSONEncoder(separators=(",", ":"), default=_from_numpy).encode


def to_line(value: Any) -> bytes:
    return _encode(value).encode() + b"\n"


def from_line(line: bytes) -> Any:
    try:
        return json.loads(line.decode())
    except RecursionError:
        raise ValueError("the data is nested too deeply") from None


def check_depth(value: Any) -> None:
    """Refuse JSON that would overflow the stack of whatever walks it next."""
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        groups = [x.values() if isinstance(x, dict) else x for x in level if isinstance(x, list | dict)]
        if not (level := [item for group in groups for item in group]):
            return
    raise ValueError("the data is nested too deeply")


def pack(value: Any, depth: int = MAX_DEPTH) -> Any:
    """A form that JSON carries without turning tuples into lists or keys into text."""
    if value is None or isinstance(value, str | int | float):
        return value
    if depth == 0:
        raise ValueError("the data is nested too deeply")
    if isinstance(value, list):
        return [pack(item, depth - 1) for item in value]
    if isinstance(value, dict):
        return {"dict": [pack(item, depth - 1) for pair in value.items() for item in pair]}
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    for name, kind in _COLLECTIONS.items():
        if isinstance(value, kind):
            return {name: [pack(item, depth - 1) for item in value]}
    return pack(_from_numpy(value), depth - 1)


def unpack(packed: Any, depth: int = MAX_DEPTH) -> Any:
    """Undo `pack`. Anything that it cannot have made raises ValueError or TypeError."""
    if not isinstance(packed, list | dict):
        return packed
    if depth == 0:
        raise ValueError("the data is nested too deeply")
    if isinstance(packed, list):
        return [unpack(item, depth - 1) for item in packed]
    ((name, content),) = packed.items()
    if name == "bytes":
        return bytes.fromhex(content)
    if not isinstance(content, list) or (name != "dict" and name not in _COLLECTIONS):
        raise ValueError("this is not packed data")
    items = unpack(content, depth)
    if name == "dict":
        return dict(zip(_keys(items[::2]), items[1::2], strict=True))
    return _COLLECTIONS[name](items if name == "tuple" else _keys(items))


def _keys(keys: list[Any]) -> Iterable[Any]:
    """Numbers can be chosen to share one hash, and a table of them takes quadratic time to build."""
    if len(keys) - len(set(map(hash, keys))) > _MAX_COLLISIONS:
        raise ValueError("too many keys share a hash")
    return keys
