"""Units of measurement: which words are units, and how two of them convert."""

import re
from collections import Counter
from fractions import Fraction
from typing import NamedTuple

from spicegym.rewards.math.vocabulary import words


class Unit(NamedTuple):
    size: Fraction
    dimensions: frozenset[tuple[str, int]]


# Each row: its spellings, its size, and its dimensions in metres, grams, seconds, amperes and the like.
_TABLE = (
    ("m meter metre", "1", "m"),
    ("in inch inches", "0.0254", "m"),
    ("ft foot feet", "0.3048", "m"),
    ("yd yard", "0.9144", "m"),
    ("mi mile", "1609.344", "m"),
    ("L l liter litre", "0.001", "m3"),
    ("gal gallon", "0.003785411784", "m3"),
    ("g gram", "1", "g"),
    ("lb lbs pound", "453.59237", "g"),
    ("oz ounce", "28.349523125", "g"),
    ("s sec secs second", "1", "s"),
    ("min mins minute", "60", "s"),
    ("h hr hrs hour", "3600", "s"),
    ("day", "86400", "s"),
    ("week", "604800", "s"),
    ("month", "1", "month"),
    ("yr year", "12", "month"),
    ("mph", "0.44704", "m s-1"),
    ("kph", "5/18", "m s-1"),
    ("Hz hertz", "1", "s-1"),
    ("N newton", "1000", "g m s-2"),
    ("J joule", "1000", "g m2 s-2"),
    ("eV", "1.602176634e-16", "g m2 s-2"),
    ("W watt", "1000", "g m2 s-3"),
    ("Pa pascal", "1000", "g m-1 s-2"),
    ("atm", "101325000", "g m-1 s-2"),
    ("A amp ampere", "1", "A"),
    ("C coulomb", "1", "A s"),
    ("V volt", "1000", "g m2 s-3 A-1"),
    ("Ω ohm", "1000", "g m2 s-3 A-2"),
    ("F farad", "0.001", "g-1 m-2 s4 A2"),
    ("T tesla", "1000", "g s-2 A-1"),
    ("K kelvin", "1", "K"),
    ("mol mole", "1", "mol"),
    ("°C celsius", "1", "celsius"),
    ("°F fahrenheit", "1", "fahrenheit"),
    ("rad radian", "1", "rad"),
    ("¤ dollar USD euro", "1", "money"),
    ("cent", "0.01", "money"),
)
_PREFIXES = {"n nano": -9, "μ micro": -6, "m milli": -3, "c centi": -2, "k kilo": 3, "M mega": 6, "G giga": 9}
_PREFIXED = "m meter metre g gram s second L l liter litre Hz N J joule eV W watt Pa A C V volt Ω F T mol"
_POWER_WORDS = {"square": 2, "sq": 2, "cubic": 3}
_FACTOR = re.compile(r"(/|\bper\b)|(°? ?[A-Za-zμΩ¤]+)(?: ?\^ ?[{(]? ?(-?\d) ?[})]?)?")
UNAMBIGUOUS = frozenset(
    words("cm mm km kg ft mph kph lb lbs oz mL ml Hz kHz MHz eV MeV mol hr hrs kW kJ kPa sq AM PM")
)
"""Short units that nobody writes for a product of variables."""


def _build() -> dict[str, tuple[Fraction, dict[str, int]]]:
    units: dict[str, tuple[Fraction, dict[str, int]]] = {}
    for names, size, dimensions in _TABLE:
        powers = {base: int(power or 1) for base, power in re.findall(r"([A-Za-z]+)(-?\d)?", dimensions)}
        units |= dict.fromkeys(names.split(), (Fraction(size), powers))
    for prefixes, exponent in _PREFIXES.items():
        short, long = prefixes.split()
        for name in _PREFIXED.split():
            prefixed = (long if len(name) > 3 else short) + name
            units.setdefault(prefixed, (units[name][0] * Fraction(10) ** exponent, units[name][1]))
    return units


_UNITS = _build()


def _look_up(word: str) -> tuple[Fraction, dict[str, int]] | None:
    word = word.replace("§", "").replace(" ", "")
    return _UNITS.get(word) or (_UNITS.get(word.lower().removesuffix("s")) if len(word) > 3 else None)


def is_unit(word: str) -> bool:
    return _look_up(word) is not None


def read_unit(phrase: str) -> Unit | None:
    """The unit that a phrase such as `km/h` or `square feet` names, if every word of it is known."""
    size, dimensions = Fraction(1), Counter[str]()
    sign = multiplier = 1
    for divides, word, exponent in _FACTOR.findall(phrase.replace("§", "")):
        if divides:
            sign = -1
        elif word.strip() in _POWER_WORDS:
            multiplier = _POWER_WORDS[word.strip()]
        elif word.strip() == "per":
            sign = -1
        elif known := _look_up(word):
            power, multiplier = sign * multiplier * int(exponent or 1), 1
            size *= known[0] ** power
            dimensions.update({base: count * power for base, count in known[1].items()})
        else:
            return None
    return Unit(size, frozenset(item for item in dimensions.items() if item[1]))
