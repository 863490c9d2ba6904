"""Cutting paragraphs into passages."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from statistics import fmean
from typing import cast

from spicegym.text import FORMULA, UNSPACED, sentence_ends

_STANDS_ALONE = 40  # words
_LONGEST_WORD = 12  # characters a word may average before it counts as more than one
_UNSPACED = re.compile(f"[{UNSPACED}]+")
_IN_FORMULA = "\0"  # stands for a space at which not to cut; tidy text has none

Divider = Callable[[str, int], Iterator[tuple[str, int]]]


def size(text: str) -> int:
    """Words in tidy text. Text without spaces counts by its length, so that it is bounded too."""
    words = text.count(" ") + (not text.endswith(" "))
    if not text.isascii():
        words += sum(map(len, _UNSPACED.findall(text))) // 2
    return max(words, -(-len(text) // _LONGEST_WORD))


def divide(paragraph: str, limit: int) -> Iterator[tuple[str, int]]:
    """Pieces of about equal size. semchunk cuts at line ends first, so each sentence gets a line."""
    from semchunk.semchunk import chunk

    masked = FORMULA.sub(lambda formula: formula[0].replace(" ", _IN_FORMULA), paragraph)
    lines = [masked[start:end] for start, end in pairwise([0, *sentence_ends(paragraph)])]
    sizes = list(map(size, lines))
    even = sum(sizes) / math.ceil(sum(sizes) / limit)
    # It fills each piece in turn, and falls short by half a sentence on average.
    room = min(limit, max(*sizes, math.ceil(even + fmean(sizes) / 2)))
    chunks = chunk("\n".join(lines), room, lambda text: size(_unmasked(text)), memoize=False)
    return ((piece, size(piece)) for piece in map(_unmasked, cast(list[str], chunks)) if piece)


def _unmasked(text: str) -> str:
    return text.replace("\n", "").replace(_IN_FORMULA, " ").strip()


def cut(paragraphs: Iterable[str], limit: int, divide: Divider = divide) -> Iterator[str]:
    """Passages of at most `limit` words, with a blank line between paragraphs that share one."""
    enough = min(_STANDS_ALONE, limit)
    held, held_size = "", 0
    for text, words in _gather(paragraphs, limit, enough, divide):
        if held and min(words, held_size) < enough // 2 and held_size + words <= limit:
            held, held_size = f"{held}\n\n{text}", held_size + words
            continue
        if held:
            yield held
        held, held_size = text, words
    if held:
        yield held


def _gather(paragraphs: Iterable[str], limit: int, enough: int, divide: Divider) -> Iterator[tuple[str, int]]:
    """Pieces with their sizes: runs of short paragraphs are joined, and long paragraphs are divided."""
    short: list[str] = []
    total = 0
    for paragraph in paragraphs:
        words = size(paragraph)
        if short and (words >= enough or total + words > limit or total >= max(enough, limit // 2)):
            yield "\n\n".join(short), total
            short, total = [], 0
        if words > limit:
            yield from divide(paragraph, limit)
        elif words >= enough:
            yield paragraph, words
        else:
            short.append(paragraph)
            total += words
    if short:
        yield "\n\n".join(short), total
