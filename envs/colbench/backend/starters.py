"""Level 1: one line of code, which needs one or two things that the request names but does not give."""

from collections.abc import Iterator, Mapping
from itertools import product
from random import Random

from spicegym.envs.colbench.backend.templates import (
    WORDS,
    Design,
    Inputs,
    Options,
    Secret,
    near_a_slot,
    numbers,
    texts,
)

_MONEY = "price bill cost total fare wage rent budget"
_MEASURES = "weight length width height volume area distance depth"
_READINGS = "score speed age level volume weight height count"
_GOODS = "eggs apples pens books cups nails seeds cards"
_NAMES = "name title word city code path note user"
_TEXTS = "text line note message story poem review letter"
_LISTS = "scores prices ages sizes times weights votes heights"
_FEES = "fee tax tip bonus surcharge postage deposit markup"
_RATES = "rate factor scale ratio multiplier"
_PACKS = "box bag crate tray pack basket"

_NUMBER = numbers(2, 99)
_FEW = numbers(2, 9)
_WORD = texts(WORDS)
_SIGN = texts("-+/|:;,.&#=~")


def _a(noun: str) -> str:
    return f"{'an' if noun[0] in 'aeio' else 'a'} {noun}"


def _number(rng: Random, slots: Mapping[str, str]) -> tuple[int]:
    return (near_a_slot(rng, slots, 1, 120),)


def _many(rng: Random, slots: Mapping[str, str]) -> tuple[int]:
    return (rng.randint(1, 2000),)


def _word(rng: Random, slots: Mapping[str, str]) -> tuple[str]:
    return (rng.choice(WORDS),)


def _word_or_none(rng: Random, slots: Mapping[str, str]) -> tuple[str]:
    return (rng.choice(["", "", *rng.sample(WORDS, 3)]),)


def _words(rng: Random, slots: Mapping[str, str]) -> tuple[list[str]]:
    return (rng.sample(WORDS, rng.randint(2, 5)),)


def _text(rng: Random, slots: Mapping[str, str]) -> tuple[str]:
    words = [slots["x"].strip('"')] * rng.randint(1, 6) + rng.sample(WORDS, 4)
    return (" ".join(rng.sample(words, len(words))),)


def _list(rng: Random, slots: Mapping[str, str]) -> tuple[list[int]]:
    return (rng.sample(range(1, 100), rng.randint(11, 14)),)


def value(term: str, cues: str, options: Options = _NUMBER, slot: str = "x") -> Secret:
    return Secret(f"What is the {term}?", f"The {term} is ${slot}.", f"{term} {cues}", {slot: options})


def _pairs(subjects: str, terms: str) -> Iterator[tuple[str, str]]:
    return product(subjects.split(), terms.split())


def _starters() -> Iterator[Design]:
    def design(request: str, name: str, result: str, inputs: Inputs, *secrets: Secret) -> Design:
        return Design(request, name, x, [f"return {result}"], secrets, inputs)

    for x, term in _pairs(_MONEY, _FEES):
        yield design(f"Add the {term} to {_a(x)}.", "add", f"{x} + $x", _number, value(term, "add"))
    for x, term in _pairs(_MONEY, "discount rebate refund coupon penalty credit"):
        secret = value(term, "subtract deduct")
        yield design(f"Subtract the {term} from {_a(x)}.", "cut", f"{x} - $x", _number, secret)
    for x, term in _pairs(_MEASURES, _RATES):
        yield design(
            f"Multiply {_a(x)} by the {term}.", "times", f"{x} * $x", _number, value(term, "multiply")
        )
    for x, term in _pairs(_GOODS, _PACKS):
        secret = value(f"{term} size", "divide fit hold")
        yield design(f"Divide {x} by the {term} size, rounding down.", "fill", f"{x} // $x", _many, secret)
    for x, term in _pairs(_READINGS, "limit maximum ceiling quota"):
        yield design(f"Cap {_a(x)} at the {term}.", "cap", f"min({x}, $x)", _number, value(term, "cap max"))
    for x, term in _pairs(_READINGS, "minimum floor baseline"):
        request = f"Raise {_a(x)} to the {term} if it is lower."
        yield design(request, "lift", f"max({x}, $x)", _number, value(term, "raise min"))
    for x, term in _pairs(_READINGS, "cutoff threshold target record"):
        request = f"Check if {_a(x)} is above the {term}."
        yield design(request, "check", f"{x} > $x", _number, value(term, "above"))
    for x, term in _pairs(_NAMES, "prefix greeting header label"):
        secret = value(term, "prepend front", _WORD)
        yield design(f"Put the {term} before {_a(x)}.", "start", f"$x + {x}", _word, secret)
    for x, term in _pairs(_NAMES, "suffix ending footer tag"):
        yield design(
            f"Put the {term} after {_a(x)}.", "finish", f"{x} + $x", _word, value(term, "append", _WORD)
        )
    for x, term in _pairs(_NAMES, "default fallback placeholder backup"):
        request = f"Return {_a(x)}, or the {term} if it is empty."
        yield design(request, "pick", f"{x} or $x", _word_or_none, value(term, "empty", _WORD))
    for x, term in _pairs("words names parts items tags cities", "separator delimiter symbol sign"):
        yield design(
            f"Join {x} with the {term}.", "join", f"$x.join({x})", _words, value(term, "join", _SIGN)
        )
    for x, term in _pairs(_TEXTS, "keyword password topic brand"):
        secret = value(term, "count search", _WORD)
        yield design(f"Count the {term} in {_a(x)}.", "count", f"{x}.count($x)", _text, secret)
    for (x, rate), fee in product(_pairs(_MONEY, "rate factor"), _FEES.split()):
        request = f"Multiply {_a(x)} by the {rate}, then add the {fee}."
        secrets = value(rate, "multiply", _FEW), value(fee, "add", slot="y")
        yield design(request, "charge", f"{x} * $x + $y", _number, *secrets)
    for (x, old), new in product(_pairs(_TEXTS, "keyword password brand"), ("alias", "nickname")):
        secrets = value(old, "old", _WORD), value(new, "new", _WORD, "y")
        yield design(
            f"Replace the {old} in {_a(x)} with the {new}.", "swap", f"{x}.replace($x, $y)", _text, *secrets
        )
    way = Secret("Which direction?", "Go $y.", "direction way down", {"y": {"up": "+", "down": "-"}})
    for x, term in _pairs(_READINGS, "step offset margin gap"):
        yield design(
            f"Move {_a(x)} up or down by the {term}.", "move", f"{x} $y $x", _number, way, value(term, "")
        )
    orders = {"ascending": "", "descending": ", reverse=True"}
    order = Secret("Which order?", "The order is $y.", "order ascending descending direction", {"y": orders})
    few = Secret("How many do I keep?", "Keep $x.", "many keep few", {"x": _FEW})
    for x in f"{_LISTS} grades costs speeds lengths points marks rents wages".split():
        yield design(f"Sort {x} and keep the first few.", "top", f"sorted({x}$y)[:$x]", _list, order, few)


STARTERS = list(_starters())
