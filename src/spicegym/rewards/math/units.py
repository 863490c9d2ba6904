"""Units of measurement: which words are read as units. Pint knows how they convert."""

import functools
import re
from collections import Counter
from fractions import Fraction
from typing import Any, NamedTuple

from spicegym.text import word_set


class Unit(NamedTuple):
    size: Fraction
    dimensions: frozenset[tuple[str, int]]


CURRENCIES = {
    "¤": ("dollar", "USD"),
    "€": ("euro", "EUR"),
    "£": ("sterling", "GBP", "pound"),
    "¥": ("yen", "JPY"),
    "₹": ("rupee", "INR"),
}
UNAMBIGUOUS = word_set(
    "cm mm km kg ft mph kph lb lbs oz mL ml Hz kHz MHz eV MeV mol hr hrs kW kJ kPa sq AM PM"
) | {names[1] for names in CURRENCIES.values()}
"""Short units that nobody writes for a product of variables."""
# Pint has a meaning for nearly any two letters: to it, `5 at` is a pressure and `2 ab` an area.
_SHORT = re.compile(
    "[nμmckMG]?(?:[mgsLlNJWACVΩFT]|Hz|eV|Pa|mol|Wh|cal)|[kMGT]B|[hK]|in|ft|yd|mi|gal|lbs?|oz|sec|min|hrs?|day"
    "|yr|[mk]ph|atm|bar|psi|amp|ohm|rad|ton|°[CF]|yen|USD|EUR|GBP|JPY|INR"
)
_COUNTED = word_set("point bag count turn line stone hand link unit case cycle particle pixel grade chain")
"""To pint these are measures, but in a problem they are things."""
_POWER_WORDS = {"square": 2, "sq": 2, "cubic": 3}
_FACTOR = re.compile(r"(/|\bper\b)|(°? ?[A-Za-zμΩ]+)(?: ?\^ ?[{(]? ?(-?\d) ?[})]?)?")


@functools.cache
def registry() -> Any:
    import pint

    units: Any = pint.UnitRegistry(non_int_type=Fraction)
    for name, code, *_ in CURRENCIES.values():  # No rate holds between them, so each is a dimension.
        units.define(f"{name} = [{name}] = {code}")
    units.define("cent = dollar / 100")
    units.define("penny = sterling / 100 = _ = pence")
    return units


@functools.lru_cache(maxsize=4096)
def _look_up(word: str) -> tuple[Fraction, dict[str, int]] | None:
    word = word.replace("§", "").replace(" ", "")
    if (len(word) <= 3 and not _SHORT.fullmatch(word)) or word.lower().removesuffix("s") in _COUNTED:
        return None
    units = registry()
    if not (readings := units.parse_unit_name(word) or units.parse_unit_name(word.lower())):
        return None
    prefix, name, _ = min(readings, key=lambda reading: len(reading[0]))  # "amps" are not atto-mps.
    if name.startswith("degree_"):  # A scale with an offset has no factor to any other.
        return Fraction(1), {name: 1}
    size, base = units.get_root_units(prefix + name)
    powers = {unit: int(power) for unit, power in units.Quantity(1, base).unit_items()}
    return (Fraction(size), powers) if powers and not name.endswith("constant") else None


def is_unit(word: str) -> bool:
    return _look_up(word) is not None


def read_unit(phrase: str, beside: str = "") -> Unit | None:
    """What a phrase such as `km/h` names, if every word is known. The unit `beside` it settles "pounds"."""
    if re.search("sterling|GBP|penn|pence", beside):
        phrase = re.sub(r"pounds?(?: sterling)?", "sterling", phrase)
    if "euro" in beside.lower():
        phrase = re.sub(r"\bcents?\b", "centieuro", phrase)
    size, dimensions = Fraction(1), Counter[str]()
    sign = multiplier = 1
    for divides, word, exponent in _FACTOR.findall(phrase.replace("§", "")):
        if divides or word.strip() == "per":
            sign = -1
        elif word.strip() in _POWER_WORDS:
            multiplier = _POWER_WORDS[word.strip()]
        elif known := _look_up(word):
            power, multiplier = sign * multiplier * int(exponent or 1), 1
            size *= known[0] ** power
            dimensions.update({base: count * power for base, count in known[1].items()})
        else:
            return None
    return Unit(size, frozenset(item for item in dimensions.items() if item[1]))
