"""Whether two values, quantities or equations are the same, by evaluating both at chosen points."""

import re
from collections.abc import Iterable
from fractions import Fraction

from spicegym.rewards.math import arithmetic
from spicegym.rewards.math.arithmetic import PRECISIONS, Imprecise, Number, TooLarge, Undefined, inexact, mp
from spicegym.rewards.math.evaluate import Conflict, Evaluator, Point, same_value
from spicegym.rewards.math.membership import lower_cases
from spicegym.rewards.math.probes import Space
from spicegym.rewards.math.symbolic import cancels, is_linear_in, is_rational_in, roots
from spicegym.rewards.math.tree import Node, difference, has, node, number, peeled, symbols, walk
from spicegym.rewards.math.units import read_unit
from spicegym.rewards.math.verdict import Undecided, Verdict, decided

# Expressions, matrices and piecewise functions must have the same value everywhere.


_POINTS = 4
_WHOLE_POINTS = 16
_ATTEMPTS = 24
_NOT_WORKED_OUT = ("int", "oint", "iint", "lim", "sum", "prod", "…", "∂")


def same_expression(gold: Node, answer: Node) -> Verdict:
    if gold == answer:
        return decided(True, "expressions")
    if gold.op == answer.op == "number":
        return decided(gold.number == answer.number, "numbers")
    try:
        return _compare(lower_cases(gold), lower_cases(answer))
    except (Imprecise, TooLarge) as problem:
        if isinstance(problem, Imprecise) and mp.prec < PRECISIONS[-1]:
            raise
        if _sorted(gold) == _sorted(answer) or cancels(gold, answer):
            return decided(True, "expressions")
        raise Undecided("the numbers are too large or too small to tell apart") from None


def _compare(gold: Node, answer: Node) -> Verdict:
    if not symbols(gold, answer):
        agreeing = _count_agreeing(gold, answer, [{}], real=False, same_domain=True)
        if agreeing == 0:
            raise Undecided("neither has a value")
        return _verdict(agreeing is not None, gold, answer)
    space = Space(gold, answer)
    # ln|x| and ln x differ on purpose, and so do functions given piece by piece. √(ab) and √a √b do not.
    is_piecewise = has(gold, "cases") or has(answer, "cases")
    same_domain = is_piecewise or _log_of_bars(gold) != _log_of_bars(answer)
    wanted = _WHOLE_POINTS if space.whole or space.steps else _POINTS
    for real in (True, False):
        drawn = (space.draw(turn if real else 0) for turn in range(_ATTEMPTS))
        at_random = _count_agreeing(gold, answer, drawn, real, same_domain, enough=wanted)
        edges = list(space.boundaries()) if real and at_random is not None else []
        at_edges = None if at_random is None else _count_agreeing(gold, answer, edges, real, same_domain)
        if at_random is None or at_edges is None:
            return _verdict(False, gold, answer)
        if at_random + at_edges >= (1 if has(gold, "cases") else _POINTS):
            _require_every_branch(gold, answer, [*edges, *map(space.draw, range(_POINTS))])
            return decided(True, "values")
    raise Undecided("no point was found at which both have a value")


def _require_every_branch(gold: Node, answer: Node, points: list[Point]) -> None:
    for cases in (part for part in walk(gold, answer) if part.op == "cases"):
        for _, test in (row.args for row in cases.args):
            if test.op != "otherwise" and not any(Evaluator(point).holds(test) for point in points):
                raise Undecided("no point was found in one of the branches")


def _count_agreeing(
    gold: Node,
    answer: Node,
    points: Iterable[Point],
    real: bool,
    same_domain: bool,
    enough: int | None = None,
) -> int | None:
    """How many of the points give both one value, or None if one shows a difference."""
    count = 0
    for point in points:
        at = Evaluator(point, real)
        try:
            left, right = _value(at, gold), _value(at, answer)
        except (Imprecise, TooLarge) as problem:
            if count == 0 or (isinstance(problem, Imprecise) and mp.prec < PRECISIONS[-1]):
                raise
            continue
        if isinstance(left, type) or isinstance(right, type):
            if same_domain and left is not right:
                return None
        elif not same_value(left, right):
            return None
        elif (count := count + 1) == enough:
            break
    return count


def _value(at: Evaluator, tree: Node) -> object:
    try:
        return at.value(tree)
    except Undefined as gap:
        return Conflict if isinstance(gap, Conflict) else Undefined


def _verdict(equal: bool, gold: Node, answer: Node) -> Verdict:
    unevaluated = (part for part in walk(gold, answer) if part.op == "apply")
    if not equal and any(part.text.startswith(_NOT_WORKED_OUT) for part in unevaluated):
        return Verdict(None, "it has an operation that is not worked out, such as an integral")
    return decided(equal, "values")


def _log_of_bars(tree: Node) -> bool:
    return any(part.text == "ln" and part.args and part.args[0].text == "abs" for part in walk(tree))


def _sorted(tree: Node) -> Node:
    parts = [_sorted(part) for part in tree.args]
    commutes = tree.op == "add" or (tree.op == "mul" and not has(tree, "matrix"))
    return tree._replace(args=tuple(sorted(parts) if commutes else parts), text="" if commutes else tree.text)


# Values as people report them: with a unit, a percent or degree sign, a base, or rounded.


# The significant digits that a rounded decimal needs in order to stand for an exact value.
GOLD_DIGITS = 4
ANSWER_DIGITS = 6


def same_quantity(gold: Node, answer: Node) -> Verdict:
    if gold.op == "unit" or answer.op == "unit":
        return _with_units(gold, answer)
    if len(_units(gold) | _units(answer)) > 1 and _units(gold) and _units(answer):
        return Verdict(None, "units inside an expression are not converted")
    verdict = same_expression(gold, answer)
    if verdict.equivalent is not False:
        return verdict
    if gold.op == "based" and answer.op == "number" and gold.text == answer.text:
        return decided(True, "digits")
    (gold_sign, gold_bare), (answer_sign, answer_bare) = _without_sign(gold), _without_sign(answer)
    if gold_sign == answer_sign:
        return _rounded(gold_bare, answer_bare) or verdict
    if not (gold_sign and answer_sign):
        # 40 may be written for 40%, but 0.4 is not written for 0.4%.
        doubtful = "percent" in (gold_sign, answer_sign) and abs(_constant(gold_bare) or 0) < 1
        in_radians = "degree" in (gold_sign, answer_sign) and any(p.text == "π" for p in walk(gold, answer))
        if not doubtful and not in_radians and same_quantity(gold_bare, answer_bare):
            return decided(True, "numbers")
    return _rounded(gold, answer) or verdict


def approximates(decimal: Node, exact: Node) -> bool:
    """Whether `decimal` is within one step of its last digit of `exact`, as after ≈."""
    left, right = _constant(decimal), _constant(exact)
    if left is None or right is None:
        return bool(symbols(decimal, exact))
    step = (_last_place(decimal) or (Fraction(0), 0))[0]
    return bool(abs(inexact(left) - inexact(right)) < max(inexact(step), abs(inexact(right)) / 200))


def _units(tree: Node) -> set[str]:
    return {part.text for part in walk(tree) if part.op == "unit"}


def _with_units(gold: Node, answer: Node) -> Verdict:
    left, right = (peeled(tree, "unit") for tree in (gold, answer))
    if gold.op != answer.op:
        unit = gold if gold.op == "unit" else answer
        if has(node("list", left, right), "percent", "degree") and read_unit(unit.text):
            in_radians = read_unit(unit.text) == read_unit("rad")
            return same_expression(left, right) if in_radians else decided(False, "units")
        return same_quantity(left, right)
    first, second = read_unit(gold.text, answer.text), read_unit(answer.text, gold.text)
    if first and second:
        if first.dimensions != second.dimensions:
            return decided(False, "units")
        return same_quantity(
            left, right if first == second else node("mul", right, number(second.size / first.size))
        )
    verdict = same_quantity(left, right)
    gold_words, answer_words = (
        {w.removesuffix("s") for w in re.findall(r"\w+", t.text.lower())} for t in (gold, answer)
    )
    if gold_words <= answer_words or answer_words <= gold_words:
        return verdict
    return Verdict(None, "the units cannot be compared") if verdict or first or second else verdict


def _without_sign(tree: Node) -> tuple[str, Node]:
    """The percent or degree sign that covers a whole value, and the value without it."""
    if tree.op in ("percent", "degree"):
        return tree.op, tree.args[0]
    if tree.op in ("neg", "mul", "div"):
        for index, part in enumerate(tree.args):
            sign, bare = _without_sign(part)
            if sign:
                return sign, tree._replace(args=(*tree.args[:index], bare, *tree.args[index + 1 :]))
    return "", tree


def _constant(tree: Node) -> arithmetic.Number | None:
    if symbols(tree) or has(tree, "matrix", "bracket", "cases"):
        return None
    try:
        value = Evaluator({}).number(tree)
    except Undefined:
        return None
    return value if arithmetic.is_real(value) and not arithmetic.is_infinite(value) else None


def _last_place(tree: Node) -> tuple[Fraction, int] | None:
    """For a number as written, the size of a step in its last digit, and how many digits count."""
    if tree.op in ("neg", "percent", "degree", "unit"):
        inner = _last_place(tree.args[0])
        return inner and (inner[0] / (100 if tree.op == "percent" else 1), inner[1])
    written = re.fullmatch(r"(\d*)\.?(\d*)", tree.text) if tree.op == "number" and tree.text else None
    return written and (Fraction(1, 10 ** len(written[2])), len((written[1] + written[2]).lstrip("0")))


def _rounded(gold: Node, answer: Node) -> Verdict | None:
    """A long enough decimal stands for the value that it rounds, if no decimal can write that value."""
    for decimal, exact, needed in ((gold, answer, GOLD_DIGITS), (answer, gold, ANSWER_DIGITS)):
        place = _last_place(decimal)
        if place is None or place[0] > Fraction(1, 100) or place[1] < needed:
            continue
        value, target = _constant(decimal), _constant(exact)
        if target is None:
            continue
        if type(target) is Fraction and pow(10, target.denominator.bit_length(), target.denominator) == 0:
            continue
        # A double that was printed in full is only good to about 15 digits.
        slack = max(inexact(place[0]) / 2, abs(inexact(target)) / 10**15 if place[1] <= 17 else 0)
        if abs(inexact(value) - inexact(target)) <= slack:
            return Verdict(True, "one is the other, rounded")
    return None


# Two equations say the same if one is a multiple of the other, or both define the same quantity.


_LINES = 3
_FACTOR_ATTEMPTS = 12


def constant_factor(left: Node, right: Node, space: Space) -> Number | None:
    """The non-zero constant by which one expression is the other's multiple, if there is one."""
    ratios: list[Number] = []
    for turn in range(_FACTOR_ATTEMPTS):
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
