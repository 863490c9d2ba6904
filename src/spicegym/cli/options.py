"""What several commands share: their options, KEY=VALUE pairs, and what they say when a run stops early."""

import contextlib
import json
import sys
import tomllib
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Annotated, Any

import typer

from spicegym.arguments import read_shallow
from spicegym.errors import InfrastructureError, InputError

Env = Annotated[str, typer.Argument(help="An id, file.py:Class or module:Class.")]
Args = Annotated[
    list[str] | None,
    typer.Option("--arg", metavar="KEY=VALUE", help="An environment argument."),
]
Sets = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="A setting: a number, true, false, a JSON list or table, or text."
    ),
]
Agent = Annotated[
    str | None,
    typer.Option(
        metavar="COMMAND", help='Your own agent program, as in "python agent.py". It calls --model.'
    ),
]
By = Annotated[
    list[str] | None, typer.Option(metavar="COLUMN", help="Also give scores by this column of the task file.")
]
Resume = Annotated[bool, typer.Option("--resume", help="Go on with the run in --out.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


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


@contextlib.contextmanager
def advising_resume(out: str | None) -> Iterator[None]:
    from spicegym.runs.folder import RunFolder

    def advice() -> str:
        return " Run the same command with --resume to go on." if out and RunFolder(out).holds_run else ""

    try:
        yield
    except KeyboardInterrupt:
        print(f"Stopped.{advice()}", file=sys.stderr)
        raise typer.Exit(130) from None
    except InfrastructureError as error:
        raise InfrastructureError(f"{error}{advice()}") from error
