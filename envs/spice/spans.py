"""The stretches of a sentence that could be a short answer: dates, numbers, names and noun phrases."""

import functools
import re
from dataclasses import dataclass
from typing import Literal

from spicegym.envs.spice import english

Kind = Literal["date", "number", "name", "phrase"]
Draft = tuple[str, str]
"""A question and its answer."""

_TOKEN = re.compile(r"\$[^$]+\$|[$£€]?\d+(?:[.,:]\d+)*(?:[-–]\w+)*\w*%?|(?:[A-Z]\.)+|\w+(?:[-'’]\w+)*|\S")
_YEAR = re.compile(r"(?:1\d|20)\d\ds?")
_INSIDE_NAMES = frozenset(("of", "de", "da", "del", "la", "van", "von"))
_MAX_WORDS = 5


@dataclass(frozen=True)
class Span:
    start: int
    stop: int
    kind: Kind


class Sentence:
    def __init__(self, text: str) -> None:
        self._text = text
        self._matches = list(_TOKEN.finditer(text))
        self.tokens = [match[0] for match in self._matches]
        if self.tokens and _is_common(self.tokens[0], self.word(1)):
            self.tokens[0] = self.tokens[0].lower()

    def word(self, index: int) -> str:
        return self.tokens[index] if 0 <= index < len(self.tokens) else ""

    def text(self, start: int, stop: int) -> str:
        """Tokens as they were spaced, with no capital that only marked the sentence's start."""
        if start >= stop:
            return ""
        return self.tokens[start] + self._text[self._matches[start].end() : self._matches[stop - 1].end()]

    def trailing(self, start: int, stop: int) -> str:
        """Tokens with the space, if any, that stands before them."""
        return self._text[self._matches[start - 1].end() : self._matches[max(start, stop) - 1].end()]

    def quote(self, start: int, stop: int) -> str:
        """Tokens exactly as written."""
        return self._text[self._matches[start].start() : self._matches[stop - 1].end()]

    @functools.cached_property
    def spans(self) -> list[Span]:
        found: list[Span] = []
        index = 0
        while index < len(self.tokens):
            span = self._date(index) or self._number(index) or self._name(index) or self._phrase(index)
            if span and span.stop - span.start <= _MAX_WORDS:
                found.append(span)
            index = span.stop if span else index + 1
        return found

    def _date(self, start: int) -> Span | None:
        stop = start + (self.word(start).isdigit() and self.word(start + 1) in english.MONTHS)
        if self.word(stop) in english.MONTHS:
            stop += 1 + (self.word(stop + 1).isdigit() and len(self.word(stop + 1)) <= 2)
            comma = self.word(stop) == ","
            return Span(start, stop + (1 + comma) * bool(_YEAR.fullmatch(self.word(stop + comma))), "date")
        if self.word(start + 1) in ("century", "BC", "BCE", "AD", "CE") and self._is_content(start):
            return Span(start, start + 2, "date")
        counts = self._is_content(start + 1) and self.word(start - 1).lower() not in ("in", "the", "since")
        return Span(start, start + 1, "date") if _YEAR.fullmatch(self.word(start)) and not counts else None

    def _number(self, start: int) -> Span | None:
        stop = start
        while english.is_number(self.word(stop).lstrip("$£€")) and not self.word(stop).endswith("$"):
            stop += 1
        return Span(start, stop, "number") if stop > start else None

    def _name(self, start: int) -> Span | None:
        stop = start
        while self._is_name(stop):
            stop += 1
            joints = (
                2 if self.tokens[stop : stop + 2] == ["of", "the"] else int(self.word(stop) in _INSIDE_NAMES)
            )
            stop += joints if self._is_name(stop + joints) else 0
        return Span(start, stop, "name") if stop > start else None

    def _is_name(self, index: int) -> bool:
        return self.word(index)[:1].isupper() and self.word(index).lower() not in english.FUNCTION_WORDS

    def _phrase(self, start: int) -> Span | None:
        """Plain words after something that a noun would follow, up to the next word that is not one."""
        before = self.word(start - 1)
        opens = before in english.DETERMINERS or before in english.PREPOSITIONS or english.is_past(before)
        opens = opens or english.lemma(before) in english.PLAIN_VERBS or before == ""
        stop = start + (before in english.DETERMINERS and english.is_past(self.word(start)))
        first = stop
        while self._is_content(stop) and not english.is_number(self.word(stop)):
            stop += 1
        ends_in_ing = self.word(stop - 1).endswith("ing") or self.word(start).endswith("ing")
        is_verb = before == "to" or (ends_in_ing and before not in english.DETERMINERS)
        if not opens or stop == first or is_verb or self.word(stop) in english.DETERMINERS:
            return None
        return Span(start, stop, "phrase")

    def _is_content(self, index: int) -> bool:
        word = self.word(index)
        return (
            word[:1].isalnum()
            and not word[0].isupper()
            and word not in english.FUNCTION_WORDS
            and word not in english.PARTICIPLES
            and not english.is_past(word)
            and not (english.is_adverb(word) and word not in ("first", "long"))
            and english.lemma(word) not in english.PLAIN_VERBS
        )


def _is_common(first: str, second: str) -> bool:
    """Whether a sentence's first word has its capital only for standing first."""
    lower = first.lower()
    if lower in english.FUNCTION_WORDS or lower in english.ADVERBS or english.is_number(lower):
        return first != "I"
    return first.istitle() and not second[:1].isupper() and english.is_common_word(lower)


@functools.lru_cache(maxsize=4096)
def analyse(sentence: str) -> Sentence:
    return Sentence(sentence)
