"""Numbers that stay exact fractions while they can, and otherwise know when their precision runs out.

No tolerance is absolute, so tiny numbers that differ are different.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import cmp_to_key
from typing import Any

import mpmath

from spicegym.rewards.math.verdict import Undecided
from spicegym.rewards.math.vocabulary import TRIGONOMETRIC
from spicegym.seeds import derive_seed

Number = Any
"""A `Fraction`, or an mpmath real or complex number."""

PRECISIONS = (256, 2048)
"""In bits. A comparison that is `Imprecise` at the first is done again at the second."""
MAX_EXACT_BITS = 300_000
_MAX_MAGNITUDE = 2**48
ZERO, ONE = Fraction(0), Fraction(1)

mp = mpmath.MPContext()
mp.prec = PRECISIONS[0]


class Undefined(Exception):
    """There is no value here, as after a division by zero."""


class Imprecise(Exception):
    """Rounding could hide a difference."""


class TooLarge(Undecided):
    def __init__(self) -> None:
        super().__init__("a number is too large to compute")


def inexact(value: Number) -> Number:
    if type(value) is not Fraction:
        return value
    return mp.mpf(value.numerator) if value.denominator == 1 else mp.mpf(value.numerator) / value.denominator


def bits(value: Fraction) -> int:
    return max(value.numerator.bit_length(), value.denominator.bit_length())


def is_real(value: Number) -> bool:
    return not isinstance(value, mp.mpc)


def is_infinite(value: Number) -> bool:
    return type(value) is not Fraction and bool(mp.isinf(value))


def cleaned(value: Number) -> Number:
    """Without a real or imaginary part that is only rounding."""
    if mp.isnan(value):
        raise Undefined
    if not value:
        return ZERO
    if isinstance(value, mp.mpc):
        if mp.isinf(value):
            raise Undefined
        noise = mp.mag(value) - mp.prec * 3 // 4
        if mp.mag(value.imag) < noise:
            return value.real
        if mp.mag(value.real) < noise:
            return mp.mpc(0, value.imag)
    return value


def add(terms: Sequence[Number], strict: bool = True) -> Number:
    first, *others = [term for term in terms if type(term) is Fraction] or [ZERO]
    exact = sum(others, first)
    rounded = [term for term in terms if type(term) is not Fraction]
    if not rounded:
        return _bounded(exact)
    if exact:
        rounded.append(inexact(exact))
    total = mp.fsum(rounded)
    if mp.isinf(total) or mp.isnan(total):
        return cleaned(total)
    sizes = [mp.mag(term) for term in rounded]
    largest = max(sizes)
    lost = largest - mp.mag(total)
    if strict and (largest - min(sizes) > mp.prec // 2 or mp.prec // 5 < lost <= mp.prec * 3 // 4):
        raise Imprecise
    return ZERO if lost > mp.prec * 3 // 4 else cleaned(total)


def multiply(left: Number, right: Number) -> Number:
    if type(left) is Fraction and type(right) is Fraction:
        return _bounded(left * right)
    return cleaned(inexact(left) * inexact(right))


def divide(top: Number, bottom: Number) -> Number:
    if not bottom:
        raise Undefined
    if type(top) is Fraction and type(bottom) is Fraction:
        return _bounded(top / bottom)
    return cleaned(inexact(top) / inexact(bottom))


def power(base: Number, exponent: Number, real: bool) -> Number:
    """With `real`, an even root of a negative number is undefined. An odd one is always the real root."""
    if is_infinite(exponent) or not (base or (is_real(exponent) and exponent >= 0)):
        raise Undefined
    if not base:
        return ZERO if exponent else ONE
    if type(exponent) is Fraction and exponent.denominator == 1 and type(base) is Fraction:
        if abs(base) == 1:
            return base ** (exponent.numerator % 2)
        if bits(base) * abs(exponent.numerator) <= MAX_EXACT_BITS:
            return base**exponent.numerator
    sign = 1
    if is_real(base) and base < 0 and is_real(exponent):
        if type(exponent) is Fraction and exponent.denominator % 2:
            base, sign = -base, -1 if exponent.numerator % 2 else 1
        elif real:
            raise Undefined
    base, exponent = inexact(base), inexact(exponent)
    if not mp.isinf(base) and abs(exponent) * (abs(mp.mag(base)) + 1) > _MAX_MAGNITUDE:
        raise TooLarge
    return cleaned(sign * mp.power(base, exponent))


def compare(left: Number, right: Number) -> int:
    """-1, 0 or 1, for real numbers."""
    if not (is_real(left) and is_real(right)):
        raise Undefined
    if close(left, right):
        return 0
    if type(left) is not type(right):
        left, right = inexact(left), inexact(right)
    return -1 if left < right else 1


def close(left: Number, right: Number) -> bool:
    if type(left) is Fraction and type(right) is Fraction:
        return left == right
    left, right = inexact(left), inexact(right)
    if mp.isinf(left) or mp.isinf(right) or not left or not right:
        return bool(left == right)
    return bool(mp.mag(left - right) < mp.mag(left) - mp.prec * 3 // 4)


def floor(value: Number) -> int:
    if type(value) is Fraction:
        return math.floor(value)
    if not is_real(value) or mp.isinf(value):
        raise Undefined
    if mp.mag(value) > mp.prec // 2:
        raise Imprecise
    nearest = mp.nint(value)
    return int(nearest if close(value, nearest) else mp.floor(value))


def as_integer(value: Number) -> int | None:
    if not is_real(value) or is_infinite(value):
        return None
    whole = floor(value)
    return whole if close(value, Fraction(whole)) else None


def _bounded(value: Fraction) -> Fraction:
    if bits(value) > MAX_EXACT_BITS:
        raise TooLarge
    return value


# The value of each named function.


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
            return Fraction(floor(x))
        case "ceil", [x]:
            return Fraction(-floor(-x))
        case "mod", [x, modulus]:
            quotient = Fraction(-floor(divide(x, modulus)))
            return add([x, multiply(quotient, modulus)])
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
    finite = [Fraction(977 if x > 0 else -983, 7) if is_infinite(x) else x for x in values]
    mixed = add([weights[0], *map(multiply, weights[2:], finite)])
    spread = add([weights[1], multiply(mixed, mixed)])
    return add([weights[0], divide(multiply(spread, mixed), weights[1] + 7)])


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
        if min(bottom, whole - bottom) * whole.bit_length() > MAX_EXACT_BITS:
            raise TooLarge
        return Fraction(math.comb(whole, bottom))
    if bottom > 200:
        raise TooLarge
    result = ONE
    for k in range(bottom):
        result = multiply(result, add([top, Fraction(-k)])) / (k + 1)
    return result


def _smooth(name: str, value: Number, real: bool) -> Number:
    if name in _QUOTIENTS:
        top, bottom = _QUOTIENTS[name]
        return divide(_smooth(top, value, real) if top else ONE, _smooth(bottom, value, real))
    x = inexact(value)
    if mp.isinf(x):
        raise Undefined
    size = mp.mag(x) if x else 0
    if size > 20 and (name not in ("sin", "cos", "ln", "atan", "acot", "arg") or not is_real(x)):
        raise TooLarge
    if name == "gamma" and mp.prec > PRECISIONS[0]:
        raise TooLarge  # mpmath would take seconds to prepare its tables.
    saturates = (
        name in ("tanh", "coth", "erf", "erfc") and abs(x) ** (2 if "erf" in name else 1) > mp.prec / 6
    )
    if saturates or (name != "ln" and abs(size) > mp.prec // 5):
        raise Imprecise
    if name in ("ln", "acos", "acosh", "asin") and close(x, ONE):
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
