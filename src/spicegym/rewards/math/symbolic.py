"""Trees as SymPy objects, for what numbers alone cannot settle. No text is ever handed to SymPy."""

from collections.abc import Callable
from fractions import Fraction
from typing import Any

import sympy

from spicegym.rewards.math.arithmetic import Number, TooLarge, Undefined, cleaned, inexact, mp
from spicegym.rewards.math.evaluate import Evaluator
from spicegym.rewards.math.tree import Node, symbols, walk
from spicegym.rewards.math.verdict import Undecided
from spicegym.rewards.math.vocabulary import TRIGONOMETRIC

Expression = Any
_MAX_DEGREE = 24
_MAX_EXPONENT = 1000
_CONSTANTS = {"e": sympy.E, "π": sympy.pi, "i": sympy.I, "∞": sympy.oo}
_OPERATORS: dict[str, Callable[..., Expression]] = {
    "add": sympy.Add,
    "mul": sympy.Mul,
    "neg": lambda x: -x,
    "div": lambda top, bottom: top / bottom,
    "unit": lambda x: x,
    "percent": lambda x: x / 100,
    "degree": lambda x: x * sympy.pi / 180,
}
_FUNCTIONS = {name: getattr(sympy, name) for base in TRIGONOMETRIC for name in (base, f"a{base}")}
_FUNCTIONS |= {"ln": sympy.log, "abs": sympy.Abs, "erf": sympy.erf, "erfc": sympy.erfc}


def to_sympy(tree: Node, leaf: Callable[[Node], Expression | None] = lambda _: None) -> Expression:
    """`leaf` may give a value for any part, which is then not looked into."""
    if (given := leaf(tree)) is not None:
        return given
    if tree.op in ("number", "based"):
        return _rational(tree.number)
    if tree.op == "symbol":
        return _CONSTANTS.get(tree.text) or sympy.Symbol(tree.text, real=True)
    parts = [to_sympy(part, leaf) for part in tree.args]
    if tree.op == "pow":
        if parts[1].is_number and (not parts[1].is_finite or abs(parts[1]) > _MAX_EXPONENT):
            raise TooLarge
        return sympy.Pow(*parts)
    if tree.op == "call" and tree.text in _FUNCTIONS and len(parts) == 1:
        return _FUNCTIONS[tree.text](*parts)
    if tree.op in _OPERATORS:
        return _OPERATORS[tree.op](*parts)
    raise Undecided("it is beyond the rules of algebra here")


def cancels(left: Node, right: Node) -> bool:
    """Whether algebra shows the two to be equal, where evaluation ran out of precision."""
    gap = to_sympy(left) - to_sympy(right)
    return bool(gap == 0 or sympy.powsimp(sympy.together(gap)) == 0)


def is_rational_in(tree: Node, variable: str) -> bool:
    for part in walk(tree):
        if part.op in ("add", "mul", "neg", "div", "symbol", "number", "unit") or variable not in symbols(
            part
        ):
            continue
        exponent = part.args[1].args[0] if part.op == "pow" and part.args[1].op == "neg" else part.args[-1]
        whole = exponent.op == "number" and exponent.number.denominator == 1
        if part.op != "pow" or not whole or exponent.number > _MAX_DEGREE:
            return False
    return True


def rational_roots(tree: Node, variable: str, at: Evaluator) -> list[Number]:
    """Every zero, complex ones too, of a ratio of polynomials in `variable`."""
    unknown = sympy.Dummy()
    irrational: dict[Expression, Number] = {}

    def leaf(part: Node) -> Expression | None:
        if variable in symbols(part):
            return unknown if part.op == "symbol" else None
        value = at.number(part)
        if type(value) is Fraction:
            return _rational(value)
        name = next((name for name, known in irrational.items() if known == value), None) or sympy.Dummy()
        irrational[name] = value
        return name

    expression = to_sympy(tree, leaf)
    if expression.has(sympy.zoo, sympy.nan):
        raise Undefined
    numerator = sympy.Poly(expression.as_numer_denom()[0], unknown)
    if numerator.degree() > _MAX_DEGREE:
        raise Undecided("a polynomial has too high a degree")
    roots: list[Number] = []
    for factor, _ in numerator.factor_list()[1] if numerator.degree() > 0 else []:
        coefficients = [_value(coefficient, irrational) for coefficient in factor.all_coeffs()]
        roots += _polynomial_roots(coefficients)
    return roots


def _rational(value: Fraction) -> Expression:
    return sympy.Rational(value.numerator, value.denominator)


def _value(expression: Expression, irrational: dict[Expression, Number]) -> Number:
    if expression.is_Rational:
        return Fraction(int(expression.p), int(expression.q))
    if expression in irrational:
        return irrational[expression]
    parts = [inexact(_value(part, irrational)) for part in expression.args]
    if expression.is_Pow:
        return parts[0] ** parts[1]
    return mp.fsum(parts) if expression.is_Add else mp.fprod(parts)


def _polynomial_roots(coefficients: list[Number]) -> list[Number]:
    if not coefficients[0]:
        return _polynomial_roots(coefficients[1:]) if len(coefficients) > 2 else []
    if len(coefficients) == 2 and all(type(coefficient) is Fraction for coefficient in coefficients):
        return [-coefficients[1] / coefficients[0]]
    numbers = [inexact(coefficient) for coefficient in coefficients]
    if len(numbers) == 3:
        a, b, c = numbers
        gap = b * b - 4 * a * c
        root = 0 if mp.mag(gap) < mp.mag(b * b) - mp.prec * 3 // 4 else mp.sqrt(gap)
        return [cleaned((-b + sign * root) / (2 * a)) for sign in (1, -1)]
    try:
        return [cleaned(root) for root in mp.polyroots(numbers, maxsteps=200, extraprec=mp.prec)]
    except mp.NoConvergence:
        raise Undecided("the roots of a polynomial were not found") from None
