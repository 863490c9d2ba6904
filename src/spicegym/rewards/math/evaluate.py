"""The value of a tree, or the truth of a condition, at one point."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import reduce

from spicegym.rewards.math import arithmetic, matrices
from spicegym.rewards.math.arithmetic import ONE, Imprecise, Number, TooLarge, Undefined, close, mp
from spicegym.rewards.math.functions import call, unknown_function
from spicegym.rewards.math.matrices import Matrix
from spicegym.rewards.math.tree import Node
from spicegym.rewards.math.verdict import Undecided

Point = Mapping[str, Number]
Value = Number
"""A number or a `Matrix`."""
_MAX_TERMS = 500


class Conflict(Undefined):
    """Two branches of a piecewise function claim one point, with different values."""


@dataclass(frozen=True, slots=True)
class Evaluator:
    point: Point
    real: bool = True
    """Whether a root or logarithm of a negative number is undefined, rather than complex."""
    strict: bool = True
    """Whether to raise `Imprecise`. A search for a root does not."""

    def value(self, tree: Node) -> Value:
        op, args = tree.op, tree.args
        if op == "number" or op == "based":
            return tree.number
        if op == "symbol":
            return self.point[tree.text] if tree.text in self.point else _constant(tree.text)
        if op == "cases":
            return self._branch(tree)
        if op == "series":
            return self._series(tree)
        if op == "matrix":
            return Matrix([[self.number(entry) for entry in row.args] for row in args])
        if op == "bracket":
            return Matrix([[self.number(entry)] for entry in args])
        values = [self.value(argument) for argument in args]
        if Matrix in map(type, values):
            return _with_matrices(tree, values)
        match op:
            case "add":
                return arithmetic.add(values, self.strict)
            case "mul":
                return reduce(arithmetic.multiply, values)
            case "neg":
                return -values[0]
            case "div":
                return arithmetic.divide(*values)
            case "pow":
                self._check_size(values)
                return arithmetic.power(values[0], values[1], self.real)
            case "call":
                self._check_size(values if tree.text == "ln" else [])
                return call(tree.text, values, self.real)
            case "apply":
                return unknown_function(tree.text, values)
            case "percent":
                return values[0] / 100
            case "degree":
                return arithmetic.multiply(values[0] / 180, +mp.pi)
            case "unit":
                return values[0]
        raise Undecided("a part of it has no value")

    def number(self, tree: Node) -> Number:
        value = self.value(tree)
        if isinstance(value, Matrix):
            raise Undecided("a matrix stands where a number should")
        return value

    def holds(self, tree: Node) -> bool:
        """A condition on something undefined is false."""
        match tree.op:
            case "and":
                return all(self.holds(part) for part in tree.args)
            case "or":
                return any(self.holds(part) for part in tree.args)
            case "not":
                return not self.holds(tree.args[0])
        try:
            values = [self.number(side) for side in tree.args]
            match tree.op, tree.text:
                case "integer", _:
                    return arithmetic.as_integer(values[0]) is not None
                case "real", _:
                    return arithmetic.is_real(values[0])
                case "relation", "=" | "≠":
                    return close(*values) == (tree.text == "=")
                case "relation", "<" | "≤":
                    return arithmetic.compare(*values) < (tree.text == "≤")
        except Undefined:
            return False
        raise Undecided("a condition cannot be tested")

    def _check_size(self, values: list[Number]) -> None:
        """The root of 10^100 + 1 rounds to 10^50, and e to a tiny power rounds to 1."""
        if not self.strict or not values:
            return
        base, exponent = values[0], values[-1]
        if len(values) == 2 and type(exponent) is Fraction and exponent.denominator == 1:
            return
        if type(base) is Fraction and arithmetic.bits(base) > mp.prec * 5 // 8:
            raise Imprecise
        if len(values) == 2 and exponent and mp.mag(arithmetic.inexact(exponent)) < -mp.prec // 2:
            raise Imprecise

    def _branch(self, tree: Node) -> Value:
        taken = [row for row in tree.args if row.args[1].op != "otherwise" and self.holds(row.args[1])]
        taken = taken or [row for row in tree.args if row.args[1].op == "otherwise"]
        if not taken:
            raise Undefined
        first, *others = (self.value(row.args[0]) for row in taken)
        if not all(same_value(first, other) for other in others):
            raise Conflict
        return first

    def _series(self, tree: Node) -> Number:
        index, first, last, term = tree.args
        start, stop = (arithmetic.as_integer(self.number(end)) for end in (first, last))
        if start is None or stop is None:
            raise Undecided("a series has no whole ends")
        if stop - start > _MAX_TERMS:
            raise TooLarge
        points = ({**self.point, index.text: Fraction(k)} for k in range(start, stop + 1))
        terms = [replace(self, point=point).number(term) for point in points]
        return (
            arithmetic.add(terms, self.strict)
            if tree.text == "sum"
            else reduce(arithmetic.multiply, terms, ONE)
        )


def same_value(left: Value, right: Value) -> bool:
    if isinstance(left, Matrix) and isinstance(right, Matrix):
        return left.shape == right.shape and all(map(close, left.entries, right.entries))
    return not isinstance(left, Matrix) and not isinstance(right, Matrix) and close(left, right)


def _constant(name: str) -> Number:
    if name not in ("e", "π", "i", "∞"):
        raise Undecided("a variable has no value")
    return +{"e": mp.e, "π": mp.pi, "i": mp.j, "∞": mp.inf}[name]


def _with_matrices(tree: Node, values: list[Value]) -> Value:
    match tree.op, tree.text, values:
        case "add", _, _:
            return matrices.total(values)
        case "mul", _, _:
            return reduce(_times, values)
        case "neg", _, [matrix]:
            return matrices.product(-ONE, matrix)
        case "div", _, [Matrix() as matrix, bottom] if not isinstance(bottom, Matrix):
            return matrices.product(arithmetic.divide(ONE, bottom), matrix)
        case "pow", _, [Matrix() as matrix, exponent]:
            return matrices.power(matrix, exponent)
        case "call", "det", [matrix]:
            return matrices.determinant(matrix)
        case "call", "transpose", [matrix]:
            return matrices.transpose(matrix)
        case "call", "adjoint", [matrix]:
            return Matrix([[entry.conjugate() for entry in row] for row in matrices.transpose(matrix).rows])
        case "unit", _, [matrix]:
            return matrix
    raise Undecided("a matrix stands where a number should")


def _times(left: Value, right: Value) -> Value:
    if isinstance(left, Matrix) or isinstance(right, Matrix):
        return matrices.product(left, right)
    return arithmetic.multiply(left, right)
