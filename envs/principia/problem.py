"""A problem, and what its generators share: seeded numbers and LaTeX."""

import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction

from spicegym.envs.task_files import Entry

Rational = int | Fraction
Rows = Sequence[Sequence[Rational | str]]

_REACH_OF_LEVEL = {1: 20, 2: 6, 3: 12, 4: 30}
LEVELS = tuple(_REACH_OF_LEVEL)


@dataclass(frozen=True)
class Problem:
    question: str
    answer: str
    steps: Sequence[tuple[str, str]] = ()
    """Intermediate questions, each with its answer."""
    type: str = "other"
    entry: Entry | None = None
    """The row of a file that it came from."""
    source: str = ""
    """Its template, or its row's document."""
    mirrored: str = ""
    """The question with its two parts the other way round, if its generator may also write that."""


class Dice:
    """Numbers that grow with the level. It uses only `random()`, whose sequence Python keeps stable."""

    def __init__(self, seed: int, level: int) -> None:
        self.level = level
        self.reach = _REACH_OF_LEVEL[level]
        self._random = random.Random(seed).random

    def roll(self, low: int, high: int) -> int:
        return low + int(self._random() * (high - low + 1))

    def between(self, low: int, high: int) -> int:
        """One of the problem's numbers."""
        return self.roll(low, high)

    def pick(self, options: Sequence[str]) -> str:
        return options[self.roll(0, len(options) - 1)]

    def positive(self) -> int:
        return self.between(1, self.reach)

    def nonzero(self) -> int:
        return self.positive() * (2 * self.between(0, 1) - 1)

    def increasing(self, count: int, low: int | None = None) -> list[int]:
        chosen: set[int] = set()
        while len(chosen) < count:
            chosen.add(self.between(-self.reach if low is None else low, self.reach))
        return sorted(chosen)

    def rational(self) -> Fraction:
        """A whole number, except at the top level."""
        return Fraction(self.nonzero(), self.between(1, 5) if self.level == LEVELS[-1] else 1)

    def matrix(self, rows: int, columns: int) -> list[list[int]]:
        reach = min(self.reach, 9)
        return [[self.between(-reach, reach) for _ in range(columns)] for _ in range(rows)]


Kind = Callable[[Dice], Problem]


def tex(value: Rational | str) -> str:
    if isinstance(value, str) or value.denominator == 1:
        return str(value)
    sign = "-" if value < 0 else ""
    return rf"{sign}\frac{{{abs(value.numerator)}}}{{{value.denominator}}}"


def combination(*terms: tuple[Rational, str]) -> str:
    """A sum of coefficients times monomials, without zero terms or factors of 1."""
    text = ""
    for coefficient, monomial in terms:
        if coefficient:
            size = "" if abs(coefficient) == 1 and monomial else tex(coefficient).lstrip("-")
            sign = (" - " if text else "-") if coefficient < 0 else (" + " if text else "")
            text += sign + size + monomial
    return text or "0"


def polynomial(*coefficients: Rational, of: str = "x") -> str:
    """Coefficients go from the highest power down."""
    powers = reversed(range(len(coefficients)))
    monomials = ({0: "", 1: of}.get(power, f"{of}^{power}") for power in powers)
    return combination(*zip(coefficients, monomials, strict=True))


def with_roots(roots: Iterable[Rational]) -> list[Rational]:
    """The coefficients of the monic polynomial with these roots."""
    coefficients: list[Rational] = [1]
    for root in roots:
        coefficients = [a - root * b for a, b in zip([*coefficients, 0], [0, *coefficients], strict=True)]
    return coefficients


def listed(values: Iterable[Rational]) -> str:
    return ", ".join(map(tex, values))


def set_of(values: Iterable[Rational]) -> str:
    return rf"\{{{listed(sorted(set(map(Fraction, values))))}\}}"


def matrix_of(rows: Rows) -> str:
    return r"\begin{pmatrix} " + r" \\ ".join(" & ".join(map(tex, row)) for row in rows) + r" \end{pmatrix}"


def cases_of(*branches: tuple[str, str]) -> str:
    return r"\begin{cases} " + r" \\ ".join(f"{value} & {test}" for value, test in branches) + r" \end{cases}"


def times(left: Sequence[Sequence[int]], right: Sequence[Sequence[int]]) -> list[list[int]]:
    columns = list(zip(*right, strict=True))
    return [[sum(a * b for a, b in zip(row, column, strict=True)) for column in columns] for row in left]
