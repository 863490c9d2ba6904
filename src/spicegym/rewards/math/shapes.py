"""What the grammar cannot tell: which factors are a function and its argument, and which object a list is."""

from collections.abc import Sequence
from fractions import Fraction

from spicegym.rewards.math.tree import (
    CONDITIONS,
    CONSTANTS,
    Node,
    difference,
    has,
    is_declaration,
    is_equation,
    literal,
    node,
    number,
    peeled,
    relation,
    rewrite,
    symbol,
    symbols,
)
from spicegym.rewards.math.verdict import Undecided
from spicegym.rewards.math.vocabulary import OPERATORS, TRIGONOMETRIC

# Factors side by side: `\sin 2x \cos x` is sin(2x)·cos(x), `\sin(x) y` is sin(x)·y,
# `f(x + 1)` is a value and `a(x + 1)` a product.


_BIG_OPERATORS = ("sum", "prod", "int", "oint", "iint", "lim")
_UNEVALUATED = ("∇", "∂", *OPERATORS)


def juxtapose(factors: Sequence[Node]) -> Node:
    done: list[Node] = []
    rest = list(factors)
    while rest:
        factor = rest.pop(0)
        if _head(factor).op == "function":
            factor = _apply_function(factor, rest)
        elif factor.op == "symbol" and rest and _is_applied(factor.text, peeled(rest[0], "pow")):
            name = factor.text
            arguments = _arguments(peeled(rest[0], "pow"))
            known = name == "Γ" and len(arguments) == 1
            value = node("call", *arguments, text="gamma") if known else node("apply", *arguments, text=name)
            factor = _with_base(rest.pop(0), value)
        elif factor.op == "pow" and factor.args[0] == symbol("f") and rest and _is_applied("f", rest[0]):
            factor = node("apply", factor.args[1], *_arguments(rest.pop(0)), text="f^")
        elif done and done[-1].op == "number" and peeled(factor, "pow").op == "number":
            raise Undecided("two numbers stand side by side")
        done.append(factor)
    return done[0] if len(done) == 1 else node("mul", *done)


def _head(factor: Node) -> Node:
    while factor.op in ("pow", "subscript"):
        factor = factor.args[0]
    return factor


def _with_base(factor: Node, base: Node) -> Node:
    return node("pow", base, factor.args[1]) if factor.op == "pow" else base


def _bare(tree: Node) -> Node:
    while tree.op in ("group", "paren"):
        tree = tree.args[0]
    return tree


def _arguments(brackets: Node) -> tuple[Node, ...]:
    return brackets.args if brackets.op in ("paren", "bracket", "set") else (brackets,)


def _is_applied(name: str, brackets: Node) -> bool:
    if brackets.op not in ("paren", "bracket") or name in CONSTANTS:
        return False
    if brackets.op == "bracket" or name in ("f", "Γ") or name.endswith("'"):
        return True
    return brackets.args[0].op in ("symbol", "number", "relation")


def _apply_function(head: Node, rest: list[Node]) -> Node:
    """Take the function's argument from the front of `rest`."""
    scripts: dict[str, Node] = {}
    while head.op != "function":
        scripts[head.op], head = _bare(head.args[1]), head.args[0]
    name, power, index = head.text, scripts.get("pow"), scripts.get("subscript")
    if not rest:
        raise Undecided("a function has no argument")
    if name in _BIG_OPERATORS:
        body = juxtapose(rest)
        rest.clear()
        return _big_operator(name, index, power, body)
    if power is not None and literal(power) == -1 and name in TRIGONOMETRIC:
        name, power = f"a{name}", None
    first = rest.pop(0)
    if peeled(first, "pow").op in ("paren", "bracket", "set"):
        value = _with_base(first, _call(name, _arguments(peeled(first, "pow")), index))
    elif _head(first).op == "function":
        value = _call(name, [_apply_function(first, rest)], index)
    else:
        argument = [first]
        while rest and first.op != "group" and name[0] not in "∇∂" and _continues_argument(rest[0]):
            argument.append(rest.pop(0))
        value = _call(name, [juxtapose(argument)], index)
    return value if power is None else node("pow", value, power)


def _continues_argument(factor: Node) -> bool:
    exponential = factor.op == "pow" and factor.args[0] == symbol("e")
    return not exponential and _head(factor).op in ("symbol", "number", "div", "degree")


def _call(name: str, arguments: Sequence[Node], index: Node | None) -> Node:
    if not arguments:
        raise Undecided("a function has no argument")
    if name == "log" and len(arguments) == 2 and index is None:
        arguments, index = arguments[:1], arguments[1]
    if name == "lg" or (name == "log" and index is not None):
        base = number(10) if index is None else index
        return node("div", node("call", *arguments, text="ln"), node("call", base, text="ln"))
    if index is not None:
        return node("apply", index, *arguments, text=f"{name}_")
    if name in ("exp", "cis", "cbrt") and len(arguments) == 1:
        if name == "cbrt":
            return node("pow", arguments[0], number(Fraction(1, 3)))
        exponent = arguments[0] if name == "exp" else node("mul", symbol("i"), arguments[0])
        return node("group", node("pow", symbol("e"), exponent))
    if name == "diag":
        size = range(len(arguments))
        rows = [node("row", *(arguments[i] if i == j else number(0) for j in size)) for i in size]
        return node("matrix", *rows)
    unknown = name.startswith(_UNEVALUATED) or (name == "det" and not has(arguments[0], "matrix"))
    return node("apply" if unknown else "call", *arguments, text="ln" if name == "log" else name)


def _big_operator(name: str, lower: Node | None, upper: Node | None, body: Node) -> Node:
    if name in ("sum", "prod") and lower and upper and is_equation(lower) and lower.args[0].op == "symbol":
        return node("series", *lower.args, upper, body, text=name)
    # An integral is never worked out: that is usually the very task.
    limits = [limit for limit in (lower, upper) if limit is not None]
    return node("apply", *limits, body, text=name)


# Objects known by their shape: a list that is a piecewise function, nested lists that are a matrix.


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
            _ordered_product(tree)
            if len(capitals) > 1 and (transposed or len(set(capitals)) < len(capitals))
            else tree
        )
    products = [peeled(term, "neg") for term in tree.args]
    orders = {tuple(_capitals(product)) for product in products if product.op == "mul"}
    if len({frozenset(order) for order in orders}) == len(orders):
        return tree
    return rewrite(tree, lambda part: _ordered_product(part) if part.op == "mul" else part)


def _capitals(product: Node) -> list[str]:
    bases = (peeled(factor, "pow") for factor in product.args)
    return [base.text for base in bases if base.op == "symbol" and base.text.removeprefix("\\hat").isupper()]


def _ordered_product(product: Node) -> Node:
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
