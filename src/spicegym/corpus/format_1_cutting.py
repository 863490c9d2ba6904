"""The migration for runs of format 1: where they cut a long paragraph. Their tasks are numbered by it."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import accumulate, pairwise

from spicegym.corpus.cutting import size
from spicegym.corpus.splitter import FORMULA

_CLAUSE_END = re.compile(r"[,;:] |[，；、]")
_SPACE = re.compile(" ")
# Opening with one set of characters lets the regex engine skip ahead quickly.
_STOP = re.compile(
    r"[.!?…؟।。！？\n](?:"
    r"(?<=\n)[^\S\n]*+\n\s*+"
    r"|(?<=[。！？])[。！？」』”’）]*+\s*+"
    r"|(?<!\n)[\"'”’»)\]]{0,4}+(?:\[\w{1,3}\]){0,9}+\s++)"
)
_ENDS_WITH_STOP = re.compile(r"[.?]\s*(?:\\\\\s*)?(?:\$\$?|\\\]|\\\)|\\end\{[\w*]+\})\Z")
_NEXT_WORD = re.compile(r"[\"'“‘(]?(\w{1,20}\.?)")
_DOTTED = re.compile(r"(?:[^\W\d_]{1,2}\.)+[^\W\d_]")
_SPACES = re.compile(r"\s+")


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_NEVER_LAST = _words(
    "Mr Mrs Ms Mx Dr Prof Rev Fr Hon Gen Col Maj Capt Lt Sgt Adm Gov Sen Rep Pres Messrs Mme Mlle Mt Ft "
    "vs v cf Cf viz e.g E.g i.e I.e approx"
)
_BEFORE_NUMBER = _words(
    "no nos fig figs eq eqs vol vols p pp ch chap sec art op ref ex c ca b d r fl est "
    "jan feb mar apr jun jul aug sep sept oct nov dec"
)
_SOMETIMES_LAST = _words("St Jr Sr Inc Ltd Co Corp Bros Dept Univ Ave Rd etc al")
_OPENERS = _words(
    "A An The This That These Those It Its He She They We I You His Her Their Our In On At By For From As "
    "After Before When While If But And Yet So Then There However Although Since Thus Now Most Many Some "
    "What Who Why How"
)


def divide(paragraph: str, limit: int) -> Iterator[tuple[str, int]]:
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
        ends = _sentence_ends(text)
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


def _sentence_ends(text: str) -> list[int]:
    """The offset after each sentence and the space that follows it. The last is the length of the text."""
    ends: list[int] = []
    if "$" in text or "\\" in text:
        text, ends = _mask_formulas(text)
    for stop in _STOP.finditer(text):
        start, end = stop.span()
        if end < len(text) and (stop[0].count("\n") > 1 or _ends_sentence(text, start, end)):
            ends.append(end)
    return sorted({*ends, len(text)})


def _mask_formulas(text: str) -> tuple[str, list[int]]:
    """The text with its formulas blanked, and the ends of sentences whose stop is inside a formula."""
    ends = []

    def mask(formula: re.Match[str]) -> str:
        space = _SPACES.match(text, formula.end())
        if space and text[space.end() : space.end() + 1].isupper() and _ENDS_WITH_STOP.search(formula[0]):
            ends.append(space.end())
        return "#" * len(formula[0])

    return FORMULA.sub(mask, text), ends


def _ends_sentence(text: str, start: int, end: int) -> bool:
    stop, following = text[start], text[end]
    if stop in "。！？":
        return True
    if following in ".,;:" or (following.islower() and not text[end + 1 : end + 2].isupper()):
        return False
    if stop != ".":
        return True
    before = text[max(0, start - 16) : start]
    if not before or before[-1].isspace():
        return True
    word = before.rsplit(None, 1)[-1].lstrip("\"'“‘([")
    if word in _NEVER_LAST:
        return False
    if word.isdigit():  # the number of a list item
        return not (len(word) < 3 and (before == word or before.endswith("\n" + word)))
    if following.isdigit() and word.lower() in _BEFORE_NUMBER:
        return False
    if (len(word) == 1 and word.isupper()) or word in _SOMETIMES_LAST or _DOTTED.fullmatch(word):
        opener = _NEXT_WORD.match(text, end)
        return opener is not None and opener[1] in _OPENERS
    return True
