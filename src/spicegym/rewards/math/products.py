r"""Factors written side by side: which multiply, and which are a function and its argument.

`\sin 2x \cos x` is sin(2x)·cos(x), `\sin(x) y` is sin(x)·y, `f(x + 1)` is a value and `a(x + 1)` a product.
"""

from collections.abc import Sequence
from fractions import Fraction

from spicegym.rewards.math.tree import CONSTANTS, Node, has, is_equation, literal, node, number, symbol
from spicegym.rewards.math.verdict import Undecided
from spicegym.rewards.math.vocabulary import OPERATORS, TRIGONOMETRIC

_BIG_OPERATORS = ("sum", "prod", "int", "oint", "iint", "lim")
_UNEVALUATED = ("∇", "∂", *OPERATORS)


def juxtapose(factors: Sequence[Node]) -> Node:
    done: list[Node] = []
    rest = list(factors)
    while rest:
        factor = rest.pop(0)
        if _head(factor).op == "function":
            factor = _apply_function(factor, rest)
        elif factor.op == "symbol" and rest and _is_applied(factor.text, _core(rest[0])):
            name = factor.text
            arguments = _arguments(_core(rest[0]))
            known = name == "Γ" and len(arguments) == 1
            value = node("call", *arguments, text="gamma") if known else node("apply", *arguments, text=name)
            factor = _with_core(rest.pop(0), value)
        elif factor.op == "pow" and factor.args[0] == symbol("f") and rest and _is_applied("f", rest[0]):
            factor = node("apply", factor.args[1], *_arguments(rest.pop(0)), text="f^")
        elif done and done[-1].op == "number" and _core(factor).op == "number":
            raise Undecided("two numbers stand side by side")
        done.append(factor)
    return done[0] if len(done) == 1 else node("mul", *done)


def _head(factor: Node) -> Node:
    while factor.op in ("pow", "subscript"):
        factor = factor.args[0]
    return factor


def _core(factor: Node) -> Node:
    return factor.args[0] if factor.op == "pow" else factor


def _with_core(factor: Node, core: Node) -> Node:
    return node("pow", core, factor.args[1]) if factor.op == "pow" else core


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
    if _core(first).op in ("paren", "bracket", "set"):
        value = _with_core(first, _call(name, _arguments(_core(first)), index))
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
