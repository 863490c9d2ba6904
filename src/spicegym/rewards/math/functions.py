"""The value of each named function."""

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import cmp_to_key

from spicegym.rewards.math import arithmetic
from spicegym.rewards.math.arithmetic import (
    ZERO,
    Imprecise,
    Number,
    TooLarge,
    Undefined,
    as_integer,
    cleaned,
    close,
    compare,
    inexact,
    is_real,
    mp,
)
from spicegym.rewards.math.verdict import Undecided
from spicegym.rewards.math.vocabulary import TRIGONOMETRIC
from spicegym.seeds import derive_seed

_MAX_FACTORIAL = 20_000
_SMOOTH = {*TRIGONOMETRIC, *(f"a{name}" for name in TRIGONOMETRIC), "ln", "erf", "erfc", "gamma", "arg"}
_QUOTIENTS = {"tan": ("sin", "cos"), "cot": ("cos", "sin"), "sec": (None, "cos"), "csc": (None, "sin")}


def call(name: str, values: Sequence[Number], real: bool) -> Number:
    match name, values:
        case "max" | "min", _:
            return (max if name == "max" else min)(values, key=cmp_to_key(compare))
        case "gcd" | "lcm", _:
            return Fraction((math.gcd if name == "gcd" else math.lcm)(*map(_whole, values)))
        case "abs", [x]:
            return abs(x)
        case "re" | "im" | "conj", [x]:
            part = x.real if name == "re" else x.imag if name == "im" else x.conjugate()
            return part or ZERO
        case "sign", [x]:
            return Fraction(compare(x, ZERO))
        case "floor", [x]:
            return Fraction(arithmetic.floor(x))
        case "ceil", [x]:
            return Fraction(-arithmetic.floor(-x))
        case "mod", [x, modulus]:
            quotient = Fraction(-arithmetic.floor(arithmetic.divide(x, modulus)))
            return arithmetic.add([x, arithmetic.multiply(quotient, modulus)])
        case "factorial", [x] if as_integer(x) is None:
            return _smooth("gamma", inexact(x) + 1, real)
        case "factorial" | "factorial2", [x]:
            return _factorial(_whole(x), step=1 if name == "factorial" else 2)
        case "binomial", [top, bottom]:
            return _binomial(top, _whole(bottom))
        case _, [x] if name in _SMOOTH:
            return _smooth(name, x, real)
    raise Undecided(f"{name} cannot take these arguments")


def unknown_function(name: str, values: Sequence[Number]) -> Number:
    """A stand-in that has no symmetry, and is the same for the same name."""
    weights = [Fraction(derive_seed(name, place) % 997 + 211, 613) for place in range(len(values) + 2)]
    finite = [Fraction(977 if x > 0 else -983, 7) if arithmetic.is_infinite(x) else x for x in values]
    mixed = arithmetic.add([weights[0], *map(arithmetic.multiply, weights[2:], finite)])
    spread = arithmetic.add([weights[1], arithmetic.multiply(mixed, mixed)])
    return arithmetic.add([weights[0], arithmetic.divide(arithmetic.multiply(spread, mixed), weights[1] + 7)])


def _whole(value: Number) -> int:
    whole = as_integer(value)
    if whole is None:
        raise Undefined
    return whole


def _factorial(n: int, step: int) -> Fraction:
    if n <= -step:
        raise Undefined
    if n > _MAX_FACTORIAL:
        raise TooLarge
    return Fraction(math.factorial(n) if step == 1 else math.prod(range(n, 0, -2)))


def _binomial(top: Number, bottom: int) -> Number:
    whole = as_integer(top)
    if bottom < 0:
        return ZERO
    if whole is not None and whole >= 0:
        if min(bottom, whole - bottom) * whole.bit_length() > arithmetic.MAX_EXACT_BITS:
            raise TooLarge
        return Fraction(math.comb(whole, bottom))
    if bottom > 200:
        raise TooLarge
    result = arithmetic.ONE
    for k in range(bottom):
        result = arithmetic.multiply(result, arithmetic.add([top, Fraction(-k)])) / (k + 1)
    return result


def _smooth(name: str, value: Number, real: bool) -> Number:
    if name in _QUOTIENTS:
        top, bottom = _QUOTIENTS[name]
        return arithmetic.divide(
            _smooth(top, value, real) if top else arithmetic.ONE, _smooth(bottom, value, real)
        )
    x = inexact(value)
    if mp.isinf(x):
        raise Undefined
    size = mp.mag(x) if x else 0
    if size > 20 and (name not in ("sin", "cos", "ln", "atan", "acot", "arg") or not is_real(x)):
        raise TooLarge
    if name == "gamma" and mp.prec > arithmetic.PRECISIONS[0]:
        raise TooLarge  # mpmath would take seconds to prepare its tables.
    saturates = (
        name in ("tanh", "coth", "erf", "erfc") and abs(x) ** (2 if "erf" in name else 1) > mp.prec / 6
    )
    if saturates or (name != "ln" and abs(size) > mp.prec // 5):
        raise Imprecise
    if name in ("ln", "acos", "acosh", "asin") and close(x, arithmetic.ONE):
        x = mp.one
    try:
        result = getattr(mp, name)(x)
    except (ValueError, ZeroDivisionError):
        raise Undefined from None
    if mp.isinf(result) or (real and is_real(x) and not is_real(result)):
        raise Undefined
    if name in ("sin", "cos", "sinh", "cosh") and mp.mag(result) < size - mp.prec * 3 // 4:
        return ZERO
    return cleaned(result)
