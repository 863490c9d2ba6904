"""KEY=VALUE arguments."""

import json
import tomllib
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

from spicegym.errors import InputError
from spicegym.nesting import read_shallow

_WORDS = {"true": True, "false": False, "none": None, "null": None}
_ALWAYS_TEXT = ("corpus", "tasks", "reasoning_effort")


def parse_pairs(flag: str, pairs: Sequence[str] | None, reserved: Collection[str] = ()) -> dict[str, Any]:
    """`reserved` names have flags of their own."""
    values = {}
    for pair in pairs or ():
        key, equals, text = pair.partition("=")
        key = key.strip().replace("-", "_")
        if not equals or not key:
            raise InputError(f"{flag} takes KEY=VALUE, not {pair!r}.")
        if key in reserved:
            raise InputError(f"{key} is not a setting. See --help for the flag that gives it.")
        values[key] = (
            text if key in _ALWAYS_TEXT else read_shallow(partial(_parse_value, text), f"{flag} {key}")
        )
    return values


def _parse_value(text: str) -> Any:
    """A number, a flag, or a list or table in JSON or TOML. Anything else is text."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    try:
        return json.loads(text, parse_constant=str)
    except ValueError:
        pass
    try:
        return tomllib.loads(f"value = {text}")["value"] if text.startswith(("[", "{")) else text
    except tomllib.TOMLDecodeError:
        return text
