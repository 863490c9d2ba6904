"""The designs of the unseen split: other functions, whose secrets go by other names."""

from collections.abc import Iterator, Mapping
from random import Random
from typing import Any

from spicegym.envs.colbench.backend.pipelines import Pipeline, Step, special, step
from spicegym.envs.colbench.backend.starters import value
from spicegym.envs.colbench.backend.templates import (
    WORDS,
    Design,
    Inputs,
    Options,
    near_a_slot,
    numbers,
    texts,
)

_SUBJECTS = {"number": "amount reading tally", "word": "slug handle nick", "list": "laps bids rolls"}


def _drawn(kind: str) -> Inputs:
    def inputs(rng: Random, slots: Mapping[str, str]) -> tuple[Any, ...]:
        if kind == "list":
            return ([near_a_slot(rng, slots, 1, 99) for _ in range(rng.randint(11, 14))],)
        return (rng.randint(1, 2000) if kind == "number" else rng.choice(WORDS),)

    return inputs


_ANY, _FEW, _WORD, _SIGN = numbers(2, 99), numbers(2, 9), texts(WORDS), texts("*.#=~_")
# A name, what it takes, the request, the result, and each secret's term and values.
_ONE_LINERS = (
    ("wrap", "number", "Give the remainder of the {} modulo the period.", "{} % $x", {"period": _ANY}),
    ("spare", "number", "Give what is left of the grant once the {} is spent.", "$x - {}", {"grant": _ANY}),
    ("apart", "number", "Say how far the {} is from the goal, with no sign.", "abs({} - $x)", {"goal": _ANY}),
    ("power", "number", "Give the {} to the power of the exponent.", "{} ** $x", {"exponent": _FEW}),
    ("boost", "number", "Scale the sum of the {} and the bias by the gain.", "({} + $x) * $y",
     {"bias": _ANY, "gain": _FEW}),
    ("frame", "word", "Surround the {} with the marker on both sides.", "$x + {} + $x", {"marker": _WORD}),
    ("pad", "word", "Pad the {} on its left with the filler, until it fills the span.", "{}.rjust($x, $y)",
     {"span": numbers(6, 20), "filler": _SIGN}),
    ("nth", "list", "Look up the entry of {} at the index, counting from 0.", "{}[$x]", {"index": _FEW}),
    ("under", "list", "List those {} that are strictly under the bound.", "[v for v in {} if v < $x]",
     {"bound": numbers(20, 90)}),
    ("thin", "list", "Slice {} with the stride, from the first entry on.", "{}[::$x]", {"stride": _FEW}),
)  # fmt: skip


def _starters() -> Iterator[Design]:
    for name, kind, request, result, terms in _ONE_LINERS:
        secrets = [value(term, "", terms[term], slot) for term, slot in zip(terms, "xy", strict=False)]
        for x in _SUBJECTS[kind].split():
            yield Design(request.format(x), name, x, [f"return {result.format(x)}"], secrets, _drawn(kind))


STARTERS = list(_starters())


def _rule(hint: str, term: str, code: str, answer: str, **slots: Options) -> Step:
    return step(hint, code, f"How does the {term} work?", answer, term, **slots)


def _shift(rng: Random, slots: Mapping[str, str]) -> tuple[Any, ...]:
    hours = 0 if rng.random() < 0.08 else near_a_slot(rng, slots, 1, 60)
    return hours, rng.randint(8, 30), rng.random() < 0.5


def _stock(rng: Random, slots: Mapping[str, str]) -> tuple[Any, ...]:
    names = [*(code.strip('"') for slot, code in slots.items() if slot == "recalled"), *rng.sample(WORDS, 7)]
    return ({} if rng.random() < 0.08 else {name: near_a_slot(rng, slots, 1, 99) for name in names},)


_PAY = Pipeline(
    "Settle a {} payslip, from a gross of hours times wage.", "weekly", "{}_pay", "hours, wage, nights",
    "pay = hours * wage",
    [
        _rule("reward overtime", "overtime", "pay += max(hours - $usual, 0) * $extra",
              "Each hour past $usual earns $extra more.", usual=numbers(20, 45), extra=numbers(2, 15)),
        _rule("grant the night premium", "night premium", "pay += $premium if nights else 0",
              "If nights is true, add $premium.", premium=numbers(10, 90)),
        _rule("withhold the pension", "pension", "pay -= pay * $share / 100",
              "The pension takes $share percent of the pay so far.", share=numbers(2, 20)),
        _rule("repay meals", "meal money", "pay += hours // $span * $meal",
              "Add $meal for every full $span hours.", span=numbers(4, 9), meal=numbers(3, 19)),
        _rule("respect the ceiling", "ceiling", "pay = min(pay, $most)",
              "Pay above $most comes down to $most.", most=numbers(500, 900, 10)),
    ],
    _rule("deduct union dues", "union dues deduction", "return pay - $dues",
          "Deduct $dues, and leave the result unrounded.", dues=numbers(2, 40)),
    special("hours == 0", "With zero hours, the result is simply $special.", "zero", numbers(-9, 0)),
    _shift,
)  # fmt: skip
_STOCK = Pipeline(
    "Update a {} stocktake, a dictionary from names to counts.", "warehouse", "{}_stock", "counts",
    "stock = dict(counts)",
    [
        _rule("delete the recalled product", "recall", "stock.pop($recalled, None)",
              "The recalled product is $recalled.", recalled=_WORD),
        _rule("write off breakage", "breakage", "stock = {k: max(n - $broken, 0) for k, n in stock.items()}",
              "Each count falls by $broken, but not below zero.", broken=numbers(2, 12)),
        _rule("refill scarce products", "scarce refill",
              "stock = {k: n + $refill if n < $scarce else n for k, n in stock.items()}",
              "A count under $scarce grows by $refill.", scarce=numbers(15, 50), refill=numbers(5, 40)),
        _rule("discard any glut", "glut", "stock = {k: n for k, n in stock.items() if n <= $glut}",
              "Delete a product whose count is over $glut.", glut=numbers(55, 85)),
        _rule("convert to whole cartons", "carton", "stock = {k: n // $carton for k, n in stock.items()}",
              "Divide each count by $carton, rounding down.", carton=_FEW),
    ],
    _rule("stamp each name", "stamp", "return {$stamp + k: n for k, n in stock.items()}",
          "Put $stamp directly in front of each name.", stamp=_WORD),
    special("not counts", "With an empty input, the result is simply $special.", "empty", numbers(-9, 0)),
    _stock,
)  # fmt: skip
PIPELINES = (_PAY, _STOCK)
