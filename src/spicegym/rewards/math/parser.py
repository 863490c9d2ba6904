"""From tokens to a tree, by recursive descent. The rules stand from the loosest binding to the tightest."""

import re
from collections.abc import Callable
from fractions import Fraction
from itertools import pairwise

from spicegym.rewards.math.lexer import tokenise
from spicegym.rewards.math.shapes import as_cases, as_list, juxtapose, reshape
from spicegym.rewards.math.tree import SETS, Node, difference, node, number, relation, rewrite, symbol
from spicegym.rewards.math.verdict import Undecided

_MAX_DECIMAL_EXPONENT = 5000
_FENCES = {"⌊": "floor", "⌈": "ceil", "‖": "norm"}
_SET_OPERATIONS = {"∪": "union", "∩": "intersect"}
_HALF = number(Fraction(1, 2))


def parse(text: str) -> Node:
    parser = _Parser(text)
    return rewrite(parser.closed(parser.listing, "_FINISH"), reshape)


class _Parser:
    def __init__(self, text: str) -> None:
        self._tokens = iter(tokenise(text))
        self.kind = self._text = ""
        self.take()

    def take(self, kind: str = "") -> str:
        """The next token's text. It must be of that kind, if one is named."""
        if kind and kind != self.kind:
            raise Undecided("it does not fit the grammar")
        text = self._text
        self.kind, self._text = next(self._tokens, ("_FINISH", ""))
        return text

    def skip(self, kind: str) -> bool:
        if found := self.kind == kind:
            self.take()
        return found

    def closed(self, rule: Callable[[], Node], end: str) -> Node:
        tree = rule()
        self.take(end)
        return tree

    def series(self, rule: Callable[[], Node], separator: str) -> tuple[list[Node], list[str]]:
        """The items, and the signs between them."""
        items, signs = [rule()], []
        while self.kind == separator:
            signs.append(self.take())
            items.append(rule())
        return items, signs

    def listing(self) -> Node:
        items, commas = self.series(self.clause, "_COMMA")
        return as_list(items) if commas else items[0]

    def clause(self) -> Node:
        body = self.either()
        return node("where", body, self.either()) if self.skip("_WHERE") else body

    def either(self) -> Node:
        items, ors = self.series(self.both, "_OR")
        return node("or", *items) if ors else items[0]

    def both(self) -> Node:
        items, ands = self.series(self.item, "_AND")
        return node("and", *items) if ands else items[0]

    def item(self) -> Node:
        if self.kind == "OTHERWISE":
            self.take()
            return node("otherwise")
        label = self.take() if self.kind == "LABEL" else None
        value = node("words", text=self.take()) if self.kind == "WORDS" else self.relation()
        if label is None:
            return value
        return node("label", value, text=label.removeprefix("\\label{").removesuffix("}"))

    def relation(self) -> Node:
        sides, signs = self.series(self.region, "RELATION")
        if signs:
            return _relations(sides, signs)
        if self.kind != "PARITY":
            return sides[0]
        remainder = number(1 if self.take() == "odd" else 0)
        return node("integer", node("div", difference(sides[0], remainder), number(2)))

    def region(self) -> Node:
        tree = self.remainder()
        while self.kind == "SETOP":
            op = _SET_OPERATIONS.get(self.take(), "minus")
            tree = node(op, *(tree.args if tree.op == op != "minus" else [tree]), self.remainder())
        return tree

    def remainder(self) -> Node:
        value = self.ratio()
        return node("call", value, self.ratio(), text="mod") if self.skip("_MOD") else value

    def ratio(self) -> Node:
        terms, colons = self.series(self.quantity, "_COLON")
        return node("div" if len(terms) == 2 else "ratio", *terms) if colons else terms[0]

    def quantity(self) -> Node:
        value = self.sum()
        return node("unit", value, text=self.take()) if self.kind == "UNIT" else value

    def sum(self) -> Node:
        terms, signs = self.series(self.term, "SIGN")
        if signs == ["-"] and terms[1].op in SETS:
            return node("minus", *terms)
        return node("add", terms[0], *map(_signed, signs, terms[1:])) if signs else terms[0]

    def term(self) -> Node:
        tree = self.product()
        while self.kind == "TIMES":
            tree = _times(tree, self.take(), self.product())
        return tree

    def product(self) -> Node:
        if self.kind == "SIGN":
            return _signed(self.take(), self.product())
        factors = [self.factor()]
        while self.kind in _ATOM_STARTS:
            factors.append(self.factor())
        return juxtapose(factors) if len(factors) > 1 else factors[0]

    def factor(self) -> Node:
        tree = self.atom()
        while (kind := self.kind) in ("_CARET", "_UNDER", "POSTFIX"):
            sign = self.take()
            if kind == "POSTFIX":
                tree = _postfix(tree, sign)
            elif kind == "_CARET":
                tree = node("pow", tree, self.script())
            else:
                tree = node("subscript", tree, self.atom())
        return tree

    def script(self) -> Node:
        if self.kind == "SIGN":
            return _signed(self.take(), self.script())
        base = self.atom()
        return node("pow", base, self.script()) if self.skip("_CARET") else base

    def atom(self) -> Node:
        kind = self.kind
        text = self.take("" if kind in _ATOM_STARTS else "ATOM")
        match kind:
            case "OPEN":
                return _bracket(text, self.listing(), self.take("CLOSE"))
            case "BRACE":
                return self.braces(text)
            case "FENCE":
                value = self.closed(self.sum, "_UNFENCE")
                name = "det" if value.op == "matrix" else _FENCES.get(text, "abs")
                return node("apply" if name == "norm" else "call", value, text=name)
            case "_FRAC":
                return node("div", self.atom(), self.atom())
            case "_BINOM":
                return node("call", self.atom(), self.atom(), text="binomial")
            case "_SQRT":
                exponent = _HALF
                if self.skip("_INDEX"):
                    exponent = node("div", number(1), self.closed(self.sum, "CLOSE"))
                return node("group", node("pow", self.atom(), exponent))
            case "BEGIN":
                rows, _ = self.series(self.row, "_ROW")
                self.take("_END")
                return _environment(text, *rows)
        return _LEAVES[kind](text)

    def braces(self, opening: str) -> Node:
        if self.skip("_UNBRACE"):
            return node("set")
        contents = self.listing()
        if self.skip("_SUCH"):
            return node("builder", contents, self.closed(self.listing, "_UNBRACE"))
        self.take("_UNBRACE")
        if contents.op == "list":
            return node("set", *contents.args)
        if opening != "⦃" or contents.op == "cases":
            return node("group", contents)
        return node("builder", *contents.args) if contents.op == "where" else node("set", contents)

    def row(self) -> Node:
        return node("row", *self.series(self.listing, "_CELL")[0])


# What each piece of notation means, as a part of the tree.


def _relations(sides: list[Node], signs: list[str]) -> Node:
    if len(signs) > 1 and set(signs) <= {"=", "≈"}:
        return node("chain", *sides)
    links = [_link(left, sign, right) for (left, right), sign in zip(pairwise(sides), signs, strict=True)]
    return links[0] if len(links) == 1 else node("and", *links, text="chain")


def _signed(sign: str, value: Node) -> Node:
    if sign in "±∓":
        return node("plusminus", value, text=sign)
    return node("neg", value) if sign == "-" else value


def _times(left: Node, sign: str, right: Node) -> Node:
    if sign == "⨯":
        return node("apply", left, right, text="⨯")
    if sign not in "/÷":
        return node("mul", left, right, text="×" if sign == "×" else "·")
    numeric = left.op == "number" or (left.op == "neg" and left.args[0].op == "number")
    if numeric and right.op == "mul" and right.args[0].op == "number":  # 1/2x is half of x.
        return node("mul", node("div", left, right.args[0]), *right.args[1:])
    return node("div", left, right)


def _postfix(value: Node, sign: str) -> Node:
    if sign != "!":
        return node("percent" if sign == "%" else "degree", value)
    if value.op == "call" and value.text == "factorial":
        return node("call", *value.args, text="factorial2")
    return node("call", value, text="factorial")


def _numeral(digits: str) -> Node:
    head, _, period = re.sub("[ {}]", "", digits).partition("\\bar")
    if period:
        scale = 10 ** len(head.partition(".")[2]) * (10 ** len(period) - 1)
        return number(Fraction(f"0{head}0") + Fraction(int(period), scale))
    mantissa, _, exponent = head.lower().partition("e")
    if exponent and abs(int(exponent)) > _MAX_DECIMAL_EXPONENT:
        return node("mul", _numeral(mantissa), node("pow", number(10), number(int(exponent))))
    return Node("number", (), head, Fraction(int(head)) if head.isdecimal() else Fraction(head))


def _mixed(text: str) -> Node:
    whole, top, bottom = map(int, re.findall(r"\d+", text))
    if top < bottom:
        return number(whole + Fraction(top, bottom))
    return node("mul", number(whole), node("div", number(top), number(bottom)))


def _based(text: str) -> Node:
    digits, _, base = re.sub("[ {}]", "", text).partition("_")
    try:
        return Node("based", (), digits if base else "", Fraction(int(digits, int(base or 0))))
    except ValueError:
        raise Undecided("its digits do not fit their base") from None


def _variable(name: str) -> Node:
    if name in ("\\barz", "\\barw"):
        return node("call", symbol(name[-1]), text="conj")
    return symbol(name)


def _domain(text: str) -> Node:
    return node("domain", text=re.sub(r"\\mathbb|[ {}_^]", "", text).replace(">0", "+").replace("<0", "-"))


def _bracket(opening: str, contents: Node, closing: str) -> Node:
    ends = opening + closing
    if contents.op == "list":
        return node("bracket", *contents.args, text=ends)
    if ends not in ("()", "[]", "⟨⟩"):
        raise Undecided("its brackets do not match")
    return node("apply", contents, text=ends) if ends == "⟨⟩" else node("paren", contents)


def _environment(begin: str, *rows: Node) -> Node:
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


_LEAVES: dict[str, Callable[[str], Node]] = {
    "NUMBER": _numeral,
    "MIXED": _mixed,
    "BASED": _based,
    "SYMBOL": _variable,
    "DOMAIN": _domain,
    "FUNCTION": lambda name: node("function", text=name),
    "DOTS": lambda _: node("dots"),
    "EMPTY": lambda _: node("set"),
}
_ATOM_STARTS = {*_LEAVES, "OPEN", "BRACE", "FENCE", "BEGIN", "_FRAC", "_BINOM", "_SQRT"}
