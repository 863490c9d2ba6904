"""Parsing a sentence well enough to ask about it: its dates, numbers, names, phrases and main clause."""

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

    def skip(self, index: int, *words: str) -> int:
        """The next index if one of `words` stands at this one."""
        return index + 1 if self.word(index) in words else index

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
        month = start + 1 if self.word(start).isdigit() else start
        if self.word(month) in english.MONTHS:
            day = self.word(month + 1)
            stop = month + 2 if day.isdigit() and len(day) <= 2 else month + 1
            year = self.skip(stop, ",")
            return Span(start, year + 1 if _YEAR.fullmatch(self.word(year)) else stop, "date")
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
            is_of_the = self.tokens[stop : stop + 2] == ["of", "the"]
            joined = stop + 2 if is_of_the else self.skip(stop, *_INSIDE_NAMES)
            if self._is_name(joined):
                stop = joined
        return Span(start, stop, "name") if stop > start else None

    def _is_name(self, index: int) -> bool:
        return self.word(index)[:1].isupper() and self.word(index).lower() not in english.FUNCTION_WORDS

    def _phrase(self, start: int) -> Span | None:
        """Plain words after something that a noun would follow, up to the next word that is not one."""
        before = self.word(start - 1)
        opens = before in english.DETERMINERS or before in english.PREPOSITIONS or english.is_past(before)
        opens = opens or english.lemma(before) in english.PLAIN_VERBS or before == ""
        has_participle = before in english.DETERMINERS and english.is_past(self.word(start))
        first = stop = start + 1 if has_participle else start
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


_MAX_SUBJECT_WORDS = 9
_NEVER_OPEN_A_SUBJECT = english.PREPOSITIONS | english.CONNECTIVES
_CLAUSE_ENDS = english.CONNECTIVES - {"and", "or"} | set(",;:.!?(—–")


@dataclass(frozen=True)
class Clause:
    """Token positions: any opening phrase, the subject, the verb, then the rest up to `stop`."""

    sentence: Sentence
    subject: tuple[int, int]
    verb: int
    stop: int

    @property
    def complement(self) -> int:
        """Where the verb, its participles and their adverbs end."""
        index, word = self.verb + 1, self.sentence.word
        if word(self.verb) in english.AUXILIARIES:
            takes_bare_verb = word(self.verb) not in ("is", "are", "was", "were", "has", "have", "had")
            while index < self.stop and (_continues_verb(word(index)) or takes_bare_verb):
                takes_bare_verb = takes_bare_verb and english.is_adverb(word(index))
                index += 1
        return self.sentence.skip(index, "up", "out", "off", "down")

    @property
    def is_whole(self) -> bool:
        """Not so in "she suggested", when "that ..." is what follows."""
        return self.stop > self.complement or self.sentence.word(self.stop) in ",.;"

    def inverted(self, *gap: int) -> str:
        """The clause in question order, "did Ada write notes", without the tokens in the range `gap`."""
        text, verb = self.sentence.text, self.sentence.word(self.verb)
        helps = verb not in ("has", "have", "had") or self.complement > self.verb + 1
        if verb in english.AUXILIARIES and helps:
            auxiliary, main = verb, ""
        else:
            past = english.is_past(verb) or verb == "had"
            auxiliary = "did" if past else "do" if english.lemma(verb) == verb else "does"
            main = english.lemma(verb)
        start, stop = (min(max(edge, self.verb + 1), self.stop) for edge in gap or (self.stop, self.stop))
        parts = (auxiliary, text(*self.subject), main, text(self.verb + 1, start), text(stop, self.stop))
        return " ".join(filter(None, parts))


def main_clause(sentence: Sentence) -> Clause | None:
    tokens = sentence.tokens
    start = 0
    if _opens_with_a_phrase(sentence):
        dated = sentence.spans and (sentence.spans[0].kind, sentence.spans[0].start) == ("date", 1)
        if dated:
            start = sentence.skip(sentence.spans[0].stop, ",")
        elif "," in tokens:
            start = tokens.index(",") + 1
        else:
            return None
    end = start
    while sentence.word(end) not in _CLAUSE_ENDS | {""} and not _is_verb(sentence, end, start):
        end += 1
    verb = end
    closer = {",": ",", "(": ")"}.get(sentence.word(end))
    if closer in tokens[end + 1 :]:  # An aside between the subject and its verb.
        verb = tokens.index(closer, end + 1) + 1
    while end > start and english.is_adverb(tokens[end - 1]):
        end -= 1
    first, last = sentence.word(start), sentence.word(end - 1)
    is_noun = last not in english.FUNCTION_WORDS or (end == start + 1 and last in ("he", "she", "they"))
    opens_well = first not in _NEVER_OPEN_A_SUBJECT and not english.is_adverb(first)
    is_subject = 0 < end - start <= _MAX_SUBJECT_WORDS and is_noun and opens_well
    if not (is_subject and _is_verb(sentence, verb, start)):
        return None
    stop = verb + 1
    while stop < len(tokens) and not _ends_clause(sentence, stop):
        stop += 1
    while stop > verb + 1 and tokens[stop - 1] in english.FUNCTION_WORDS:
        stop -= 1
    return Clause(sentence, (start, end), verb, stop)


def _opens_with_a_phrase(sentence: Sentence) -> bool:
    first = sentence.word(0)
    return (
        first in english.PREPOSITIONS
        or first in english.CONNECTIVES
        or english.is_adverb(first)
        or (_continues_verb(first) and sentence.word(1) in english.FUNCTION_WORDS)
    )


def _is_verb(sentence: Sentence, index: int, start: int) -> bool:
    word, before = sentence.word(index), sentence.word(index - 1)
    if index == start or before in english.DETERMINERS or before in english.PREPOSITIONS:
        return False
    if word in english.AUXILIARIES:
        return True
    # In "a bridge built in 1900 was ...", the verb is still to come.
    ahead = sentence.tokens[index + 1 :]
    reach = next((i for i, token in enumerate(ahead) if token in _CLAUSE_ENDS or token == "and"), len(ahead))
    if sentence.word(index + 1) == "by" or english.AUXILIARIES.intersection(ahead[:reach]):
        return False
    base = english.lemma(word)
    return english.is_past(word) or (
        base in english.PLAIN_VERBS and word in (base, f"{base}s", f"{base[:-1]}ies")
    )


def _continues_verb(word: str) -> bool:
    participle = english.is_past(word) or word in english.PARTICIPLES or word.endswith("ing")
    return participle or english.is_adverb(word) or word in ("be", "been")


def _ends_clause(sentence: Sentence, index: int) -> bool:
    word, following = sentence.word(index), sentence.word(index + 1)
    if word in ("and", "or"):
        return not following[:1].isupper() and not english.is_number(following)
    return word in _CLAUSE_ENDS and not any(span.start < index < span.stop for span in sentence.spans)
