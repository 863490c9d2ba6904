"""From tokens to a tree, by the LALR grammar in grammar.lark."""

import re
from collections.abc import Iterator
from fractions import Fraction
from importlib.resources import files
from itertools import pairwise
from typing import Any

from lark import Lark, Token, Transformer, UnexpectedInput, v_args
from lark.lexer import Lexer

from spicegym.rewards.math.lexer import tokenise
from spicegym.rewards.math.products import juxtapose
from spicegym.rewards.math.shapes import as_cases, as_list, reshape
from spicegym.rewards.math.tree import SETS, Node, difference, node, number, relation, rewrite, symbol
from spicegym.rewards.math.verdict import Undecided

_MAX_DECIMAL_EXPONENT = 5000
_FENCES = {"⌊": "floor", "⌈": "ceil", "‖": "norm"}
_SET_OPERATIONS = {"∪": "union", "∩": "intersect"}
_HALF = number(Fraction(1, 2))


def parse(text: str) -> Node:
    try:
        return rewrite(_PARSER.parse(text), reshape)  # type: ignore[arg-type]
    except UnexpectedInput:
        raise Undecided("it does not fit the grammar") from None


class _Tokens(Lexer):
    def __init__(self, configuration: object) -> None:
        pass

    def lex(self, text: str) -> Iterator[Token]:  # type: ignore[override]
        return (Token(kind, value) for kind, value in tokenise(text))


@v_args(inline=True)
class _Builder(Transformer[Token, Node]):
    """One method for each rule of the grammar."""

    def listing(self, *items: Node) -> Node:
        return as_list(items)

    def where(self, body: Node, condition: Node) -> Node:
        return node("where", body, condition)

    def either(self, *items: Node) -> Node:
        return node("or", *items)

    def both(self, *items: Node) -> Node:
        return node("and", *items)

    def label(self, words: str, value: Node) -> Node:
        return node("label", value, text=words.removeprefix("\\label{").removesuffix("}"))

    def words(self, words: str) -> Node:
        return node("words", text=str(words))

    def otherwise(self, _: str) -> Node:
        return node("otherwise")

    def relation(self, *parts: Any) -> Node:
        sides, signs = parts[::2], [str(sign) for sign in parts[1::2]]
        if len(signs) > 1 and set(signs) <= {"=", "≈"}:
            return node("chain", *sides)
        links = [_link(left, sign, right) for (left, right), sign in zip(pairwise(sides), signs, strict=True)]
        return links[0] if len(links) == 1 else node("and", *links, text="chain")

    def parity(self, value: Node, parity: str) -> Node:
        return node("integer", node("div", difference(value, number(int(parity == "odd"))), number(2)))

    def set_operation(self, left: Node, sign: str, right: Node) -> Node:
        op = _SET_OPERATIONS.get(sign, "minus")
        return node(op, *(left.args if left.op == op != "minus" else [left]), right)

    def modulo(self, value: Node, modulus: Node) -> Node:
        return node("call", value, modulus, text="mod")

    def ratio(self, *terms: Node) -> Node:
        return node("div" if len(terms) == 2 else "ratio", *terms)

    def unit(self, value: Node, unit: str) -> Node:
        return node("unit", value, text=str(unit))

    def sum(self, first: Node, *rest: Any) -> Node:
        if len(rest) == 2 and rest[0] == "-" and rest[1].op in SETS:
            return node("minus", first, rest[1])
        return node("add", first, *map(self.sign, rest[::2], rest[1::2]))

    def sign(self, sign: str, value: Node) -> Node:
        if sign in "±∓":
            return node("plusminus", value, text=str(sign))
        return node("neg", value) if sign == "-" else value

    def times(self, left: Node, sign: str, right: Node) -> Node:
        if sign == "⨯":
            return node("apply", left, right, text="⨯")
        if sign not in "/÷":
            return node("mul", left, right, text="×" if sign == "×" else "·")
        numeric = left.op == "number" or (left.op == "neg" and left.args[0].op == "number")
        if numeric and right.op == "mul" and right.args[0].op == "number":  # 1/2x is half of x.
            return node("mul", node("div", left, right.args[0]), *right.args[1:])
        return node("div", left, right)

    def product(self, *factors: Node) -> Node:
        return juxtapose(factors)

    def power(self, base: Node, exponent: Node) -> Node:
        return node("pow", base, exponent)

    def subscript(self, base: Node, index: Node) -> Node:
        return node("subscript", base, index)

    def postfix(self, value: Node, sign: str) -> Node:
        if sign != "!":
            return node("percent" if sign == "%" else "degree", value)
        if value.op == "call" and value.text == "factorial":
            return node("call", *value.args, text="factorial2")
        return node("call", value, text="factorial")

    def number(self, digits: str) -> Node:
        head, _, period = re.sub("[ {}]", "", digits).partition("\\bar")
        if period:
            scale = 10 ** len(head.partition(".")[2]) * (10 ** len(period) - 1)
            return number(Fraction(f"0{head}0") + Fraction(int(period), scale))
        mantissa, _, exponent = head.lower().partition("e")
        if exponent and abs(int(exponent)) > _MAX_DECIMAL_EXPONENT:
            return node("mul", self.number(mantissa), node("pow", number(10), number(int(exponent))))
        return Node("number", (), head, Fraction(int(head)) if head.isdecimal() else Fraction(head))

    def mixed(self, text: str) -> Node:
        whole, top, bottom = map(int, re.findall(r"\d+", text))
        if top < bottom:
            return number(whole + Fraction(top, bottom))
        return node("mul", number(whole), node("div", number(top), number(bottom)))

    def based(self, text: str) -> Node:
        digits, _, base = re.sub("[ {}]", "", text).partition("_")
        try:
            return Node("based", (), digits if base else "", Fraction(int(digits, int(base or 0))))
        except ValueError:
            raise Undecided("its digits do not fit their base") from None

    def symbol(self, name: str) -> Node:
        if name in ("\\barz", "\\barw"):
            return node("call", symbol(name[-1]), text="conj")
        return symbol(str(name))

    def function(self, name: str) -> Node:
        return node("function", text=str(name))

    def domain(self, text: str) -> Node:
        return node(
            "domain", text=re.sub(r"\\mathbb|[ {}_^]", "", text).replace(">0", "+").replace("<0", "-")
        )

    def dots(self, _: str) -> Node:
        return node("dots")

    def empty(self, _: str) -> Node:
        return node("set")

    def bracket(self, opening: str, contents: Node, closing: str) -> Node:
        ends = opening + closing
        if contents.op == "list":
            return node("bracket", *contents.args, text=ends)
        if ends not in ("()", "[]", "⟨⟩"):
            raise Undecided("its brackets do not match")
        return node("apply", contents, text=ends) if ends == "⟨⟩" else node("paren", contents)

    def braces(self, opening: str, contents: Node) -> Node:
        if contents.op == "list":
            return node("set", *contents.args)
        if contents.op == "where" and opening == "⦃":
            return node("builder", *contents.args)
        return node("set", contents) if opening == "⦃" and contents.op != "cases" else node("group", contents)

    def builder(self, _: str, pattern: Node, condition: Node) -> Node:
        return node("builder", pattern, condition)

    def fence(self, opening: str, value: Node) -> Node:
        name = "det" if value.op == "matrix" else _FENCES.get(opening, "abs")
        return node("apply" if name == "norm" else "call", value, text=name)

    def fraction(self, top: Node, bottom: Node) -> Node:
        return node("div", top, bottom)

    def binomial(self, top: Node, bottom: Node) -> Node:
        return node("call", top, bottom, text="binomial")

    def root(self, value: Node) -> Node:
        return node("group", node("pow", value, _HALF))

    def indexed_root(self, index: Node, _: str, value: Node) -> Node:
        return node("group", node("pow", value, node("div", number(1), index)))

    def row(self, *cells: Node) -> Node:
        return node("row", *cells)

    def environment(self, begin: str, *rows: Node) -> Node:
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


_GRAMMAR = files("spicegym.rewards.math").joinpath("grammar.lark").read_text(encoding="utf-8")
_PARSER = Lark(_GRAMMAR, start="listing", parser="lalr", lexer=_Tokens, transformer=_Builder())
