"""The value of a tree, a number or a matrix, or the truth of a condition, at one point."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import reduce
from typing import NamedTuple

from spicegym.rewards.math import arithmetic
from spicegym.rewards.math.arithmetic import (
    ONE,
    ZERO,
    Imprecise,
    Number,
    TooLarge,
    Undefined,
    add,
    call,
    close,
    divide,
    mp,
    multiply,
    unknown_function,
)
from spicegym.rewards.math.tree import Node
from spicegym.rewards.math.verdict import Undecided

Point = Mapping[str, Number]
Value = Number
"""A number or a `Matrix`."""
_MAX_TERMS = 500
_MAX_POWER = 64


class Matrix(NamedTuple):
    rows: list[list[Number]]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.rows[0])

    @property
    def entries(self) -> list[Number]:
        return [entry for row in self.rows for entry in row]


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
                return add(values, self.strict)
            case "mul":
                return reduce(multiply, values)
            case "neg":
                return -values[0]
            case "div":
                return divide(*values)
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
                return multiply(values[0] / 180, +mp.pi)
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
        return add(terms, self.strict) if tree.text == "sum" else reduce(multiply, terms, ONE)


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
            return _matrix_total(values)
        case "mul", _, _:
            return reduce(_matrix_product, values)
        case "neg", _, [matrix]:
            return _matrix_product(-ONE, matrix)
        case "div", _, [Matrix() as matrix, bottom] if not isinstance(bottom, Matrix):
            return _matrix_product(divide(ONE, bottom), matrix)
        case "pow", _, [Matrix() as matrix, exponent]:
            return _matrix_power(matrix, exponent)
        case "call", "det", [matrix]:
            return _eliminate(matrix)[0]
        case "call", "transpose", [matrix]:
            return _transpose(matrix)
        case "call", "adjoint", [matrix]:
            return Matrix([[entry.conjugate() for entry in row] for row in _transpose(matrix).rows])
        case "unit", _, [matrix]:
            return matrix
    raise Undecided("a matrix stands where a number should")


def _identity(size: int) -> Matrix:
    return Matrix([[Fraction(i == j) for j in range(size)] for i in range(size)])


def _transpose(matrix: Matrix) -> Matrix:
    return Matrix([list(column) for column in zip(*matrix.rows, strict=True)])


def _matrix_total(terms: list[Matrix]) -> Matrix:
    if any(not isinstance(term, Matrix) or term.shape != terms[0].shape for term in terms):
        raise Undecided("a sum mixes shapes")
    rows = zip(*(term.rows for term in terms), strict=True)
    return Matrix([[add(entries) for entries in zip(*row, strict=True)] for row in rows])


def _matrix_product(left: Value, right: Value) -> Value:
    if not isinstance(right, Matrix):
        left, right = right, left
    if not isinstance(right, Matrix):
        return multiply(left, right)
    if not isinstance(left, Matrix):
        return Matrix([[multiply(left, entry) for entry in row] for row in right.rows])
    if left.shape[1] != right.shape[0]:
        raise Undecided("a product mixes shapes")
    columns = _transpose(right).rows
    return Matrix([[add(list(map(multiply, row, column))) for column in columns] for row in left.rows])


def _matrix_power(matrix: Matrix, exponent: Number) -> Matrix:
    if not isinstance(exponent, Fraction) or exponent.denominator != 1:
        raise Undecided("a matrix has a power that is not whole")
    if abs(exponent) > _MAX_POWER:
        raise TooLarge
    if exponent < 0:
        nonzero, matrix = _eliminate(matrix)
        if not nonzero:
            raise Undefined
    result = _identity(matrix.shape[0])
    for _ in range(abs(exponent.numerator)):
        result = _matrix_product(result, matrix)
    return result


def _eliminate(matrix: Matrix) -> tuple[Number, Matrix]:
    """The determinant and, unless that is 0, the inverse."""
    size, width = matrix.shape
    if size != width:
        raise Undecided("a matrix is not square")
    rows = [row + unit for row, unit in zip(matrix.rows, _identity(size).rows, strict=True)]
    result = ONE
    for column in range(size):
        found = next((index for index in range(column, size) if rows[index][column]), None)
        if found is None:
            return ZERO, matrix
        rows[column], rows[found] = rows[found], rows[column]
        pivot = rows[column][column]
        result = multiply(result, pivot if found == column else -pivot)
        leading = [divide(entry, pivot) for entry in rows[column]]
        rows = [
            [add([x, -multiply(row[column], y)]) for x, y in zip(row, leading, strict=True)] for row in rows
        ]
        rows[column] = leading
    return result, Matrix([row[size:] for row in rows])
