"""Whether two expressions, matrices or piecewise functions have the same value everywhere."""

from collections.abc import Iterable
from itertools import chain

from spicegym.rewards.math.arithmetic import PRECISIONS, Imprecise, TooLarge, Undefined, mp
from spicegym.rewards.math.evaluate import Conflict, Evaluator, Point, same_value
from spicegym.rewards.math.membership import lower_cases
from spicegym.rewards.math.probes import Space
from spicegym.rewards.math.symbolic import cancels
from spicegym.rewards.math.tree import Node, has, symbols, walk
from spicegym.rewards.math.verdict import Undecided, Verdict, decided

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
    same_domain = any(has(tree, "cases") for tree in (gold, answer)) or _log_of_bars(gold) != _log_of_bars(
        answer
    )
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
    unevaluated = (part for part in chain(walk(gold), walk(answer)) if part.op == "apply")
    if not equal and any(part.text.startswith(_NOT_WORKED_OUT) for part in unevaluated):
        return Verdict(None, "it has an operation that is not worked out, such as an integral")
    return decided(equal, "values")


def _log_of_bars(tree: Node) -> bool:
    return any(part.text == "ln" and part.args and part.args[0].text == "abs" for part in walk(tree))


def _sorted(tree: Node) -> Node:
    parts = [_sorted(part) for part in tree.args]
    commutes = tree.op == "add" or (tree.op == "mul" and not has(tree, "matrix"))
    return tree._replace(args=tuple(sorted(parts) if commutes else parts), text="" if commutes else tree.text)
