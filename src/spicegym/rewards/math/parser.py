"""From tokens to a tree, by recursive descent. The rules stand from the loosest binding to the tightest."""

from collections.abc import Callable

from spicegym.rewards.math import building as build
from spicegym.rewards.math.lexer import tokenise
from spicegym.rewards.math.products import juxtapose
from spicegym.rewards.math.shapes import as_list, reshape
from spicegym.rewards.math.tree import Node, node, rewrite
from spicegym.rewards.math.verdict import Undecided

_LEAVES: dict[str, Callable[[str], Node]] = {
    "NUMBER": build.numeral,
    "MIXED": build.mixed,
    "BASED": build.based,
    "SYMBOL": build.variable,
    "DOMAIN": build.domain,
    "FUNCTION": lambda name: node("function", text=name),
    "DOTS": lambda _: node("dots"),
    "EMPTY": lambda _: node("set"),
}
_ATOM_STARTS = {*_LEAVES, "OPEN", "BRACE", "FENCE", "BEGIN", "_FRAC", "_BINOM", "_SQRT"}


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
        return value if label is None else build.label(label, value)

    def relation(self) -> Node:
        sides, signs = self.series(self.region, "RELATION")
        if signs:
            return build.relations(sides, signs)
        return build.parity(sides[0], self.take()) if self.kind == "PARITY" else sides[0]

    def region(self) -> Node:
        tree = self.remainder()
        while self.kind == "SETOP":
            tree = build.set_operation(tree, self.take(), self.remainder())
        return tree

    def remainder(self) -> Node:
        value = self.ratio()
        return node("call", value, self.ratio(), text="mod") if self.skip("_MOD") else value

    def ratio(self) -> Node:
        terms, colons = self.series(self.quantity, "_COLON")
        return build.ratio(*terms) if colons else terms[0]

    def quantity(self) -> Node:
        value = self.sum()
        return node("unit", value, text=self.take()) if self.kind == "UNIT" else value

    def sum(self) -> Node:
        terms, signs = self.series(self.term, "SIGN")
        return build.total(terms, signs) if signs else terms[0]

    def term(self) -> Node:
        tree = self.product()
        while self.kind == "TIMES":
            tree = build.times(tree, self.take(), self.product())
        return tree

    def product(self) -> Node:
        if self.kind == "SIGN":
            return build.signed(self.take(), self.product())
        factors = [self.factor()]
        while self.kind in _ATOM_STARTS:
            factors.append(self.factor())
        return juxtapose(factors) if len(factors) > 1 else factors[0]

    def factor(self) -> Node:
        tree = self.atom()
        while (kind := self.kind) in ("_CARET", "_UNDER", "POSTFIX"):
            sign = self.take()
            if kind == "POSTFIX":
                tree = build.postfix(tree, sign)
            else:
                tree = (
                    node("pow", tree, self.script())
                    if kind == "_CARET"
                    else node("subscript", tree, self.atom())
                )
        return tree

    def script(self) -> Node:
        if self.kind == "SIGN":
            return build.signed(self.take(), self.script())
        base = self.atom()
        return node("pow", base, self.script()) if self.skip("_CARET") else base

    def atom(self) -> Node:
        kind = self.kind
        text = self.take("" if kind in _ATOM_STARTS else "ATOM")
        match kind:
            case "OPEN":
                return build.bracket(text, self.listing(), self.take("CLOSE"))
            case "BRACE":
                return self.braces(text)
            case "FENCE":
                return build.fence(text, self.closed(self.sum, "_UNFENCE"))
            case "_FRAC":
                return node("div", self.atom(), self.atom())
            case "_BINOM":
                return node("call", self.atom(), self.atom(), text="binomial")
            case "_SQRT":
                return build.root(
                    self.closed(self.sum, "CLOSE") if self.skip("_INDEX") else None, self.atom()
                )
            case "BEGIN":
                rows, _ = self.series(self.row, "_ROW")
                self.take("_END")
                return build.environment(text, *rows)
        return _LEAVES[kind](text)

    def braces(self, opening: str) -> Node:
        if self.skip("_UNBRACE"):
            return node("set")
        contents = self.listing()
        if self.skip("_SUCH"):
            return node("builder", contents, self.closed(self.listing, "_UNBRACE"))
        self.take("_UNBRACE")
        return build.braces(opening, contents)

    def row(self) -> Node:
        return node("row", *self.series(self.listing, "_CELL")[0])
