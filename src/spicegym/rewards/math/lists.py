"""Collections whose order does not matter."""

from collections.abc import Callable, Sequence

from spicegym.rewards.math.membership import expand_signs
from spicegym.rewards.math.tree import Node, has
from spicegym.rewards.math.verdict import Verdict, decided

_LISTS = ("list", "or", "and")


def is_list(tree: Node) -> bool:
    return tree.op in _LISTS or tree.op == "set" or has(tree, "plusminus")


def as_items(tree: Node) -> list[Node]:
    """The members, with each ± written out. A set inside a set stays one member."""
    if tree.op not in _LISTS and tree.op != "set":
        return expand_signs(tree) if not has(tree, "set") else [tree]
    return [
        member
        for item in tree.args
        for member in (
            [item] if item.op == "set" or _is_one_solution(tree, item) else _unlabelled_items(item)
        )
    ]


def _is_one_solution(tree: Node, item: Node) -> bool:
    """In "x = 1 and y = 2 or x = 2 and y = 1", each pair stays together."""
    return tree.op == "or" and item.op == "and"


def _unlabelled_items(item: Node) -> list[Node]:
    return as_items(item.args[0] if item.op == "label" and has(item, "plusminus") else item)


def match_up(
    gold: Sequence[Node],
    answer: Sequence[Node],
    compare: Callable[[Node, Node], Verdict],
    repeats_count: bool = True,
) -> Verdict:
    """Whether each item has a partner on the other side: its own partner, if repeats count."""
    if repeats_count and len(gold) != len(answer):
        return decided(False, "numbers of items")
    unused = list(answer)
    doubt = None
    for item in gold:
        partner, verdict = _find(item, unused, compare)
        if partner is not None:
            unused.remove(partner)
        elif repeats_count or not (verdict := _either(verdict, _find(item, answer, compare)[1])):
            if verdict.equivalent is False:
                return verdict
            doubt = verdict
    for item in () if doubt is not None else unused:
        if not (verdict := _find(item, gold, lambda ours, theirs: compare(theirs, ours))[1]):
            return verdict
    return decided(True, "members") if doubt is None else doubt


def _either(first: Verdict, second: Verdict) -> Verdict:
    return first if second.equivalent is False else second


def _find(
    item: Node, others: Sequence[Node], compare: Callable[[Node, Node], Verdict]
) -> tuple[Node | None, Verdict]:
    if item in others:
        return item, decided(True, "members")
    result = decided(False, "members")
    for other in others:
        if verdict := compare(item, other):
            return other, verdict
        result = _either(result, verdict)
    return None, result
