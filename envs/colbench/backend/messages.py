"""Whether an agent's message asks or submits, and the code that it submits."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from spicegym.envs.colbench.markers import SUBMIT, spoken

# Backticks inside a string of the code are followed by neither a line's end nor a definition.
_OPENING = re.compile(
    r"(?<!`)(`{3,}+)[ \t]*+(?:([\w+#-]*+)[ \t]*+\n|(python3?|py)?[ \t]*+(?=def |import |from ))"
)
_PYTHON = ("python", "python3", "py")
_STARTS_AS_CODE = re.compile(r"(?:def \w+ *\(|import \w|from [\w.]+ import )")
# Quoted in a question, it is no solution.
_ONLY_A_SIGNATURE = re.compile(r"def \w++ *+\([^()]*+\)(?: *+->[^:\n]*+)?:?\s*+(?:pass|\.\.\.)?")
_DEFINITION = re.compile(r"(?m)^[ \t]*+(?:def[ \t]++(\w++) *+\(|(\w++) *+=(?!=))")
_MASK = "\x00"
_ANY_MARK = re.compile(f"```|think>|{_MASK}|{SUBMIT}|OUTPUT:")


class Message(NamedTuple):
    text: str
    """What the collaborator hears."""
    code: str | None
    """What is submitted, or None for a question."""


class _Block(NamedTuple):
    language: str
    start: int
    end: int


def read_message(action: str, name: str, *, is_last: bool = False) -> Message:
    """`name` is the function that is wanted."""
    said = action.replace("\r\n", "\n").replace(_MASK, "").rpartition("</think>")[2].partition("<think>")[0]
    text = spoken(_with_code_masked(said))
    marked = text.split(SUBMIT)[1].replace(_MASK, "").lstrip(" \t") if SUBMIT in text else None
    text = text.replace(_MASK, "").strip()
    for part in (marked or "", text):
        blocks = [part[block.start : block.end] for block in _python_first(part)]
        if not blocks and (part is marked or (marked is None and (is_last or _STARTS_AS_CODE.match(part)))):
            blocks = [part]
        for block in blocks:
            is_quoted = marked is None and not is_last and _ONLY_A_SIGNATURE.fullmatch(block.strip())
            if _defines(block, name) and not is_quoted:
                return Message(text, _dedented(block))
    return Message(text, None if marked is None else "")


def fenced(code: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return f"{fence}python\n{code}\n{fence}"


def survives_submission(code: str, name: str) -> bool:
    """Whether `code` would arrive whole, in a fence and also after the marker."""
    if _defines(code, name) and not _ANY_MARK.search(code):
        return True
    return all(read_message(action, name).code == code for action in (fenced(code), f"{SUBMIT}\n{code}"))


def _defines(code: str, name: str) -> bool:
    return any(name in match.groups() for match in _DEFINITION.finditer(code))


def _blocks(text: str) -> Iterator[_Block]:
    position = 0
    while opening := _OPENING.search(text, position):
        fence = f"`{{{len(opening[1])},}}+"
        closing = re.compile(rf"(?m)^[ \t]*+{fence}|(?<!`){fence}[ \t]*+$").search(text, opening.end())
        end, position = closing.span() if closing else (len(text), len(text))
        yield _Block((opening[2] or opening[3] or "").lower(), opening.end(), end)


def _python_first(text: str) -> list[_Block]:
    return sorted(_blocks(text), key=lambda block: block.language not in _PYTHON)


def _with_code_masked(text: str) -> str:
    """Both marks end in a colon. In a closed block of code they are only text."""
    pieces, position = [], 0
    for block in _blocks(text):
        if block.end < len(text) and "def " in (code := text[block.start : block.end]):
            pieces += [text[position : block.start], code.replace(":", f"{_MASK}:")]
            position = block.end
    return "".join([*pieces, text[position:]])


def _dedented(code: str) -> str:
    """`textwrap.dedent` would also empty the blank lines inside a string."""
    lines = code.split("\n")
    margin = min(len(line) - len(line.lstrip()) for line in lines if line.strip())
    return "\n".join(line[margin:] for line in lines).strip()
