"""Sets as conditions: `x ∈ [0, 1) ∪ {2}` becomes `(0 ≤ x and x < 1) or x = 2`."""

from collections.abc import Sequence
from fractions import Fraction

from spicegym.rewards.math import arithmetic
from spicegym.rewards.math.evaluate import Evaluator
from spicegym.rewards.math.symbolic import is_linear_in
from spicegym.rewards.math.tree import (
    CONDITIONS,
    Node,
    difference,
    has,
    is_equation,
    literal,
    node,
    number,
    relation,
    rewrite,
    substitute,
    symbols,
    walk,
)
from spicegym.rewards.math.verdict import Undecided

_SIGN_OF_DOMAIN = {"+": "<", "≥0": "≤", "0": "≤"}
_MAX_SIGNS = 4
_ENUMERATED = range(-40, 41)


def expand_signs(tree: Node) -> list[Node]:
    """Each reading of a tree with ± in it. The signs are independent, unless there is also a ∓."""
    signs = [part.text for part in walk(tree) if part.op == "plusminus"]
    if not signs:
        return [tree]
    if len(signs) > _MAX_SIGNS:
        raise Undecided("it has too many ± signs")
    return [
        _choose_signs(tree, choice, "∓" in signs) for choice in range(2 if "∓" in signs else 2 ** len(signs))
    ]


def _choose_signs(tree: Node, choice: int, linked: bool) -> Node:
    flips = (choice if linked else choice >> place & 1 for place in range(_MAX_SIGNS))

    def choose(part: Node) -> Node:
        if part.op != "plusminus":
            return part
        return node("neg", *part.args) if next(flips) != (part.text == "∓") else part.args[0]

    return rewrite(tree, choose)


def lower_cases(tree: Node) -> Node:
    """The tree with the condition of every branch in the form that an `Evaluator` tests."""

    def lower_rows(part: Node) -> Node:
        if part.op != "cases":
            return part
        rows = (row.args for row in part.args)
        return node(
            "cases", *(node("row", v, test if test.op == "otherwise" else lower(test)) for v, test in rows)
        )

    return rewrite(tree, lower_rows) if has(tree, "cases") else tree


def lower(condition: Node) -> Node:
    op, args = condition.op, condition.args
    if op == "list":
        return _lower_list(args)
    if op in ("and", "or", "not"):
        return node(op, *map(lower, args))
    if op == "where":
        return node("and", *map(lower, args))
    if op not in CONDITIONS:
        raise Undecided("a condition is not understood")
    if condition.text == "∈":
        return contains(args[1], args[0])
    return node("and" if condition.text == "≠" else "or", *expand_signs(condition))


def _lower_list(items: Sequence[Node]) -> Node:
    """Commas mean "and", but the items of `x = 1, 2`, `x ≠ 1, 2` and `j, k ∈ ℤ` share one relation."""
    groups: list[list[Node]] = []
    for index, item in enumerate(items):
        following = next((later for later in items[index:] if later.op != "symbol"), item)
        if item.op == "symbol" and following.text == "∈":
            groups.append([relation(item, "∈", following.args[1])])
        elif item.op in CONDITIONS or item.op == "where" or not groups:
            repeats = groups and is_equation(item) and is_equation(groups[-1][0])
            if repeats and item.args[0] == groups[-1][0].args[0]:
                groups[-1].append(item)
            else:
                groups.append([item])
        elif groups[-1][0].op == "relation" and groups[-1][0].text in "=≠":
            groups[-1].append(relation(groups[-1][0].args[0], groups[-1][0].text, item))
        else:
            raise Undecided("a condition is not understood")
    return node(
        "and", *(node("or" if is_equation(group[0]) else "and", *map(lower, group)) for group in groups)
    )


def contains(collection: Node, element: Node) -> Node:
    op, args = collection.op, collection.args
    if op in ("union", "intersect"):
        return node("or" if op == "union" else "and", *(contains(part, element) for part in args))
    if op == "minus":
        return node("and", contains(args[0], element), node("not", contains(args[1], element)))
    if op == "set":
        return node("or", *(_equals(element, member) for item in args for member in expand_signs(item)))
    if op == "builder":
        return _in_builder(args[0], args[1], element)
    if element.op == "bracket":
        size = len(element.args)
        factors = [args[0]] * size if op == "pow" and literal(args[1]) == size else _factors(collection)
        if len(factors) == size:
            return node("and", *map(contains, factors, element.args))
    elif op == "bracket" and len(args) == 2 and collection.text[0] != "⟨":
        return _in_interval(collection, element)
    elif op == "domain" and collection.text[0] != "Q":
        return _in_domain(collection.text, element)
    elif op == "unit":
        return contains(args[0], element)
    elif op == "mul" and args[-1] == node("domain", text="Z"):
        return node("integer", node("div", element, node("mul", *args[:-1])))
    elif op == "add" and len(args) == 2 and has(collection, "domain"):
        lattice, offset = args if has(args[0], "domain") else args[::-1]
        return contains(lattice, difference(element, offset))
    raise Undecided("a set is not understood")


def _factors(product: Node) -> list[Node]:
    return [part for side in product.args for part in _factors(side)] if product.op == "mul" else [product]


def _equals(element: Node, member: Node) -> Node:
    if element.op == member.op == "bracket" and len(element.args) == len(member.args):
        return node("and", *map(_equals, element.args, member.args))
    if "bracket" in (element.op, member.op) or member.op in CONDITIONS:
        raise Undecided("the members of the sets are of different kinds")
    return relation(element, "=", member)


def _in_interval(interval: Node, element: Node) -> Node:
    low, high = interval.args
    if not symbols(interval):
        at = Evaluator({})
        if arithmetic.compare(at.number(low), at.number(high)) >= (interval.text == "[]"):
            raise Undecided("the ends of an interval are out of order")
    above = relation(low, "≤" if interval.text[0] == "[" else "<", element)
    return node("and", above, relation(element, "≤" if interval.text[1] == "]" else "<", high))


def _in_domain(name: str, element: Node) -> Node:
    kind, limit = name[0], name[1:]
    tests = [] if kind == "C" else [node("real" if kind == "R" else "integer", element)]
    if kind == "N" and limit in ("", "*"):
        limit = "+"
    if limit in _SIGN_OF_DOMAIN:
        tests.append(relation(number(0), _SIGN_OF_DOMAIN[limit], element))
    elif limit:
        tests.append(relation(element, {"-": "<", "≤0": "≤"}.get(limit, "≠"), number(0)))
    return node("and", *tests)


def _in_builder(pattern: Node, condition: Node, element: Node) -> Node:
    tests = [lower(condition)]
    if pattern.op == "relation" and pattern.text == "∈":
        pattern, tests = pattern.args[0], [*tests, lower(pattern)]
    elif is_equation(pattern):
        pattern = pattern.args[1]
    if has(pattern, "plusminus") or pattern.op == "list":
        patterns = [
            one
            for item in (pattern.args if pattern.op == "list" else [pattern])
            for one in expand_signs(item)
        ]
        return node("or", *(_in_image(one, node("and", *tests), element) for one in patterns))
    return _in_image(pattern, node("and", *tests), element)


def _in_image(pattern: Node, test: Node, element: Node) -> Node:
    """Solve `pattern = element` for the bound variables, and put them into the test."""
    parts, targets = (tree.args if tree.op == "bracket" else (tree,) for tree in (pattern, element))
    if len(parts) != len(targets):
        raise Undecided("the members of the sets are of different kinds")
    if pattern.op == "symbol" and (defined := _definition(pattern, test)):
        return _in_image(*defined, element)
    bound = (
        symbols(pattern) if all(part.op == "symbol" for part in parts) else symbols(pattern) & symbols(test)
    )
    values: dict[str, Node] = {}
    tests = [test]
    for part, target in zip(parts, targets, strict=True):
        unknown = sorted(symbols(part) & bound - values.keys())
        if not unknown:
            tests.append(relation(part, "=", target))
        elif len(unknown) == 1 and is_linear_in(part, unknown[0]):
            at_zero, at_one = (substitute(part, {**values, unknown[0]: number(x)}) for x in (0, 1))
            solved = node("div", difference(target, at_zero), difference(at_one, at_zero))
            values[unknown[0]] = target if part.op == "symbol" else solved
        else:
            return contains(_enumerated(pattern, test), element)
    return substitute(node("and", *tests), values)


def _definition(name: Node, test: Node) -> tuple[Node, Node] | None:
    """`{x : x = 2k, k ∈ ℤ}` is `{2k : k ∈ ℤ}`."""
    counters = symbols(*(part for part in walk(test) if part.op == "integer")) - {name.text}
    equations = [part for part in walk(test) if is_equation(part) and part.args[0] == name]
    if len(equations) != 1 or not symbols(equations[0]) & counters or has(test, "not"):
        return None
    return equations[0].args[1], substitute(test, {name.text: equations[0].args[1]})


def _enumerated(pattern: Node, test: Node) -> Node:
    """The members of `{k² : k = 1, 2, 3}` and its like, whose one index takes a few small whole values."""
    names = sorted(symbols(test))
    limits = [
        literal(side)
        for part in walk(test)
        if part.op == "relation"
        for side in part.args
        if not symbols(side)
    ]
    if len(names) == 1 and all(
        limit is not None and limit.denominator == 1 and abs(limit) < 40 for limit in limits
    ):
        taken = [k for k in _ENUMERATED if Evaluator({names[0]: Fraction(k)}).holds(test)]
        between = any(Evaluator({names[0]: k + Fraction(1, 7)}).holds(test) for k in _ENUMERATED)
        if taken and not between and max(map(abs, taken)) < _ENUMERATED[-1] - 8:
            return node("set", *(substitute(pattern, {names[0]: number(k)}) for k in taken))
    raise Undecided("the members of a set cannot be worked out")
