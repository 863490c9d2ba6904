"""Recognising an object by its shape: a list that is a piecewise function, nested lists that are a matrix."""

from collections.abc import Sequence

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
    symbol,
    symbols,
)
from spicegym.rewards.math.verdict import Undecided

_MAX_PROGRESSION = 200
_TRANSPOSES = {"T": "transpose", "t": "transpose", "†": "adjoint"}


def as_list(items: Sequence[Node]) -> Node:
    """Comma-separated items. "x if x > 0, 0 otherwise" is one function."""
    if all(item.op == "where" and not is_declaration(item.args[1]) for item in items):
        values = [item.args[0] for item in items]
        name = values[0].args[0] if is_equation(values[0]) else None
        values = [
            value.args[1] if is_equation(value) and value.args[0] == name else value for value in values
        ]
        cases = node("cases", *(node("row", v, item.args[1]) for v, item in zip(values, items, strict=True)))
        return cases if name is None else relation(name, "=", cases)
    return node("list", *items)


def as_cases(rows: Sequence[Node]) -> Node:
    """A `cases` or `aligned` environment: a piecewise function, or a system of relations."""
    if all(len(row.args) == 1 and row.args[0].op in CONDITIONS for row in rows):
        return node("list", *(row.args[0] for row in rows)) if len(rows) > 1 else rows[0].args[0]
    branches = []
    for row in rows:
        single = len(row.args) == 1 and row.args[0].op in ("where", "list")
        value, *conditions = row.args[0].args if single else row.args
        if not conditions:
            raise Undecided("a branch has no condition")
        branches.append(
            node("row", value, conditions[0] if len(conditions) == 1 else node("and", *conditions))
        )
    return node("cases", *branches)


def is_declaration(tree: Node) -> bool:
    """Whether it only says what kind of number a variable is, as in k ∈ ℤ."""
    if tree.op in ("list", "and"):
        return all(is_declaration(part) or part.op == "symbol" for part in tree.args)
    return (
        tree.op == "relation"
        and tree.text == "∈"
        and (tree.args[0].op, tree.args[1].op) == ("symbol", "domain")
    )


def reshape(tree: Node) -> Node:
    """The last pass over a parsed tree, from the leaves up."""
    op, args = tree.op, tree.args
    if op in ("paren", "group"):
        return args[0]
    if op == "function":
        raise Undecided("it does not fit the grammar")
    if op == "subscript":
        return node("apply", *args, text="_")
    if op in ("add", "mul"):
        return _keep_order(_anchor_dots(tree))
    if op == "bracket":
        if tree.text == "[]" and all((row.text, len(row.args)) == ("[]", len(args[0].args)) for row in args):
            return node("matrix", *(node("row", *row.args) for row in args))
    elif op == "pow" and args[1].op == "symbol" and args[1].text in _TRANSPOSES:
        base = node("matrix", node("row", *args[0].args)) if args[0].op == "bracket" else args[0]
        if base.op == "matrix":
            return node("call", base, text=_TRANSPOSES[args[1].text])
    elif op == "set" and any(item.op == "dots" for item in args):
        return _progression(args) or tree
    elif op == "list":
        return _reshape_list(tree)
    return tree


def _anchor_dots(tree: Node) -> Node:
    """The dots of `a + b + … + z` stand for something that only the terms around them determine."""
    terms = list(tree.args)
    for index, term in enumerate(tree.args):
        if term.op == "dots" or (term.op == "neg" and term.args[0].op == "dots"):
            around = [other for other in tree.args[max(0, index - 2) : index + 2] if not has(other, "dots")]
            terms[index] = node("apply", *around, text=f"… {tree.op} {term.op}")
    return tree._replace(args=tuple(terms))


def _keep_order(tree: Node) -> Node:
    """Nobody writes `PDP⁻¹`, `AᵀB` or `AB - BA` of numbers, so those factors do not commute."""
    if tree.op == "mul":
        capitals = _capitals(tree)
        transposed = any(
            f.op == "pow" and f.args[1] == symbol("T") and f.args[0].text.isupper() for f in tree.args
        )
        return (
            _in_order(tree)
            if len(capitals) > 1 and (transposed or len(set(capitals)) < len(capitals))
            else tree
        )
    products = [term.args[0] if term.op == "neg" else term for term in tree.args]
    orders = {tuple(_capitals(product)) for product in products if product.op == "mul"}
    if len({frozenset(order) for order in orders}) == len(orders):
        return tree
    return rewrite(tree, lambda part: _in_order(part) if part.op == "mul" else part)


def _capitals(product: Node) -> list[str]:
    bases = (factor.args[0] if factor.op == "pow" else factor for factor in product.args)
    return [base.text for base in bases if base.op == "symbol" and base.text.removeprefix("\\hat").isupper()]


def _in_order(product: Node) -> Node:
    return node("apply", *product.args, text="… in order")


def _reshape_list(tree: Node) -> Node:
    items = list(tree.args)
    if any(item.op == "dots" for item in items):
        name = items[0].args[0] if is_equation(items[0]) else None
        members = _progression(items if name is None else [items[0].args[1], *items[1:]])
        if members and members.op == "set" and name is None:
            return node("list", *members.args)
        return tree if members is None else members if name is None else relation(name, "∈", members)
    declarations: list[Node] = []
    if items[-1].op == "where" and is_declaration(items[-1].args[1]):
        items[-1], declaration = items[-1].args
        declarations.append(declaration)
    while len(items) > 1 and is_declaration(items[-1]) and symbols(items[-1]) <= symbols(*items[:-1]):
        declarations.append(items.pop())
        while len(items) > 1 and items[-1].op == "symbol":
            declarations.append(relation(items.pop(), "∈", declarations[-1].args[-1]))
    if not declarations:
        return tree
    body = items[0] if len(items) == 1 else node("list", *items)
    return node("where", body, declarations[0] if len(declarations) == 1 else node("and", *declarations))


def _progression(items: Sequence[Node]) -> Node | None:
    """The set that `1, 3, …, 9`, `2, 4, 6, …` or `…, -2, 0, 2, …` stands for."""
    open_below = items[0].op == "dots"
    items = items[open_below:]
    gap = next((index for index, item in enumerate(items) if item.op == "dots"), None)
    if not gap:
        return None
    head = [value for item in items[:gap] if (value := literal(item)) is not None]
    tail = items[gap + 1 :]
    if len(head) != gap or (not tail and gap < 3) or any(item.op == "dots" for item in tail):
        return None
    step = head[1] - head[0] if gap > 1 else 1
    if step == 0 or any(value != head[0] + step * index for index, value in enumerate(head)):
        return None
    index = symbol("index")
    conditions = [relation(index, "∈", node("domain", text="Z" if open_below else "Z≥0"))]
    last = literal(tail[-1]) if tail else None
    if last is not None and not open_below:
        count = (last - head[0]) / step
        ending = [last - step * back for back in reversed(range(len(tail)))]
        if count.denominator != 1 or count < gap or ending != [literal(item) for item in tail]:
            return None
        if count <= _MAX_PROGRESSION:
            return node("set", *(number(head[0] + step * k) for k in range(int(count) + 1)))
    elif len(tail) > 1 or (tail and step != 1):
        return None
    if tail:
        conditions.append(
            relation(index, "≤", node("div", difference(tail[-1], number(head[0])), number(step)))
        )
    pattern = node("add", number(head[0]), node("mul", number(step), index))
    return node("builder", pattern, node("and", *conditions))
