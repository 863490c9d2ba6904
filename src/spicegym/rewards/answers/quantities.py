"""Numbers with their units: the one that a statement gives, and whether it is the reference."""

import re
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal

from spicegym.rewards.answers.spans import (
    BOUNDS,
    FILLER,
    HEDGES,
    LONGEST_STATEMENT,
    SCALES,
    is_only_filler,
    is_unqualified,
    place_of,
    unwrapped,
    words_of,
)
from spicegym.text import CURRENCY_SIGNS, NUMBER_IN_WORDS, as_number, keys, spelt_number

_QUANTITY = re.compile(
    rf"(?P<sign>[{CURRENCY_SIGNS}] ?)?(?P<number>(?<![\w.,])[-−]?(?>\d+(?:[.,]\d+)*|\.\d+)"
    rf"(?!(?:st|nd|rd|th|s)\b)|{NUMBER_IN_WORDS})(?P<unit>(?:[ -]?(?:[%°]|[^\W\d_][\w/^]*+)){{0,3}})"
)
_COUNTED = re.compile(r"(?i)\bhow many ((?:[a-z]+ ){0,2}?(?:[a-z]+[^s\W]s|people|feet|men)|[a-z]+)\b")
_ASKS_AMOUNT = re.compile(
    r"(?i)\bhow \w+|\b(?:percent|cost|price|length|height|distance|speed|mass|weight|age)"
)
_MOST_OTHER_WORDS = 8
_MOST_COPIED_WORDS = 2


@dataclass(frozen=True)
class Quantity:
    value: Decimal
    sign: str = ""
    unit: str = ""

    def __str__(self) -> str:
        return f"{self.sign}{self.value:f} {self.unit}".strip()


def as_quantity(gold: str) -> Quantity | None:
    """A text that is a number and perhaps its unit. A date or a name is none."""
    text = re.sub(r"^(?:about|around|approximately|roughly|some) ", "", unwrapped(gold))
    if (number := as_number(text)) is not None and "$" not in text:
        return Quantity(number)
    found = _QUANTITY.fullmatch(text)
    if not found or re.search(r"[A-Z][a-z]{2}|\b(?:BC|BCE|AD|CE|[AP]M|[ap]m)\b", found["unit"]):
        return None
    quantity, end = _quantity(found)
    return quantity if end == len(text) else None


def quantity_in(text: str, question: str, passage: str) -> Quantity | None:
    """The one number that a statement adds to the question's, if nothing around it doubts or changes it."""
    if (number := as_number(text)) is not None and "$" not in text:
        return Quantity(number)
    asked, found = words_of(question), [*_QUANTITY.finditer(text[: LONGEST_STATEMENT + 1])]
    new = [match for match in found if not set(keys(match["number"])) <= set(asked)]
    if len(new or found) != 1 or len(text) > LONGEST_STATEMENT:
        return None
    quantity, end = _quantity(match := (new or found)[0])
    before, after = words_of(text[: match.start()]), words_of(text[end:])
    if not new:  # An echo of the question holds it too.
        return quantity if is_only_filler(before + after) else None
    others = set(Counter(before + after) - Counter(asked)) - FILLER
    unit = set(words_of(quantity.unit if quantity else "")) - set(asked)
    is_plain = all(word.isalpha() and len(word) > 1 for word in others) and len(others) <= _MOST_OTHER_WORDS
    is_doubted = (others | unit) & (BOUNDS | HEDGES) - {"and"} or others & SCALES
    is_copied = len(others.intersection(words_of(passage))) > _MOST_COPIED_WORDS
    is_sure = is_plain and not is_doubted and not is_copied and is_unqualified(before, after, asked)
    return quantity if is_sure else None


def _quantity(found: re.Match[str]) -> tuple[Quantity | None, int]:
    """With where it ends. Its unit is the words after it, up to one that links it to others."""
    words = re.finditer(r"[^\s-]+", found["unit"])
    links = (word.start() for word in words if word[0] in FILLER - {"year"} or word[0] in ("when", "while"))
    unit = found["unit"][: next(links, None)].rstrip(" -")
    digits = found["number"]
    digits = digits.replace(",", ".") if re.fullmatch(r"[-−]?\d+,\d\d?", digits) else digits
    value = Decimal(spelt_number(digits)) if digits[0].isalpha() else as_number(digits)
    quantity = None if value is None else Quantity(value, (found["sign"] or "").strip(), unit.strip(" -"))
    return quantity, found.start("unit") + len(unit)


def same_quantity(gold: Quantity, given: Quantity, question: str, passage: str) -> bool | tuple[str, str]:
    """Or else the two texts, where it takes the grader to convert their units."""
    asked = set(words_of(question))
    ours, theirs = set(words_of(gold.unit)), set(words_of(given.unit))
    counted = _COUNTED.search(question)
    if gold.value == given.value and (gold.sign == given.sign or not (gold.sign and given.sign)):
        is_quoted = place_of(words_of(f"{gold.value} {given.unit}"), words_of(passage)) is not None
        is_free = not (ours or gold.sign or counted) and all(len(word) > 1 or word == "%" for word in theirs)
        adds_a_unit = (is_free or (is_quoted and not ours)) and not theirs & SCALES
        if ours == theirs or (ours | theirs) <= asked or adds_a_unit:
            return True
    if counted and "%" in theirs - ours:
        return False
    if not (ours or theirs or (gold.sign and given.sign)):
        return False
    if not theirs and not given.sign and not ours & SCALES and not _ASKS_AMOUNT.search(question):
        return False  # "12" is not "12 angry men".
    unit = counted[1] if counted and theirs and not (ours or gold.sign) else gold.unit
    return str(Quantity(gold.value, gold.sign, unit)), str(given)
