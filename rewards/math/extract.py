"""Finding the final answer in a whole reply."""

import re

_BOX = re.compile(r"\\(?:boxed|fbox)\s{0,20}\{")
_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)


def closing_brace(text: str, start: int) -> int | None:
    """The index of the brace that closes the group whose contents begin at `start`."""
    depth = 1
    for brace in _BRACE.finditer(text, start):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth == 0:
            return brace.start()
    return None


def last_boxed(text: str) -> str | None:
    r"""The contents of the last `\boxed{...}`, or None if there is none or it is never closed."""
    start = max((box.end() for box in _BOX.finditer(text)), default=None)
    end = None if start is None else closing_brace(text, start)
    return None if end is None else text[start:end].strip()
