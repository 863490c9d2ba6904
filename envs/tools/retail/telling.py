"""Whether a message tells a fact, or only happens to hold it among others."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from decimal import Decimal

from spicegym.envs.tools.matching import Token, holds, tokens

MAX_FIELDS = 3
"""How many of a record's field names a message may have before it counts as a pasted record."""
MAX_RIVALS, MAX_RIVAL_IDS = 8, 1
"""How many others like it may stand beside a number. Summaries list prices, but seldom parcels."""

_ID_DIGITS = 7
_FIELD = re.compile(r"""["'](\w{1,40})["'] ?:|\b(\w{1,40}_id)\b""")
_LIST_MARKER = re.compile(r"(?m)^[ *]{0,4}\d[.)][ *]+(?=\D)")


def words_of(message: str) -> list[Token]:
    return tokens(_LIST_MARKER.sub("", message))


def numbers(words: Iterable[Token]) -> set[Decimal]:
    return {word for word in words if isinstance(word, Decimal)}


def facts_in(message: str, facts: Sequence[str]) -> list[str]:
    if len({quoted or bare for quoted, bare in _FIELD.findall(message)}) > MAX_FIELDS:
        return []
    said = words_of(message)
    return [fact for fact in facts if holds(said, fact) and _most_rivals(said, fact, facts) <= MAX_RIVALS]


def lists_ids(said: Collection[Token], facts: Sequence[str]) -> bool:
    """Over a whole chat, since a customer has so few parcels that each could have a message of its own."""
    ids = (fact for fact in facts if fact.isdecimal() and len(fact) >= _ID_DIGITS)
    return any(_most_rivals(said, fact, facts) > MAX_RIVAL_IDS for fact in ids)


def _most_rivals(said: Iterable[Token], fact: str, facts: Sequence[str]) -> int:
    """How many numbers of the fact's kind were said that are no fact."""
    kinds = Counter(map(_digits, numbers(said) - numbers(tokens("; ".join(facts)))))
    return max((kinds[_digits(number)] for number in numbers(tokens(fact))), default=0)


def _digits(number: Decimal) -> int:
    """Of a whole number. All amounts with cents are of one kind, 0."""
    return len(str(int(number))) if number == int(number) else 0
