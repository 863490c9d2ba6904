"""An answer's sentences, and which of them are claims."""

import re
import textwrap

from spicegym.envs.spice.english import is_number, stem, words
from spicegym.text import sentences

_LONGEST_CLAIM = 500
"""In characters, which bounds a model's work on one."""
_MARKUP = re.compile(r"</?answer>|\*\*|^[ \t]*(?:[-*•#]+|\d{1,2}[.)]) ", re.MULTILINE)
_BROKEN_CLAUSE = re.compile(r"\b(that|whether|if|and|or|of|the|not):?\s*\n\s*")


def statements_in(answer: str) -> list[str]:
    """Each sentence or line with a word. A line break does not part "It is doubtful that" from its clause."""
    lines = _BROKEN_CLAUSE.sub(r"\1 ", _MARKUP.sub("", answer)).splitlines()
    found = (sentence for line in lines for sentence in sentences(line))
    return [piece for sentence in found for piece in textwrap.wrap(sentence, _LONGEST_CLAIM) if words(piece)]


def claims_in(answer: str) -> list[str]:
    """The statements with two content words or more."""
    return [each for each in statements_in(answer) if sum(bool(stem(word)) for word in words(each)) > 1]


def numbers_in(text: str) -> set[str]:
    """Its numbers, as stems, so that "seven" is "7"."""
    return {key for word in words(text) if (key := stem(word))[:1].isdigit()}


def names_and_numbers(text: str) -> set[str]:
    """As stems. A sentence's first word has its capital anyway, so it counts only as a number."""
    return {
        stem(word)
        for sentence in sentences(text)
        for place, word in enumerate(words(sentence))
        if is_number(word) or (place and word[0].isupper())
    } - {""}
