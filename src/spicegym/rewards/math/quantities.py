"""Values as people report them: with a unit, a percent or degree sign, a base, or rounded."""

import re
from fractions import Fraction

from spicegym.rewards.math import arithmetic
from spicegym.rewards.math.arithmetic import Undefined, inexact
from spicegym.rewards.math.evaluate import Evaluator
from spicegym.rewards.math.expressions import same_expression
from spicegym.rewards.math.tree import Node, has, node, number, symbols, walk
from spicegym.rewards.math.units import read_unit
from spicegym.rewards.math.verdict import Verdict, decided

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
    left, right = (tree.args[0] if tree.op == "unit" else tree for tree in (gold, answer))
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
