"""Answers that are equivalent to the reference only because they restate the task."""

from collections import Counter

from spicegym.rewards.math.names import is_name
from spicegym.rewards.math.tree import SETS, Node, has, literal, symbols, walk

_WORK = ("call", "series", "intersect", "minus", "union", "pow", "not")
_SPARE_PARTS = 8


def leaves_work(gold: Node, answer: Node) -> bool:
    """Whether the answer holds a step that the reference has already taken, such as `2x < 6` or `3 + 4`."""
    answer = _result(answer)
    ours, theirs = list(walk(gold)), list(walk(answer))
    counts = Counter(_kind(part) for part in theirs if part.op in _WORK)
    allowed = Counter(_kind(part) for part in ours if part.op in _WORK)
    allowed["union"] += sum(part.op == "or" for part in ours)
    if any(
        count > (allowed[kind] if kind == "union" else count * bool(allowed[kind]))
        for kind, count in counts.items()
    ):
        return True
    if len(theirs) > 3 * len(ours) + _SPARE_PARTS or _count(answer, "matrix") > 1:
        return True
    if _count(answer, "bracket") > max(_count(gold, "bracket"), _count(gold, "relation")) and not has(
        gold, "matrix"
    ):
        return True
    repeats = answer.op in ("set", "list") and len(set(answer.args)) < len(answer.args)
    if gold.op == "set" and (repeats or has(answer, "builder")):
        return True
    relations = [part for part in ours if part.op == "relation"]
    if all(map(_is_solved, relations)) and not all(
        _is_solved(part) for part in theirs if part.op == "relation"
    ):
        return not (gold.op == "relation" and len(symbols(gold)) > 1 and not has(gold, "cases"))
    return any(map(_is_undone_arithmetic, theirs)) or _scales_matrix(answer)


def _result(tree: Node) -> Node:
    """The end of a chain of steps."""
    if tree.op == "label":
        return _result(tree.args[0])
    if tree.op == "chain" or (tree.text == "=" and (not symbols(tree) or _is_object(tree.args[1]))):
        return tree.args[-1]
    return tree


def _is_object(tree: Node) -> bool:
    return tree.op in SETS or tree.op in ("matrix", "bracket")


def _kind(part: Node) -> str:
    return part.text if part.op == "call" else part.op


def _count(tree: Node, op: str) -> int:
    return sum(part.op == op for part in walk(tree))


def _is_solved(relation: Node) -> bool:
    left, right = relation.args
    return any(
        is_name(a) and not (a.op == "symbol" and a.text in symbols(b))
        for a, b in ((left, right), (right, left))
    )


def _is_undone_arithmetic(part: Node) -> bool:
    numbers = [value for term in part.args if (value := _rational(term)) is not None]
    if part.op in ("add", "mul", "pow"):
        return len(numbers) > 1 and (part.op != "pow" or literal(part.args[1]) != 0.5)
    if part.op == "div" and len(numbers) == 2:
        top, bottom = map(literal, part.args)
        return not top or not bottom or (top / bottom).denominator != abs(bottom)
    return False


def _rational(tree: Node) -> Node | None:
    if tree.op == "neg":
        return _rational(tree.args[0])
    return tree if tree.op == "number" or (tree.op == "div" and all(map(_rational, tree.args))) else None


def _scales_matrix(tree: Node) -> bool:
    """A whole multiple of a matrix is left to do. A fraction in front, as in an inverse, is not."""
    return any(
        p.op == "mul" and has(p, "matrix") and any(literal(factor) for factor in p.args) for p in walk(tree)
    )
