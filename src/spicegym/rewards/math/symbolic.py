"""Algebra, for what numbers alone cannot settle: whether two trees cancel, and where one is zero.

SymPy is handed objects that are built from the tree, and never any text.
"""

from collections.abc import Callable, Iterator
from fractions import Fraction
from itertools import pairwise
from typing import Any

import sympy

from spicegym.rewards.math import arithmetic
from spicegym.rewards.math.arithmetic import Imprecise, Number, TooLarge, Undefined, cleaned, inexact, mp
from spicegym.rewards.math.evaluate import Evaluator, Point
from spicegym.rewards.math.tree import Node, node, symbols, walk
from spicegym.rewards.math.verdict import Undecided
from spicegym.rewards.math.vocabulary import TRIGONOMETRIC

Expression = Any
_RATIONAL = ("add", "mul", "neg", "div", "symbol", "number", "unit")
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
        if part.op in _RATIONAL or variable not in symbols(part):
            continue
        exponent = part.args[1].args[0] if part.op == "pow" and part.args[1].op == "neg" else part.args[-1]
        whole = exponent.op == "number" and exponent.number.denominator == 1
        if part.op != "pow" or not whole or exponent.number > _MAX_DEGREE:
            return False
    return True


def _rational_roots(tree: Node, variable: str, at: Evaluator) -> list[Number]:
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
    found: list[Number] = []
    for factor, _ in numerator.factor_list()[1] if numerator.degree() > 0 else []:
        coefficients = [_value(coefficient, irrational) for coefficient in factor.all_coeffs()]
        found += _polynomial_roots(coefficients)
    return found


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


# Where an expression is zero, along one variable, with the others held still.


_GRID = [Fraction(k, 5) for k in range(1, 36, 2)] + [Fraction(10**k, 1000) for k in (0, 2, 4, 5, 6, 9)]
_GRID = sorted([*_GRID, *(-x for x in _GRID), Fraction(0)])
_MAX_BARS = 4


def roots(tree: Node, variable: str, point: Point) -> list[Number]:
    """Complete for ratios of polynomials, with or without bars. Otherwise what a scan of the line finds.

    It may hold points that are not zeros, so a caller tests them.
    """
    found: list[Number] = []
    for variant in _without_bars(tree, variable, _MAX_BARS):
        try:
            if is_linear_in(variant, variable):
                found += _linear_root(variant, variable, point)
            elif is_rational_in(variant, variable):
                found += _rational_roots(variant, variable, Evaluator(point))
            else:
                found += _scan(variant, variable, point)
        except Undefined:
            continue
    return found


def is_linear_in(tree: Node, variable: str) -> bool:
    return _degree(tree, variable) <= 1


def _degree(tree: Node, variable: str) -> int:
    """0, 1, or more for anything that is not linear."""
    if tree.op == "symbol":
        return int(tree.text == variable)
    degrees = [_degree(part, variable) for part in tree.args]
    if tree.op in ("add", "neg", "unit", "percent", "degree"):
        return max(degrees)
    if tree.op == "mul" or (tree.op == "div" and not degrees[1]):
        return sum(degrees)
    return 2 * any(degrees)


def _linear_root(tree: Node, variable: str, point: Point) -> list[Number]:
    at_zero, at_one = (Evaluator({**point, variable: Fraction(x)}).number(tree) for x in (0, 1))
    if arithmetic.is_infinite(at_zero):
        return []
    slope = arithmetic.add([at_one, -at_zero])
    return [arithmetic.divide(-at_zero, slope)] if slope else []


def _without_bars(tree: Node, variable: str, allowance: int) -> Iterator[Node]:
    """The tree with each absolute value replaced by its contents, and by their negative."""
    bars = next((part for part in walk(tree) if part.text == "abs" and variable in symbols(part)), None)
    if bars is None or not allowance or any(part.text == "i" for part in walk(bars)):
        yield tree
        return
    for contents in (bars.args[0], node("neg", bars.args[0])):
        yield from _without_bars(_replaced(tree, bars, contents), variable, allowance - 1)


def _replaced(tree: Node, old: Node, new: Node) -> Node:
    return new if tree == old else tree._replace(args=tuple(_replaced(part, old, new) for part in tree.args))


def _scan(tree: Node, variable: str, point: Point) -> list[Number]:
    def height(x: Number) -> Number:
        value = Evaluator({**point, variable: x}, strict=False).number(tree)
        if not arithmetic.is_real(value) or arithmetic.is_infinite(value):
            raise Undefined
        return inexact(value)

    heights = []
    for x in _GRID:
        try:
            heights.append((x, height(x)))
        except (Undefined, Imprecise, TooLarge):
            continue
    found = [x for x, y in heights if not y]
    for (left, below), (right, above) in pairwise(heights):
        if below * above >= 0:
            continue
        try:
            for _ in range(12):  # A narrow bracket makes the fast method safe.
                middle = (left + right) / 2
                left, right = (middle, right) if height(middle) * below > 0 else (left, middle)
            bracket = inexact(left), inexact(right)
            tolerance = mp.mpf(2) ** (10 - mp.prec)
            root = mp.findroot(height, bracket, solver="anderson", tol=tolerance, maxsteps=30, verify=False)
        except (Undefined, Imprecise, TooLarge, ZeroDivisionError):
            continue
        if not abs(root) <= inexact(_GRID[-1]):  # The method diverged.
            continue
        simple = Fraction(float(root)).limit_denominator(10_000)
        found.append(simple if arithmetic.close(simple, root) else arithmetic.cleaned(root))
    return found
