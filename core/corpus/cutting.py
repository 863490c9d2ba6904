"""Cutting paragraphs into passages."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate, pairwise

from spicegym.corpus.prose import UNSPACED
from spicegym.corpus.splitter import FORMULA, sentence_ends

_STANDS_ALONE = 40  # words
_LONGEST_WORD = 12  # characters a word may average before it counts as more than one
_UNSPACED = re.compile(f"[{UNSPACED}]+")
_CLAUSE_END = re.compile(r"[,;:] |[，；、]")
_SPACE = re.compile(" ")


def size(text: str) -> int:
    """Words in tidy text. Text without spaces counts by its length, so that it is bounded too."""
    words = text.count(" ") + (not text.endswith(" "))
    if not text.isascii():
        words += sum(map(len, _UNSPACED.findall(text))) // 2
    return max(words, -(-len(text) // _LONGEST_WORD))


def cut(paragraphs: Iterable[str], limit: int) -> Iterator[str]:
    """Passages of at most `limit` words, with a blank line between paragraphs that share one."""
    enough = min(_STANDS_ALONE, limit)
    held, held_size = "", 0
    for text, words in _gather(paragraphs, limit, enough):
        if held and min(words, held_size) < enough // 2 and held_size + words <= limit:
            held, held_size = f"{held}\n\n{text}", held_size + words
            continue
        if held:
            yield held
        held, held_size = text, words
    if held:
        yield held


def _gather(paragraphs: Iterable[str], limit: int, enough: int) -> Iterator[tuple[str, int]]:
    """Pieces with their sizes: runs of short paragraphs are joined, and long paragraphs are divided."""
    short: list[str] = []
    total = 0
    for paragraph in paragraphs:
        words = size(paragraph)
        if short and (words >= enough or total + words > limit or total >= max(enough, limit // 2)):
            yield "\n\n".join(short), total
            short, total = [], 0
        if words > limit:
            yield from _divide(paragraph, limit)
        elif words >= enough:
            yield paragraph, words
        else:
            short.append(paragraph)
            total += words
    if short:
        yield "\n\n".join(short), total


def _divide(paragraph: str, limit: int) -> Iterator[tuple[str, int]]:
    """The fewest pieces that fit, as even as the sentence ends allow."""
    units = list(_units(paragraph, limit))
    before = [0, *accumulate(words for _, words in units)]
    # Packing greedily from the end gives the earliest place at which each cut can fall.
    earliest = [len(units)]
    while start := bisect_left(before, before[earliest[-1]] - limit):
        earliest.append(start)
    start = 0
    for left in range(len(earliest), 0, -1):
        ideal = before[start] + (before[-1] - before[start]) / left
        choices = range(max(earliest[left - 1], start + 1), bisect_right(before, before[start] + limit))
        end = min((abs(before[choice] - ideal), choice) for choice in choices)[1]
        yield "".join(text for text, _ in units[start:end]).strip(), before[end] - before[start]
        start = end


def _units(text: str, limit: int, level: int = 0) -> Iterator[tuple[str, int]]:
    """Sentences; where one is too long, its clauses, else its formulas and words, else its characters."""
    if level == 0:
        ends = sentence_ends(text)
    elif level <= 3:
        # Only the last resort cuts inside a formula.
        masked = FORMULA.sub(lambda formula: "#" * len(formula[0]), text) if level < 3 else text
        ends = [match.end() for match in (_CLAUSE_END if level == 1 else _SPACE).finditer(masked)]
    else:
        ends = list(range(0, len(text), max(1, limit // 4)))
    for start, end in pairwise([0, *ends, len(text)]):
        if unit := text[start:end]:
            words = size(unit)
            if words <= limit:
                yield unit, words
            else:
                yield from _units(unit, limit, level + 1)
