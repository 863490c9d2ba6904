"""From an agent's reply to a script."""

import re
from collections.abc import Iterator

from spicegym.rewards.thoughts import without_thinking

SEARCH, DIVIDER, REPLACE = "<<<<<<< SEARCH", "=======", ">>>>>>> REPLACE"
HOW_TO_REPLY = (
    "Reply with the whole script in a code block, or with edits to the latest script, each like this:\n"
    f"{SEARCH}\nlines that occur once in the script\n{DIVIDER}\nthe lines that replace them\n{REPLACE}"
)
_MAX_EDITS = 100
_IMPORT = re.compile(r"^(?:import \w|from [\w.]+ import )", re.MULTILINE)
_FENCE = re.compile(r"`{3,}")


class ReplyError(ValueError):
    """A reply holds no script. The message is feedback for the agent."""


def fenced(script: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in _FENCE.findall(script))])
    return f"{fence}python\n{script.rstrip()}\n{fence}"


def read_script(reply: str, latest: str) -> str:
    """The script that `reply` holds, or makes out of `latest`."""
    text = without_thinking(reply).replace("\r\n", "\n").removeprefix("\ufeff")
    lines = text.split("\n")
    if edits := list(_edits(lines)):
        return _edited(latest, edits)
    # A short block beside the script is usually the command that runs it.
    script = max(_blocks(lines), key=len, default=text)
    if not _IMPORT.search(script):
        raise ReplyError("That is neither a whole script nor an edit.")
    return f"{script.strip()}\n"


def _edits(lines: list[str]) -> Iterator[tuple[str, str]]:
    parts: list[list[str]] = []
    for line in lines:
        if len(parts) < 2 and line.strip() == (DIVIDER if parts else SEARCH):
            parts.append([])
        elif len(parts) == 2 and line.strip() == REPLACE:
            yield "\n".join(parts[0]), "\n".join(parts[1])
            parts = []
        elif parts:
            parts[-1].append(line)
    if parts:
        raise ReplyError("The last edit is not finished, so none was made.")


def _edited(script: str, edits: list[tuple[str, str]]) -> str:
    if len(edits) > _MAX_EDITS:
        raise ReplyError(f"A reply may have {_MAX_EDITS} edits. Send the whole script instead.")
    for number, (old, new) in enumerate(edits, 1):
        if (count := script.count(old) if old else 0) != 1:
            raise ReplyError(f"What edit {number} searches for occurs {count} times, so no edit was made.")
        script = script.replace(old, new)
    return script


def _blocks(lines: list[str]) -> Iterator[str]:
    fence, opened = "", 0
    for index, line in enumerate(lines):
        if not fence and (opening := _FENCE.match(line)):
            fence, opened = opening[0], index
        elif fence and line.startswith(fence) and not line.rstrip().strip("`"):
            yield "\n".join(lines[opened + 1 : index])
            fence = ""
    if fence:
        raise ReplyError("The last code block is not closed.")
