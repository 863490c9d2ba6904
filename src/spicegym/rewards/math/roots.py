"""Where an expression is zero, along one variable, with the others held still."""

from collections.abc import Iterator
from fractions import Fraction
from itertools import pairwise

from spicegym.rewards.math import arithmetic
from spicegym.rewards.math.arithmetic import Imprecise, Number, TooLarge, Undefined, inexact, mp
from spicegym.rewards.math.evaluate import Evaluator, Point
from spicegym.rewards.math.symbolic import is_rational_in, rational_roots
from spicegym.rewards.math.tree import Node, node, symbols, walk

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
                found += rational_roots(variant, variable, Evaluator(point))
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
