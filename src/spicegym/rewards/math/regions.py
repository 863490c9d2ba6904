"""Whether two inequalities, intervals or sets cover the same points, boundaries included."""

from fractions import Fraction
from itertools import chain

from spicegym.rewards.math.arithmetic import Undefined, compare, is_real
from spicegym.rewards.math.evaluate import Evaluator
from spicegym.rewards.math.expressions import constant_factor, same_expression
from spicegym.rewards.math.membership import contains, lower
from spicegym.rewards.math.probes import Space
from spicegym.rewards.math.tree import (
    CONDITIONS,
    SETS,
    Node,
    difference,
    has,
    is_declaration,
    is_equation,
    literal,
    node,
    number,
    relation,
    rewrite,
    substitute,
    symbol,
    symbols,
    walk,
)
from spicegym.rewards.math.verdict import Undecided, Verdict, decided

_COMPLEX_PARTS = ("re", "im", "conj", "arg")
_RANDOM_POINTS = 12


def is_condition(tree: Node) -> bool:
    if tree.op in ("list", "or", "and"):
        return any(map(is_condition, tree.args))
    return tree.op in CONDITIONS or (tree.op == "where" and is_condition(tree.args[0]))


def is_region(tree: Node) -> bool:
    """Whether it can only be read as a set of points, rather than as a value, a list or an equation."""
    if tree.op in ("list", "or", "and", "where"):
        return any(map(is_region, tree.args[:1] if tree.op == "where" else tree.args))
    if tree.op in CONDITIONS:
        return tree.text not in ("=", "≈")
    return (tree.op in SETS and tree.op != "set") or (
        tree.op in ("pow", "mul", "add") and has(tree, "domain")
    )


def same_region(gold: Node, answer: Node) -> Verdict:
    gold, answer = _quantified(gold), _quantified(answer)
    conditions = [tree for tree in (gold, answer) if is_condition(tree)]
    element = _element(gold, answer, conditions)
    inequalities = all(tree.op == "relation" and tree.text in "<≤" for tree in (gold, answer))
    inequalities = inequalities and not any(has(tree, "plusminus") for tree in (gold, answer))
    if inequalities and len(symbols(gold, answer)) > 1 and (verdict := _by_factor(gold, answer)) is not None:
        return verdict
    tests = [_as_condition(tree, element) for tree in (gold, answer)]
    complex_plane = any(part.text in ("C", "i", *_COMPLEX_PARTS) for part in walk(gold, answer))
    if complex_plane and any(
        part.text in ("<", "≤", *_COMPLEX_PARTS) or part.op == "real" for part in walk(*tests)
    ):
        tests, complex_plane = _in_real_and_imaginary_parts(tests, element), False
    space = Space(*tests, is_region=True)
    if not space.names:
        raise Undecided("the relations have no variable")
    if element is not None:
        # Beside the element's own coordinates, a letter is a constant such as a radius.
        space.signed = {name for name in space.names if name.partition(".")[0] in symbols(element)}
    inside = violated = 0
    for point in chain(space.boundaries(complex_plane), map(space.draw, range(_RANDOM_POINTS))):
        at = Evaluator(point, real=not complex_plane)
        holds = at.holds(tests[0])
        if holds != at.holds(tests[1]):
            return decided(False, "sets of points")
        inside += holds
        if inequalities and len(signs := _signs(tests, at)) == 2:
            violated += max(signs) > 0
            if signs[0] != signs[1] and len(symbols(gold, answer)) > 1:
                return decided(False, "cases of equality")
    if inequalities and not violated:
        # Two inequalities that always hold are not thereby the same claim.
        return _by_factor(gold, answer) or Verdict(None, "both hold wherever they are defined")
    on_a_line = len(space.names) == 1 or (element is not None and element.op == "symbol")
    if not on_a_line and (not inside or any(has(test, "integer") for test in tests)):
        raise Undecided("the sets could not be searched in full")
    if not inside and (len(space.names) > 1 or not any(tree == node("set") for tree in (gold, answer))):
        raise Undecided("no point was found in either set")
    return decided(True, "sets of points")


def _by_factor(gold: Node, answer: Node) -> Verdict | None:
    """The verdict on two inequalities, if one is a constant multiple of the other once moved to one side."""
    left, right = difference(*gold.args), difference(*answer.args)
    space = Space(left, right)
    factor = constant_factor(left, right, space)
    if factor is None or not is_real(factor):
        return None
    if space.edges or space.steps:
        exact = Fraction(float(factor)).limit_denominator(10**6) if abs(factor) < 10**9 else Fraction(0)
        if not same_expression(left, node("mul", number(exact), right)):
            return None
    return decided(factor > 0 and gold.text == answer.text, "inequalities")


def _signs(tests: list[Node], at: Evaluator) -> list[int]:
    """How the sides of each inequality compare at a point, if they are defined there."""
    inequalities = [next(part for part in walk(test) if part.text in ("<", "≤")) for test in tests]
    try:
        return [compare(*map(at.number, inequality.args)) for inequality in inequalities]
    except Undefined:
        return []


def _quantified(tree: Node) -> Node:
    """`x = π/2 + kπ, k ∈ ℤ` says that x is in a set."""
    if tree.op != "where":
        return tree
    body, condition = tree.args
    items = body.args if body.op in ("list", "or") else (body,)
    names = {item.args[0] for item in items if is_equation(item)}
    values = [item.args[1] if is_equation(item) else item for item in items]
    if not is_declaration(condition) or len(names) > 1 or any(map(is_region, values)):
        return tree
    if any(value.op == "bracket" and value.text != "()" for value in values):
        return tree
    members = node("builder", node("list", *values), condition)
    return relation(names.pop(), "∈", members) if names else members


def _element(gold: Node, answer: Node, conditions: list[Node]) -> Node | None:
    """The point whose membership is asked, or None when both sides are conditions and name their own."""
    if len(conditions) == 2:
        return None
    if conditions:
        other = answer if conditions[0] is gold else gold
        subjects = [
            part.args[0] for part in walk(conditions[0]) if part.op == "relation" and part.text == "∈"
        ]
        names = symbols(conditions[0]) - symbols(other) or symbols(conditions[0])
        if conditions[0].text == "∈":
            return subjects[0]
        if other.op == "builder" and _pattern(other).op == "bracket":
            if symbols(_pattern(other)) >= symbols(conditions[0]):
                return _pattern(other)
        elif (
            other.op == "builder"
            and _pattern(other).op == "symbol"
            and _pattern(other).text in symbols(conditions[0])
        ):
            return _pattern(other)
        elif len(names) == 1:
            return symbol(names.pop())
        raise Undecided("it is not clear which variable the set is for")
    size = max(map(_dimension, (gold, answer)))
    return symbol("#") if size == 1 else node("bracket", *(symbol(f"#{k}") for k in range(size)), text="()")


def _pattern(builder: Node) -> Node:
    pattern = builder.args[0]
    return pattern.args[0] if pattern.op in ("relation", "list") else pattern


def _dimension(collection: Node) -> int:
    op, args = collection.op, collection.args
    if op in ("builder", "set") and args:
        member = _pattern(collection) if op == "builder" else args[0]
        return len(member.args) if member.op == "bracket" else 1
    if op in ("union", "intersect", "minus"):
        return max(map(_dimension, args))
    if op == "pow" and args[0].op in ("domain", "bracket"):
        return min(max(int(literal(args[1]) or 1), 1), 8)
    return sum(map(_dimension, args)) if op == "mul" and collection.text == "×" else 1


def _as_condition(tree: Node, element: Node | None) -> Node:
    if (
        tree.op == "list"
        and all(map(is_region, tree.args))
        and len(symbols(tree)) == 1
        and is_condition(tree)
    ):
        # "x < 0, x > 1" cannot mean both.
        together = lower(tree)
        if not any(
            Evaluator(point).holds(together) for point in Space(together, is_region=True).boundaries()
        ):
            return node("or", *map(lower, tree.args))
    if is_condition(tree):
        return lower(_with_shared_subject(tree))
    assert element is not None
    if tree.op in ("list", "or", "and"):
        intervals = [item for item in tree.args if item.op == "bracket" or item.op in SETS]
        tree = (
            node("union", *intervals)
            if len(intervals) == len(tree.args) and element.op == "symbol"
            else node("set", *tree.args)
        )
    elif not is_region(tree) and tree.op not in ("bracket", "set", "unit", "mul", "pow"):
        tree = node("set", tree)
    return contains(tree, element)


def _with_shared_subject(tree: Node) -> Node:
    """In `x ∈ A or B`, B is about x too."""
    if tree.op != "or" or tree.args[0].text != "∈":
        return tree
    subject = tree.args[0].args[0]
    return node(
        "or",
        *(item if is_condition(item) else relation(subject, "∈", item) for item in tree.args),
    )


def _in_real_and_imaginary_parts(tests: list[Node], element: Node | None) -> list[Node]:
    arguments = [part for part in walk(*tests) if part.op == "call" and part.text in ("abs", *_COMPLEX_PARTS)]
    names = symbols(*arguments) if element is None else symbols(element)
    parts = {
        name: node("add", symbol(f"{name}.re"), node("mul", symbol("i"), symbol(f"{name}.im")))
        for name in names
    }

    def with_real_axis(part: Node) -> Node:
        """Order holds only between real numbers, so the real axis is a boundary."""
        if part.op != "real" and part.text not in ("<", "≤"):
            return part
        sides = [side for side in part.args if side.op != "call" and symbols(side)]
        on_axis = (relation(node("call", side, text="im"), "=", number(0)) for side in sides)
        return node("and", part, *on_axis)

    return [rewrite(substitute(test, parts), with_real_axis) for test in tests]
