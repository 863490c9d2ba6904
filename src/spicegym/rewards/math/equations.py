"""Whether two equations say the same: one is a multiple of the other, or both define the same quantity."""

from fractions import Fraction

from spicegym.rewards.math import arithmetic
from spicegym.rewards.math.arithmetic import Imprecise, Number, Undefined, inexact, mp
from spicegym.rewards.math.evaluate import Evaluator, Point
from spicegym.rewards.math.probes import Space
from spicegym.rewards.math.roots import is_linear_in, roots
from spicegym.rewards.math.symbolic import is_rational_in
from spicegym.rewards.math.tree import Node, difference, symbols
from spicegym.rewards.math.verdict import Undecided, Verdict, decided

_LINES = 3
_ATTEMPTS = 12


def constant_factor(left: Node, right: Node, space: Space) -> Number | None:
    """The non-zero constant by which one expression is the other's multiple, if there is one."""
    ratios: list[Number] = []
    for turn in range(_ATTEMPTS):
        at = Evaluator(space.draw(turn))
        try:
            ratios.append(arithmetic.divide(at.number(left), at.number(right)))
        except Undefined:
            continue
        if not ratios[-1] or not arithmetic.close(ratios[0], ratios[-1]):
            return None
        if len(ratios) == 4:
            return ratios[0]
    return None


def same_equation(gold: Node, answer: Node) -> Verdict:
    left, right = difference(*gold.args), difference(*answer.args)
    space = Space(left, right)
    if not space.names:
        raise Undecided("the equations have no variable")
    if constant_factor(left, right, space) is not None and not space.edges and not space.steps:
        return decided(True, "equations")
    witnesses = 0
    for name in sorted(space.names, key=lambda name: not is_linear_in(left, name)):
        for turn in range(_LINES if len(space.names) > 1 else 1):
            point = space.draw(turn)
            for solved, other in ((left, right), (right, left)):
                shared = _shared_zeros(solved, other, name, point, space)
                if shared is None:
                    return decided(False, "solutions")
                witnesses += shared
    if constant_factor(left, right, space) is not None:
        return decided(True, "equations")
    if len(space.names) == 1 and not all(is_rational_in(side, space.names[0]) for side in (left, right)):
        raise Undecided("the equations have the same solutions, but one may only restate the task")
    if witnesses < (2 * _LINES if len(space.names) > 1 else 2):
        raise Undecided("too few solutions were found")
    return decided(True, "solutions")


def _shared_zeros(solved: Node, other: Node, name: str, point: Point, space: Space) -> int | None:
    """How many zeros of `solved` are zeros of `other`, or None if one is not."""
    if name not in symbols(solved):
        return 0
    count = 0
    algebraic = is_rational_in(solved, name) and is_rational_in(other, name)
    for root in roots(solved, name, point):
        if not arithmetic.is_real(root):
            if not algebraic:
                continue
        elif name not in space.signed and root <= 0 and (not root or not algebraic):
            continue  # A constant such as a mass may be divided out.
        at = Evaluator({**point, name: root})
        try:
            if at.number(solved):
                continue
            if at.number(other) or not _vanish_alike(solved, other, name, at.point):
                return None
            count += 1
        except Undefined:
            continue
    return count


def _vanish_alike(left: Node, right: Node, name: str, root: Point) -> bool:
    """Whether a shared zero has the same multiplicity in both, unlike in x² = 0 and x = 0."""
    ratios = []
    for distance in (Fraction(1, 10**9), Fraction(1, 10**12)):
        step = arithmetic.multiply(distance, abs(root[name]) or arithmetic.ONE)
        at = Evaluator({**root, name: arithmetic.add([root[name], step], False)}, strict=False)
        try:
            ratios.append(abs(inexact(arithmetic.divide(at.number(left), at.number(right)))))
        except (Undefined, Imprecise):
            return name in symbols(right)
    return bool(ratios[1]) and bool(abs(mp.log(ratios[0] / ratios[1] or 1)) < 1)
