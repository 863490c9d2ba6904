"""Where two objects are tested: at seeded random points, on every boundary and in each gap between."""

import random
from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import cmp_to_key
from itertools import pairwise

from spicegym.rewards.math import arithmetic
from spicegym.rewards.math.arithmetic import Number, add, multiply
from spicegym.rewards.math.evaluate import Point
from spicegym.rewards.math.symbolic import is_linear_in, roots
from spicegym.rewards.math.tree import Node, difference, literal, node, number, symbols, walk

COORDINATES = frozenset("xyztθ")
"""Letters that take either sign. Most others are constants of the problem, and are taken to be positive."""
_SIGNED = COORDINATES | frozenset("ab")
_COUNTING = ("factorial", "factorial2", "binomial", "mod", "gcd", "lcm")
_LATTICE_REACH = 14
_WALKS = 5


class Space:
    """The variables of some trees, and the values that each may take."""

    def __init__(self, *trees: Node, is_region: bool = False) -> None:
        self.names = sorted(symbols(*trees))
        self.edges: list[Node] = []
        """Expressions at whose zeros something changes."""
        self.steps: list[Node] = []
        """Expressions at whose whole values something changes."""
        self.whole: set[str] = set()
        self.signed = {name for name in self.names if name in _SIGNED or len(self.names) == 1}
        self._complex: set[str] = set()
        self._is_region = is_region
        self._random = random.Random(0)
        restricted: set[str] = set()
        for part in walk(*trees) if self.names else ():
            self._note(part, restricted)
        if is_region:
            self.signed |= set(self.names) - restricted

    def _note(self, part: Node, restricted: set[str]) -> None:
        op, name, args = part.op, part.text, part.args
        if op == "relation":
            self.edges.append(difference(*args))
        elif op == "integer":
            self.steps.append(args[0])
        elif op == "div" or (op == "pow" and (literal(args[1]) or Fraction(1, 2)).denominator > 1):
            base = args[op == "div"]
            restricted |= symbols(base)
            if self._is_region or (op == "pow" and len(self.names) <= 2):
                self.edges.append(base)
            if op == "pow" and (literal(base) or 0) < 0:
                self.whole |= symbols(args[1])
        elif op == "pow" and self._is_region and (literal(args[1]) or 0) < 0:
            self.edges.append(args[0])
        elif op == "series":
            self.whole |= symbols(*args[1:3])
        elif op == "cases":
            tested = symbols(*(row.args[1] for row in args))
            self.signed |= tested & COORDINATES or tested
            counted = symbols(*(test for test in walk(part) if test.op == "integer"))
            self.whole |= counted - COORDINATES | tested & {"n"}
        elif op == "call":
            self._note_call(name, args, restricted)

    def _note_call(self, name: str, args: Sequence[Node], restricted: set[str]) -> None:
        if name in _COUNTING:
            self.whole |= symbols(*args) - (symbols(args[0]) & COORDINATES if name == "mod" else set())
        elif name in ("floor", "ceil"):
            self.whole |= symbols(*args) & set("nkmN")
            self.steps.append(args[0])
        elif name in ("abs", "sign", "max", "min"):
            self.signed |= symbols(*args)
            gaps = [difference(a, b) for index, a in enumerate(args) for b in args[:index]]
            self.edges += gaps or args
        elif name in ("re", "im", "conj", "arg") and not self._is_region:
            self._complex |= symbols(*args)
        elif name == "ln":
            restricted |= symbols(*args)
            self.edges += args if self._is_region or len(self.names) <= 2 else ()
        elif name in ("asin", "acos", "atanh", "acosh"):
            self.edges += [difference(args[0], number(end)) for end in (1, -1)]
        elif self._is_region and name in ("tan", "sec", "cot", "csc"):
            self.edges.append(node("call", args[0], text="cos" if name in ("tan", "sec") else "sin"))

    def draw(self, turn: int) -> dict[str, Number]:
        """Turn 0 is all positive and turn 1 as negative as allowed. Later ones mix signs and sizes."""
        point: dict[str, Number] = {}
        for name in self.names:
            if name in self.whole:
                point[name] = Fraction(self._random.randint(1, 12 + turn))
                continue
            size = Fraction(self._random.randrange(101, 1000 if turn % 3 == 0 else 5000), 1009)
            negative = name in self.signed and (turn == 1 or (turn > 1 and self._random.random() < 0.5))
            point[name] = -size if negative else size
            if name in self._complex:
                point[name] = arithmetic.inexact(point[name]) + arithmetic.mp.j * self._random.uniform(-3, 3)
        return point

    def boundaries(self, with_complex: bool = False) -> Iterator[Point]:
        """Along one variable this is every kind of point. Among several, it walks from edge to edge."""
        moving = sorted(symbols(*self.edges, *self.steps) & set(self.names) - self._complex)
        for turn in range(_WALKS if len(self.names) > 1 else 1) if moving else ():
            point = self.draw(turn)
            for name in moving * min(len(moving), 2):
                stops = self._stops(name, point, with_complex)
                yield from ({**point, name: stop} for stop in stops)
                if real := [stop for stop in stops if arithmetic.is_real(stop) and abs(stop) < 10**4]:
                    point[name] = self._random.choice(real)

    def _stops(self, name: str, point: Point, with_complex: bool) -> list[Number]:
        edges = dict.fromkeys(edge for edge in self.edges if name in symbols(edge))
        found = [root for edge in edges for root in roots(edge, name, point)]
        marks = [root for root in found if arithmetic.is_real(root)]
        for step in dict.fromkeys(step for step in self.steps if name in symbols(step)):
            marks += self._lattice(step, name, point, list(marks[:40]))
        marks = _in_order(marks) or [Fraction(0)]
        stops = [
            *marks,
            *(
                add([marks[end], Fraction(sign * gap, 17)], False)
                for end, sign in ((0, -1), (-1, 1))
                for gap in (7, 110)
            ),
        ]
        for left, right in pairwise(marks):
            width = add([right, -left], False)
            stops += [add([left, multiply(width, Fraction(share, 97))], False) for share in (23, 61)]
        if name in self.whole:
            near = {arithmetic.floor(stop) + shift for stop in stops for shift in (-1, 0, 1, 2)}
            stops = [Fraction(stop) for stop in sorted(near)]
        if name not in self.signed:
            stops = [stop for stop in stops if stop > 0]
        return stops + [root for root in found if with_complex and not arithmetic.is_real(root)]

    def _lattice(self, step: Node, name: str, point: Point, marks: list[Number]) -> list[Number]:
        """Where `step` is whole: near 0, and on both sides of each other boundary."""
        if not is_linear_in(step, name):
            return [Fraction(k) for k in range(-_LATTICE_REACH, _LATTICE_REACH + 1)]
        ends = [root for k in (0, 1) for root in roots(difference(step, number(k)), name, point)]
        if len(ends) < 2 or not all(map(arithmetic.is_real, ends)):
            return []
        origin, period = ends[0], add([ends[1], -ends[0]])
        counts = set(range(-_LATTICE_REACH, _LATTICE_REACH + 1))
        for mark in (*marks, Fraction(0)):
            nearest = arithmetic.floor(arithmetic.divide(add([mark, -origin]), period))
            counts.update(range(nearest - 2, nearest + 4))
        return [add([origin, multiply(period, Fraction(count))]) for count in sorted(counts)]


def _in_order(values: list[Number]) -> list[Number]:
    ordered = sorted(values, key=cmp_to_key(arithmetic.compare))
    return ordered[:1] + [right for left, right in pairwise(ordered) if not arithmetic.close(left, right)]
