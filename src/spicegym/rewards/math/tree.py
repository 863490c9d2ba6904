"""The tree of a parsed answer.

It computes nothing when it is built, unlike a SymPy expression, so a tower of powers is safe to hold
and `x/x` keeps its gap at 0. `symbolic` turns it into SymPy objects where algebra is needed.

| op | text | args |
|---|---|---|
| number, based | the digits as written | |
| symbol, domain, words, dots, otherwise | the name | |
| add, mul, div, pow, neg, percent, degree, ratio | | operands |
| plusminus | `±` or `∓` | operand |
| call (a known function), apply (an unknown one) | its name | arguments |
| series | `sum` or `prod` | index, first, last, term |
| unit, label | the words | the value |
| bracket (a tuple or an interval) | both ends, such as `(]` | items |
| list, set, union, intersect, minus, and, or, not | | items |
| matrix, cases | | `row`s of entries, or of a value and a condition |
| builder, where | | a pattern and a condition |
| relation | `=`, `≠`, `<`, `≤`, `≈` or `∈` | both sides |
| chain (of `=` and `≈`) | | members |
| integer, real (conditions) | | operand |
"""

from collections.abc import Callable, Iterator, Mapping
from fractions import Fraction
from typing import NamedTuple

CONSTANTS = frozenset("eiπ∞")
CONDITIONS = frozenset({"relation", "and", "or", "not", "integer", "real"})
SETS = frozenset({"set", "builder", "domain", "union", "intersect", "minus"})


class Node(NamedTuple):
    op: str
    args: tuple["Node", ...] = ()
    text: str = ""
    number: Fraction = Fraction(0)


def node(op: str, *args: Node, text: str = "") -> Node:
    return Node(op, args, text)


def number(value: int | Fraction) -> Node:
    return Node("number", number=Fraction(value))


def symbol(name: str) -> Node:
    return Node("symbol", text=name)


def relation(left: Node, sign: str, right: Node) -> Node:
    return Node("relation", (left, right), sign)


def difference(left: Node, right: Node) -> Node:
    return node("add", left, node("neg", right))


def walk(*trees: Node) -> Iterator[Node]:
    stack = list(trees)
    while stack:
        tree = stack.pop()
        yield tree
        stack.extend(tree.args)


def has(tree: Node, *ops: str) -> bool:
    stack = [tree]
    while stack:
        part = stack.pop()
        if part.op in ops:
            return True
        stack += part.args
    return False


def symbols(*trees: Node) -> set[str]:
    """The names of the free variables."""
    names: set[str] = set()
    stack = list(trees)
    while stack:
        tree = stack.pop()
        if tree.op == "symbol":
            names.add(tree.text)
        elif tree.op == "series":
            names |= symbols(*tree.args) - {tree.args[0].text}
        else:
            stack.extend(tree.args)
    return names - CONSTANTS


def rewrite(tree: Node, rule: Callable[[Node], Node]) -> Node:
    """Apply `rule` to every part, from the leaves up."""
    if tree.args:
        tree = Node(tree.op, tuple([rewrite(part, rule) for part in tree.args]), tree.text)
    return rule(tree)


def substitute(tree: Node, values: Mapping[str, Node]) -> Node:
    return rewrite(tree, lambda part: values.get(part.text, part) if part.op == "symbol" else part)


def is_equation(tree: Node) -> bool:
    return tree.op == "relation" and tree.text == "="


def literal(tree: Node) -> Fraction | None:
    """The value of a number that may have a sign."""
    if tree.op == "neg" and tree.args[0].op == "number":
        return -tree.args[0].number
    return tree.number if tree.op == "number" else None


def is_declaration(tree: Node) -> bool:
    """Whether it only says what kind of number a variable is, as in k ∈ ℤ."""
    if tree.op in ("list", "and"):
        return all(is_declaration(part) or part.op == "symbol" for part in tree.args)
    return (
        tree.op == "relation"
        and tree.text == "∈"
        and (tree.args[0].op, tree.args[1].op) == ("symbol", "domain")
    )


def peeled(tree: Node, op: str) -> Node:
    """The first argument if the tree is of that kind, such as the base of a power. Otherwise the tree."""
    return tree.args[0] if tree.op == op else tree
