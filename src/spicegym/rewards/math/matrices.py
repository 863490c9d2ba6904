"""Arithmetic on small matrices of numbers."""

from fractions import Fraction
from typing import NamedTuple

from spicegym.rewards.math.arithmetic import ONE, ZERO, Number, TooLarge, Undefined, add, divide, multiply
from spicegym.rewards.math.verdict import Undecided

_MAX_POWER = 64


class Matrix(NamedTuple):
    rows: list[list[Number]]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.rows[0])

    @property
    def entries(self) -> list[Number]:
        return [entry for row in self.rows for entry in row]


def identity(size: int) -> Matrix:
    return Matrix([[Fraction(i == j) for j in range(size)] for i in range(size)])


def transpose(matrix: Matrix) -> Matrix:
    return Matrix([list(column) for column in zip(*matrix.rows, strict=True)])


def total(terms: list[Matrix]) -> Matrix:
    if any(not isinstance(term, Matrix) or term.shape != terms[0].shape for term in terms):
        raise Undecided("a sum mixes shapes")
    rows = zip(*(term.rows for term in terms), strict=True)
    return Matrix([[add(entries) for entries in zip(*row, strict=True)] for row in rows])


def product(left: Matrix | Number, right: Matrix | Number) -> Matrix:
    if not isinstance(right, Matrix):
        left, right = right, left
    if not isinstance(left, Matrix):
        return Matrix([[multiply(left, entry) for entry in row] for row in right.rows])
    if left.shape[1] != right.shape[0]:
        raise Undecided("a product mixes shapes")
    columns = transpose(right).rows
    return Matrix([[add(list(map(multiply, row, column))) for column in columns] for row in left.rows])


def power(matrix: Matrix, exponent: Number) -> Matrix:
    if not isinstance(exponent, Fraction) or exponent.denominator != 1:
        raise Undecided("a matrix has a power that is not whole")
    if abs(exponent) > _MAX_POWER:
        raise TooLarge
    if exponent < 0:
        nonzero, matrix = _eliminate(matrix)
        if not nonzero:
            raise Undefined
    result = identity(matrix.shape[0])
    for _ in range(abs(exponent.numerator)):
        result = product(result, matrix)
    return result


def determinant(matrix: Matrix) -> Number:
    return _eliminate(matrix)[0]


def _eliminate(matrix: Matrix) -> tuple[Number, Matrix]:
    """The determinant and, unless that is 0, the inverse."""
    size, width = matrix.shape
    if size != width:
        raise Undecided("a matrix is not square")
    rows = [row + unit for row, unit in zip(matrix.rows, identity(size).rows, strict=True)]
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
