"""Paragraphs from plain text, whether it is hard-wrapped or has a paragraph a line."""

import re
from collections.abc import Iterator

from spicegym.corpus.splitter import FORMULA, sentence_ends
from spicegym.text import UNSPACED, tidy

_BLOCK = 100_000  # characters handled at once, which bounds memory on a huge document
_WIDEST_WRAP = 160
_BLANK_LINE = re.compile(r"\n\s*\n")
_HEADING_OR_RULE = re.compile(r"^(?:#{1,6} .{0,200}|(?:.{1,100}\n)? *([-=~*_])\1{2,} *)$", re.MULTILINE)
_LIST_ITEM = re.compile(r"(?:[-*•▪◦]|\(?\d{1,2}[.)]) ")
_RUNS_ON = re.compile(r"(?:[,;(-]|\b(?:a|an|the|of|in|on|at|to|by|for|from|with|and|or|is|was|Mrs?\.|Dr\.))$")
_UNSPACED = re.compile(f"[{UNSPACED}]")


def blocks(text: str) -> Iterator[str]:
    """The text in pieces of bounded size, cut at the best break that there is."""
    start = 0
    while len(text) - start > _BLOCK:
        window = text[start : start + _BLOCK]
        end = window.rfind("\n\n", _BLOCK // 2)
        if end < 0:
            inner = sentence_ends(window[-5000:])[:-1]
            end = _BLOCK - 5000 + inner[len(inner) // 2] if inner else window.rfind(" ", _BLOCK // 2)
        end = end if end > 0 else _BLOCK
        yield window[:end]
        start += end
    yield text[start:]


def text_paragraphs(text: str) -> Iterator[str]:
    for block in blocks(text):
        if "\r" in block:
            block = block.replace("\r\n", "\n").replace("\r", "\n")
        if "\n" not in block:
            if paragraph := tidy(block):
                yield paragraph
            continue
        if "$" in block or "\\" in block:
            block = FORMULA.sub(lambda formula: tidy(formula[0]), block)
        if any(mark in block for mark in ("# ", "---", "===", "~~~", "***", "___")):
            block = _HEADING_OR_RULE.sub(_without_heading, block)
        for part in _BLANK_LINE.split(block):
            yield from unwrap([line for line in map(tidy, part.split("\n")) if line])


def _without_heading(match: re.Match[str]) -> str:
    """A rule much shorter or longer than the line above it is no underline, so that line stays."""
    above, newline, rule = match[0].partition("\n")
    return above + "\n" if newline and abs(len(above) - len(rule)) > 3 else ""


def unwrap(lines: list[str]) -> Iterator[str]:
    """Join lines into paragraphs. One ends where a line stops though the next word would have fitted."""
    if len(lines) < 2:
        yield from lines
        return
    width = sorted(map(len, lines))[len(lines) * 9 // 10]
    parts = [lines[0]]
    for line in lines[1:]:
        if _ends_paragraph(parts[-1], line, width):
            yield "".join(parts)
            parts = []
        elif not (_UNSPACED.match(parts[-1][-1]) or (parts[-1][-1] == "-" and parts[-1][-2:-1].isalpha())):
            parts.append(" ")
        parts.append(line)
    yield "".join(parts)


def _ends_paragraph(line: str, following: str, width: int) -> bool:
    if following[0].islower() or _RUNS_ON.search(line[-6:]):
        return False
    if _LIST_ITEM.match(following) or (len(line) > _WIDEST_WRAP and not line[-1].isalnum()):
        return True
    next_word = 1 if _UNSPACED.match(following) else len(following.partition(" ")[0])
    return len(line) + 1 + next_word < width * (0.6 if line[-1].isalnum() else 0.85)
