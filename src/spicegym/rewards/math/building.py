"""What each piece of notation means, as a part of the tree."""

import re
from fractions import Fraction
from itertools import pairwise

from spicegym.rewards.math.shapes import as_cases
from spicegym.rewards.math.tree import SETS, Node, difference, node, number, relation, symbol
from spicegym.rewards.math.verdict import Undecided

_MAX_DECIMAL_EXPONENT = 5000
_FENCES = {"⌊": "floor", "⌈": "ceil", "‖": "norm"}
_SET_OPERATIONS = {"∪": "union", "∩": "intersect"}
_HALF = number(Fraction(1, 2))


def label(words: str, value: Node) -> Node:
    return node("label", value, text=words.removeprefix("\\label{").removesuffix("}"))


def relations(sides: list[Node], signs: list[str]) -> Node:
    if len(signs) > 1 and set(signs) <= {"=", "≈"}:
        return node("chain", *sides)
    links = [_link(left, sign, right) for (left, right), sign in zip(pairwise(sides), signs, strict=True)]
    return links[0] if len(links) == 1 else node("and", *links, text="chain")


def parity(value: Node, parity: str) -> Node:
    return node("integer", node("div", difference(value, number(int(parity == "odd"))), number(2)))


def set_operation(left: Node, sign: str, right: Node) -> Node:
    op = _SET_OPERATIONS.get(sign, "minus")
    return node(op, *(left.args if left.op == op != "minus" else [left]), right)


def ratio(*terms: Node) -> Node:
    return node("div" if len(terms) == 2 else "ratio", *terms)


def total(terms: list[Node], signs: list[str]) -> Node:
    if signs == ["-"] and terms[1].op in SETS:
        return node("minus", *terms)
    return node("add", terms[0], *map(signed, signs, terms[1:]))


def signed(sign: str, value: Node) -> Node:
    if sign in "±∓":
        return node("plusminus", value, text=sign)
    return node("neg", value) if sign == "-" else value


def times(left: Node, sign: str, right: Node) -> Node:
    if sign == "⨯":
        return node("apply", left, right, text="⨯")
    if sign not in "/÷":
        return node("mul", left, right, text="×" if sign == "×" else "·")
    numeric = left.op == "number" or (left.op == "neg" and left.args[0].op == "number")
    if numeric and right.op == "mul" and right.args[0].op == "number":  # 1/2x is half of x.
        return node("mul", node("div", left, right.args[0]), *right.args[1:])
    return node("div", left, right)


def postfix(value: Node, sign: str) -> Node:
    if sign != "!":
        return node("percent" if sign == "%" else "degree", value)
    if value.op == "call" and value.text == "factorial":
        return node("call", *value.args, text="factorial2")
    return node("call", value, text="factorial")


def numeral(digits: str) -> Node:
    head, _, period = re.sub("[ {}]", "", digits).partition("\\bar")
    if period:
        scale = 10 ** len(head.partition(".")[2]) * (10 ** len(period) - 1)
        return number(Fraction(f"0{head}0") + Fraction(int(period), scale))
    mantissa, _, exponent = head.lower().partition("e")
    if exponent and abs(int(exponent)) > _MAX_DECIMAL_EXPONENT:
        return node("mul", numeral(mantissa), node("pow", number(10), number(int(exponent))))
    return Node("number", (), head, Fraction(int(head)) if head.isdecimal() else Fraction(head))


def mixed(text: str) -> Node:
    whole, top, bottom = map(int, re.findall(r"\d+", text))
    if top < bottom:
        return number(whole + Fraction(top, bottom))
    return node("mul", number(whole), node("div", number(top), number(bottom)))


def based(text: str) -> Node:
    digits, _, base = re.sub("[ {}]", "", text).partition("_")
    try:
        return Node("based", (), digits if base else "", Fraction(int(digits, int(base or 0))))
    except ValueError:
        raise Undecided("its digits do not fit their base") from None


def variable(name: str) -> Node:
    if name in ("\\barz", "\\barw"):
        return node("call", symbol(name[-1]), text="conj")
    return symbol(name)


def domain(text: str) -> Node:
    return node("domain", text=re.sub(r"\\mathbb|[ {}_^]", "", text).replace(">0", "+").replace("<0", "-"))


def bracket(opening: str, contents: Node, closing: str) -> Node:
    ends = opening + closing
    if contents.op == "list":
        return node("bracket", *contents.args, text=ends)
    if ends not in ("()", "[]", "⟨⟩"):
        raise Undecided("its brackets do not match")
    return node("apply", contents, text=ends) if ends == "⟨⟩" else node("paren", contents)


def braces(opening: str, contents: Node) -> Node:
    if contents.op == "list":
        return node("set", *contents.args)
    if contents.op == "where" and opening == "⦃":
        return node("builder", *contents.args)
    return node("set", contents) if opening == "⦃" and contents.op != "cases" else node("group", contents)


def fence(opening: str, value: Node) -> Node:
    name = "det" if value.op == "matrix" else _FENCES.get(opening, "abs")
    return node("apply" if name == "norm" else "call", value, text=name)


def root(index: Node | None, value: Node) -> Node:
    return node("group", node("pow", value, _HALF if index is None else node("div", number(1), index)))


def environment(begin: str, *rows: Node) -> Node:
    if "matrix" not in begin:
        return as_cases(rows)
    if len({len(row.args) for row in rows}) > 1:
        raise Undecided("its rows differ in length")
    matrix = node("matrix", *rows)
    return node("call", matrix, text="det") if "{vmatrix" in begin.lower() else matrix


def _link(left: Node, sign: str, right: Node) -> Node:
    if sign in "≡=≠" and right.op == "call" and right.text == "mod" and left.op != "number":
        congruent = node("integer", node("div", difference(left, right.args[0]), right.args[1]))
        return node("not", congruent) if sign == "≠" else congruent
    if sign == "∣":
        return node("integer", node("div", right, left))
    if sign == "∉":
        return node("not", relation(left, "∈", right))
    if sign in ">≥":
        return relation(right, "<" if sign == ">" else "≤", left)
    return relation(left, "=" if sign == "≡" else sign, right)
