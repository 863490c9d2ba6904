"""Which rule applies to a pair of trees, and the rules for lists and for words."""

import re
from collections.abc import Callable, Sequence

from spicegym.rewards.math.arithmetic import Undefined
from spicegym.rewards.math.expressions import approximates, same_equation, same_expression, same_quantity
from spicegym.rewards.math.membership import expand_signs
from spicegym.rewards.math.names import (
    align_arguments,
    is_letter,
    is_name,
    is_one_step,
    names_differ,
    reports_value,
    same_name,
    split_name,
)
from spicegym.rewards.math.probes import COORDINATES
from spicegym.rewards.math.regions import is_condition, is_region, same_region
from spicegym.rewards.math.symbolic import is_linear_in
from spicegym.rewards.math.tree import (
    SETS,
    Node,
    difference,
    has,
    is_declaration,
    is_equation,
    literal,
    node,
    peeled,
    relation,
    substitute,
    symbol,
    symbols,
    walk,
)
from spicegym.rewards.math.verdict import Undecided, Verdict, best, decided, every
from spicegym.text import word_set

_KINDS = decided(False, "kinds of object")
_OBJECTS = SETS | {"matrix", "bracket", "cases"}
_MAX_HEDGES = 8


def compare(gold: Node, answer: Node) -> Verdict:
    return _attempt(_compare, gold, answer)


def _attempt(rule: Callable[[Node, Node], Verdict], gold: Node, answer: Node) -> Verdict:
    try:
        return rule(gold, answer)
    except Undecided as reason:
        return Verdict(None, str(reason))
    except Undefined:
        return Verdict(None, "a part of it is undefined")


def _compare(gold: Node, answer: Node) -> Verdict:
    if gold == answer:
        return decided(True, "parsed forms")
    if _is_chain(answer):
        results = _results(answer)
        return compare(gold, results[0]) if results else Verdict(False, "its steps do not agree")
    if _is_chain(gold):
        return best([compare(result, answer) for result in _results(gold) or [gold.args[-1]]])
    if "label" in (gold.op, answer.op):
        verdict = compare(*(peeled(tree, "label") for tree in (gold, answer)))
        if verdict and gold.op == answer.op and not _same_labels(gold.text, answer.text):
            return Verdict(None, "the values agree, but the words around them may not")
        return verdict
    if "where" in (gold.op, answer.op):
        return _qualified(gold, answer)
    if gold.op == answer.op == "words":
        return same_words(gold.text, answer.text)
    if is_region(gold) or is_region(answer):
        return _regions(gold, answer)
    if _is_list(gold) or _is_list(answer):
        return _lists(gold, answer)
    if is_equation(gold) or is_equation(answer):
        return _equations(gold, align_arguments(gold, answer))
    if "words" in (gold.op, answer.op):
        return Verdict(None, "one is text and the other is not")
    return _values(gold, answer)


def _in_order(gold: Sequence[Node], answer: Sequence[Node]) -> Verdict:
    return every(map(compare, gold, answer)) if len(gold) == len(answer) else decided(False, "lengths")


def _is_chain(tree: Node) -> bool:
    """`x = 1/2 = 0.5`, `π ≈ 3.14` or `3 + 4 = 7`: steps that end on a value."""
    if tree.op != "relation":
        return tree.op == "chain"
    return tree.text == "≈" or (tree.text == "=" and not symbols(tree) and not is_name(tree.args[0]))


def _results(chain: Node) -> list[Node]:
    """What a chain arrives at, the exact form first, or nothing if its steps are false."""
    members = list(chain.args)
    name = (
        members.pop(0) if is_name(members[0]) or (symbols(members[0]) and not symbols(members[-1])) else None
    )
    results = [members[-1]]
    for earlier in reversed(members[:-1]):
        if symbols(earlier) != symbols(results[0]) or has(earlier, "apply"):
            break
        if compare(earlier, results[0]).equivalent is False or (
            has(results[0], "number") and _is_rounding(results[0], earlier)
        ):
            if symbols(earlier):
                raise Undecided("it joins several equations")
            if not approximates(results[0], earlier):
                return []
            results.insert(0, earlier)
    return results if name is None else [relation(name, "=", result) for result in results]


def _is_rounding(decimal: Node, exact: Node) -> bool:
    return decimal.op == "number" and "." in decimal.text and not same_expression(exact, decimal)


def _qualified(gold: Node, answer: Node) -> Verdict:
    """A value with a condition after it. One that only declares a variable may be left out."""
    bodies = [peeled(tree, "where") for tree in (gold, answer)]
    conditions = [tree.args[1] for tree in (gold, answer) if tree.op == "where"]
    if len(conditions) == 2:
        alike = _alike(gold, answer)
    elif is_declaration(conditions[0]) and not any(body.op in SETS or is_region(body) for body in bodies):
        alike = compare(*bodies)
    elif (
        is_declaration(conditions[0])
        and (verdict := compare(*bodies))
        and not _restricts(conditions[0], bodies[0])
    ):
        alike = verdict
    else:
        alike = Verdict(None, "only one has a condition")
    if alike or (len(conditions) == 2 and not all(map(is_declaration, conditions))):
        return alike
    as_sets = _attempt(same_region, gold, answer)
    return as_sets if as_sets.equivalent is not None else alike


def _restricts(declaration: Node, body: Node) -> bool:
    """Whether it changes the body, as `n ∈ ℤ` changes `n < 5`."""
    return symbols(declaration) >= symbols(body) and any(
        p.op == "domain" and p.text != "R" for p in walk(declaration)
    )


def _alike(gold: Node, answer: Node) -> Verdict:
    """The same structure with equivalent parts, whatever one bound variable is called."""
    if gold.op != answer.op or gold.text != answer.text or not gold.args:
        return Verdict(None, "the sets cannot be compared")
    if gold.op in ("builder", "where"):
        ours, theirs = symbols(gold.args[1]) - symbols(answer), symbols(answer.args[1]) - symbols(gold)
        if len(ours) == len(theirs) == 1:
            answer = substitute(answer, {theirs.pop(): symbol(ours.pop())})
    if gold.op in ("union", "intersect", "and", "or", "list"):
        verdict = _match_up(gold.args, answer.args, compare)
    elif gold.op == "relation":
        verdict = every(map(_same_side, gold.args, answer.args))
    else:
        verdict = _in_order(gold.args, answer.args)
    return verdict or Verdict(None, "the sets cannot be compared")


def _same_side(gold: Node, answer: Node) -> Verdict:
    """A side of an inequality is exact: 30 does not stand for 30° there."""
    return compare(gold, answer) if has(gold, *_OBJECTS) else _attempt(same_expression, gold, answer)


def _regions(gold: Node, answer: Node) -> Verdict:
    for tree, other in ((gold, answer), (answer, gold)):
        name, value = split_name(tree)
        if name is not None and (value.op in _OBJECTS or is_region(value)):
            return compare(value, other) if tree is gold else compare(other, value)
    units = [{part.text for part in walk(tree) if part.op == "unit"} for tree in (gold, answer)]
    if all(units) and units[0] != units[1]:
        raise Undecided("units inside an inequality are not converted")
    # ln(x²) > 0 and 2 ln x > 0 have equal sides but not equal solutions.
    to_solve = gold.op == "relation" and len(symbols(gold)) == 1 and not any(map(is_name, gold.args))
    if not to_solve and (alike := _alike(gold, answer)):
        return alike
    for tree, other in ((gold, answer), (answer, gold)):
        if tree.text == "∈" and is_name(tree.args[0]) and not is_condition(other):
            return compare(tree.args[1], other) if tree is gold else compare(other, tree.args[1])
    return same_region(gold, answer)


def _lists(gold: Node, answer: Node) -> Verdict:
    for tree, other in ((gold, answer), (answer, gold)):
        name, value = split_name(tree)
        if (
            name is not None
            and value.op in ("set", "bracket")
            and _is_list(other)
            and not has(value, "plusminus")
        ):
            if value.op == name.op == "bracket":
                value = node("list", *_assignments(name, value))
            return compare(value, other) if tree is gold else compare(other, value)
    ours, theirs = _as_items(gold), _as_items(answer)
    if any(item.op == "dots" for item in (*ours, *theirs)):
        return _in_order(ours, theirs) or Verdict(None, "the dots cannot be filled in")
    if len(ours) == 1 and ours[0].op == "bracket" and theirs and theirs[0].op != "bracket":
        return _tuple_and_list(ours[0], answer, lambda: _in_order(ours[0].args, theirs))
    if len(theirs) == 1 and theirs[0].op == "bracket" and ours and ours[0].op != "bracket":
        return _tuple_and_list(theirs[0], gold, lambda: _in_order(ours, theirs[0].args))
    if len(ours) == 1 < len(theirs):
        if len(theirs) <= _MAX_HEDGES and (verdict := every(compare(ours[0], item) for item in theirs)):
            return verdict
        return Verdict(False, "it gives several candidate answers")
    if names_differ(ours) != names_differ(theirs) and "set" not in (gold.op, answer.op):
        # x = 1, y = 2 is "1, 2" and not "2, 1".
        verdict = _in_order(ours, theirs)
        if verdict.equivalent is False and names_differ(theirs) and _match_up(ours, theirs, compare):
            return Verdict(None, "the values agree, but their order may matter")
        return verdict
    return _match_up(ours, theirs, _same_member, repeats_count="set" not in (gold.op, answer.op))


def _same_member(gold: Node, answer: Node) -> Verdict:
    """As an answer {1} may stand for 1, but not as a member."""
    ops = {gold.op, answer.op}
    return _KINDS if "set" in ops and not ops <= SETS | {"relation", "label"} else compare(gold, answer)


def _tuple_and_list(bracket: Node, listed: Node, in_order: Callable[[], Verdict]) -> Verdict:
    if listed.op not in ("list", "and") or bracket.text not in ("()", "[]", "⟨⟩"):
        return _KINDS
    verdict = in_order()
    ends = [literal(end) for end in bracket.args]
    descending = len(ends) == 2 and ends[0] is not None and ends[1] is not None and ends[0] >= ends[1]
    if verdict and len(ends) == 2 and not descending and not names_differ(listed.args):
        return Verdict(None, "the pair may be an interval")
    return verdict


def _equations(gold: Node, answer: Node) -> Verdict:
    (our_name, ours), (their_name, theirs) = split_name(gold), split_name(answer)
    if not is_equation(answer):
        if our_name is not None:
            return compare(ours, answer)
        if (
            symbols(gold) - symbols(answer) == {"y"}
            and symbols(answer) == {"x"}
            and is_linear_in(difference(*gold.args), "y")
        ):
            return same_equation(gold, relation(symbol("y"), "=", answer))
        return compare(gold.args[1], answer) if reports_value(gold) and len(symbols(gold)) == 1 else _KINDS
    if not is_equation(gold):
        if their_name is None and reports_value(answer):
            theirs = answer.args[1]
        return _KINDS if is_equation(theirs) else compare(gold, theirs)
    if our_name is not None and their_name is not None:
        if our_name.op == their_name.op == ours.op == theirs.op == "bracket":
            return _match_up(_assignments(our_name, ours), _assignments(their_name, theirs), compare)
        # Which letter an answer picks for a matrix or a set is its own affair.
        is_object = ours.op in _OBJECTS or has(ours, "matrix", "cases")
        if same_name(our_name, their_name) or (is_object and all(map(is_letter, (our_name, their_name)))):
            verdict = compare(ours, theirs)
            if verdict or not symbols(our_name) & symbols(ours, theirs) - symbols(*our_name.args):
                return verdict
    if has(gold, "matrix", "bracket") or has(answer, "matrix", "bracket"):
        return best([_in_order(gold.args, sides) for sides in (answer.args, answer.args[::-1])]) or Verdict(
            None, "matrix equations are compared side by side"
        )
    verdict = same_equation(gold, answer)
    if (
        verdict
        and our_name is not None
        and their_name is None
        and not symbols(ours)
        and not is_one_step(answer)
    ):
        return Verdict(None, "the equation has the right solution, but is not solved")
    return verdict


def _assignments(names: Node, values: Node) -> list[Node]:
    """`(x, y) = (1, 2)` is `x = 1, y = 2`."""
    if len(names.args) != len(values.args):
        raise Undecided("a tuple of names does not fit its values")
    return [relation(name, "=", value) for name, value in zip(names.args, values.args, strict=True)]


def _values(gold: Node, answer: Node) -> Verdict:
    if gold.op == answer.op == "bracket":
        closed = {"()", "[]", "⟨⟩"}
        vectors = {gold.text, answer.text} <= closed and (
            len(gold.args) > 2 or "⟨⟩" in (gold.text, answer.text)
        )
        return (
            _in_order(gold.args, answer.args)
            if vectors or gold.text == answer.text
            else decided(False, "brackets")
        )
    for tree, other in ((gold, answer), (answer, gold)):
        if tree.op == "bracket" and tree.text in ("(]", "[)"):
            return _KINDS
        if tree.op == "bracket" and other.op == "matrix" and len(other.args) == 1:
            return _in_order(*((tree.args, other.args[0].args)[:: 1 if tree is gold else -1]))
    if gold.op == answer.op == "ratio":
        return _in_order(
            *([node("div", term, tree.args[0]) for term in tree.args] for tree in (gold, answer))
        )
    ours, theirs = _without_constant(gold), _without_constant(answer)
    if ours is not None and theirs is not None:
        return _antiderivatives(ours, theirs)
    verdict = _attempt(same_quantity, gold, answer)
    if verdict.equivalent is None and gold.op == answer.op == "cases":
        return _match_up(gold.args, answer.args, _alike) or verdict
    return verdict


def _antiderivatives(gold: Node, answer: Node) -> Verdict:
    """They may differ by a constant."""
    verdict, gap = same_quantity(gold, answer), difference(gold, answer)
    if verdict.equivalent is False and symbols(gap) == {"x"} and not same_expression(gap, node("neg", gap)):
        return _attempt(same_expression, gap, substitute(gap, {"x": symbol("#")})) or verdict
    return verdict


def _without_constant(tree: Node) -> Node | None:
    """The rest of an antiderivative that ends on `+ C`."""
    if tree.op != "add" or tree.args[-1] not in (symbol("C"), symbol("K")):
        return None
    rest = node("add", *tree.args[:-1])
    return rest if symbols(rest) & COORDINATES and tree.args[-1].text not in symbols(rest) else None


# Collections whose order does not matter.


_LISTS = ("list", "or", "and")


def _is_list(tree: Node) -> bool:
    return tree.op in _LISTS or tree.op == "set" or has(tree, "plusminus")


def _as_items(tree: Node) -> list[Node]:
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
    return _as_items(item.args[0] if item.op == "label" and has(item, "plusminus") else item)


def _match_up(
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


# Answers and labels that are words.


_FILLERS = word_set("the a an of answer final value so we it is are therefore thus only")


def _content(text: str) -> list[str]:
    words = re.findall(r"\w+(?:'\w+)?", text.replace("§", "").casefold())
    return [word for word in words if word not in _FILLERS] or words


def same_words(gold: str, answer: str) -> Verdict:
    ours, theirs = _content(gold), _content(answer)
    if ours == theirs or ("".join(ours) == "".join(theirs)):
        return decided(True, "words")
    if len(ours) == len(theirs) == 1:
        return decided(False, "words")
    return Verdict(None, "the words differ, though their meaning may not")


def _same_labels(gold: str, answer: str) -> bool:
    """Whether one label says no more than the other, as "max" and "the maximum value" do."""
    ours, theirs = (
        {word[:3] for word in _content(label) if word not in _FILLERS} for label in (gold, answer)
    )
    return ours <= theirs or theirs <= ours
