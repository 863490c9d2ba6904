"""Tokens for the grammar. What depends on context is settled here: bars, colons, words and units."""

import re

from spicegym.rewards.math.notation import closing_brace
from spicegym.rewards.math.units import UNAMBIGUOUS, is_unit
from spicegym.rewards.math.verdict import Undecided
from spicegym.rewards.math.vocabulary import (
    FUNCTIONS,
    MEANINGFUL_WORDS,
    OTHERWISE,
    QUALIFIERS,
    SPELLED_SYMBOLS,
    is_word,
)
from spicegym.text import word_set

Lexeme = tuple[str, str]
MAX_DEPTH = 40

_PATTERNS = {
    "BASED": r"\d[\dA-F]*_(?:\{ ?\d+ ?\}|\d+)|[A-F]+\d[\dA-F]*_\{16\}|0x[\dA-Fa-f]+|0b[01]+",
    "MIXED": r"\d+(?: ?\\frac\{\d+\}\{\d+\}| \d+/\d+(?![\d.]))(?! ?\^)",
    "NUMBER": r"\d*\.\d*\\bar ?(?:\{\d+\}|\d)|(?:\d+\.\d+|\.\d+|\d+)(?:[eE][-+]?\d+(?![\d.]))?",
    "DOMAIN": r"\\mathbb ?(?:\{ ?[RZNQC] ?\}|[RZNQC])(?:[_^](?:\{ ?(?:[-+*0]|[<>≥≤] ?0) ?\}|[-+*0]))?",
    "BEGIN": r"\\begin\{\w+\*?\}",
    "_END": r"\\end\{\w+\*?\}",
    "LABEL": r"\\label\{[^{}]*\}",
    "decorated": r"\\(?:hat|bar|tilde|mathcal|mathbb|mathfrak) ?(?:\{ ?§?[^\W\d]+ ?\}|[^\W\d])"
    r"|\\derivative\{[^{}]*\}|∠ ?[A-Z]{1,3}|Δ ?[^\W\d_]",
    "operator": r"∇ ?(?:[·×⨯]|\^ ?(?:2|\{2\}))?|∂(?:\{\w+\})?",
    "command": r"\\[A-Za-z]+",
    "letters": r"§?[A-Za-z]+(?:'§?[st]\b)?",
    "sign": r".",
}
_TOKEN = re.compile(" ?(?:" + "|".join(f"(?P<{kind}>{text})" for kind, text in _PATTERNS.items()) + ")")
_SIGNS = {
    "SIGN": "+-±∓", "TIMES": "×·*/÷⨯", "RELATION": "=≠<>≤≥≈≡∈∉", "SETOP": "∪∩∖\\", "POSTFIX": "!%°",
    "OPEN": "([⟨", "CLOSE": ")]⟩", "BRACE": "{⦃", "_UNBRACE": "}⦄", "FENCE": "⟪⌊⌈", "_UNFENCE": "⟫⌋⌉",
    "_COMMA": ",;", "_CARET": "^", "_UNDER": "_", "_CELL": "&", "_ROW": "⏎", "DOTS": "…", "EMPTY": "∅",
}  # fmt: skip
_KIND_OF_SIGN = {sign: kind for kind, signs in _SIGNS.items() for sign in signs}
_COMMANDS = {"frac": "_FRAC", "binom": "_BINOM", "sqrt": "_SQRT"}
_KEYWORDS = {"or": ("_OR", ""), "and": ("_AND", ""), "mod": ("_MOD", ""), "sqrt": ("_SQRT", "")}
_KEYWORDS |= dict.fromkeys(QUALIFIERS, ("_WHERE", "")) | dict.fromkeys(OTHERWISE, ("OTHERWISE", ""))
_KEYWORDS |= {"in": ("RELATION", "∈"), "union": ("SETOP", "∪")}
_OPENERS = frozenset({"OPEN", "BRACE", "FENCE", "BEGIN", "_INDEX"})
_CLOSERS = frozenset({"CLOSE", "_UNBRACE", "_UNFENCE", "_END"})
_VALUE_ENDS = _CLOSERS | {"NUMBER", "MIXED", "BASED", "SYMBOL", "POSTFIX", "DOMAIN", "EMPTY", "UNIT"}
_BREAKS = frozenset({"_COMMA", "_CELL", "_ROW", "_END", "_WHERE", "_OR", "_AND"})
_GLUED_FUNCTION = re.compile(r"([a-z]??)((?:arc)?(?:sin|cos|tan)|ln|log|sqrt|pi)([a-z]?)")
_NOT_GLUED = word_set("cost sing sink tank pie pin pig spin")
_UNIT_WORD = r"(?:°[CF]|(?:μ ?)?§?[A-Za-zΩ]+(?:'s?)?)\.?(?: ?\^ ?(?:\{ ?-?\d ?\}|-?\d))?"
_UNIT_PHRASE = re.compile(
    rf" ?\(?((?:/ ?)?{_UNIT_WORD}(?:(?: ?[/·-] ?| ){_UNIT_WORD}){{0,12}}?)(?:(?<=[a-z])\)$)?"
    r"(?= ?(?:$|[,;)\]}⦄&⏎=≈<>≤≥]|\\end|(?:and|or|where|if)\b))"
)
_SUBSCRIPT = re.compile(r" ?_ ?(\{|\d+|§?[^\W\d])")


def tokenise(text: str) -> list[Lexeme]:
    return _tidy(_join_words(_Scanner(text).run()))


class _Scanner:
    def __init__(self, text: str) -> None:
        self.text, self.position = text, 0
        self.tokens: list[Lexeme] = []
        self.open: list[str] = []

    @property
    def previous(self) -> str:
        return self.tokens[-1][0] if self.tokens else ""

    def run(self) -> list[Lexeme]:
        while match := _TOKEN.match(self.text, self.position):
            kind = str(match.lastgroup)
            text = match[kind]
            if (kind == "letters" or text in "°μΩ/(") and self.previous in _VALUE_ENDS and self._unit():
                continue
            self.position = match.end()
            if kind == "sign":
                self._sign(text)
            elif kind == "letters":
                self._letters(text)
            elif kind == "command":
                self._command(text[1:])
            elif kind == "decorated":
                self._symbol(re.sub(r"[ {}§]|\\derivative", "", text))
            elif kind == "operator":
                self._emit("FUNCTION", re.sub("[ {}]", "", text).replace("⨯", "×"))
            elif kind == "MIXED" and self.previous in ("_CARET", "_UNDER", "_SQRT"):
                digits = text[: len(text) - len(text.lstrip("0123456789"))] or text[0]
                self.position = match.start(kind) + len(digits)
                self._emit("NUMBER", digits)
            else:
                self._emit(kind, text)
        return self.tokens

    def _emit(self, kind: str, text: str = "") -> None:
        if kind in _OPENERS:
            self.open.append(text)
            if len(self.open) > MAX_DEPTH:
                raise Undecided("it is nested too deeply")
        elif kind in _CLOSERS and self.open:
            self.open.pop()
        self.tokens.append((kind, text))

    def _sign(self, sign: str) -> None:
        if sign in "|‖∣:":
            self._bar_or_colon(sign)
        elif sign == "[" and self.previous == "_SQRT":
            self._emit("_INDEX")
        elif sign == "*" and self.previous in ("_CARET", "BRACE"):
            self._emit("SYMBOL", sign)
        elif sign in _KIND_OF_SIGN:
            self._emit(_KIND_OF_SIGN[sign], sign)
        elif sign in "∞†" or "Α" <= sign <= "ω" or sign == "ħ":
            self._symbol(sign)
        elif sign.isalpha():
            self._emit("WORD", sign)
        elif sign != " " and not (sign == "." and self.previous == "WORD") and not self._ends_row(sign):
            raise Undecided("it has a sign that the grammar lacks")

    def _ends_row(self, sign: str) -> bool:
        return sign == "." and self.text[self.position :].lstrip().startswith(("\\end", "⏎"))

    def _bar_or_colon(self, sign: str) -> None:
        inside = self.open[-1] if self.open else ""
        after_value = self.previous in _VALUE_ENDS
        if after_value and inside in ("{", "⦃") and self._starts_condition(sign):
            self.open[-1] = "condition"
            self._emit("_SUCH")
        elif sign == ":":
            self._emit("_COLON")
        elif sign == "∣":
            self._emit("RELATION", sign)
        else:
            self._emit("_UNFENCE" if after_value and inside == sign else "FENCE", sign)

    def _starts_condition(self, sign: str) -> bool:
        rest = self.text[self.position :].replace("⦃", "{").replace("⦄", "}")
        rest = rest[: closing_brace(rest, 0)]
        if sign == "|" and (rest.count("|") % 2 or ":" in rest or "∣" in rest):
            return False
        return sign != "‖" and bool(re.search("[=≠<>≤≥∈∉≡∣]|[a-z]{2}", rest))

    def _command(self, name: str) -> None:
        if name in _COMMANDS:
            self._emit(_COMMANDS[name])
        elif name in FUNCTIONS or name == "bar":
            self._emit("FUNCTION", FUNCTIONS.get(name, "conj"))
        else:
            raise Undecided("it has a command that the grammar lacks")

    def _letters(self, letters: str) -> None:
        lower = letters.lower()
        in_prose = self.previous == "WORD" and lower not in ("or", "and", "sqrt")
        if lower in ("even", "odd"):
            self._emit("PARITY" if self.previous in _VALUE_ENDS else "WORD", lower)
        elif letters == "In" and self.tokens:
            self.tokens += [("SYMBOL", "I"), ("SYMBOL", "n")]
        elif lower in _KEYWORDS and (not in_prose or lower in OTHERWISE):
            self._emit(*_KEYWORDS[lower])
        elif letters in FUNCTIONS and not re.match(" ?[=:]| is", self.text[self.position :]):
            self._emit("FUNCTION", FUNCTIONS[letters])
        elif letters in SPELLED_SYMBOLS:
            self._symbol(SPELLED_SYMBOLS[letters])
        elif glued := _GLUED_FUNCTION.fullmatch(letters) if self._is_glued(letters) else None:
            for part in filter(None, glued.groups()):
                self._letters(part)
        elif is_word(letters) or lower in _KEYWORDS or letters in FUNCTIONS or self._is_amid_prose(letters):
            self._emit("WORD", letters.replace("§", ""))
        else:
            *first, last = list(letters.replace("§", "").partition("'")[0])
            self.position -= len(letters) - letters.find("'") if "'" in letters else 0
            self.tokens.extend(("SYMBOL", letter) for letter in first)
            self._symbol(last)

    def _is_glued(self, letters: str) -> bool:
        return len(letters) > 2 and letters not in _NOT_GLUED

    def _is_amid_prose(self, letters: str) -> bool:
        following = re.match(r" (§?[A-Za-z]+)", self.text[self.position :])
        if not following or not is_word(following[1]) or following[1].lower() in _KEYWORDS:
            return False
        if len(letters.lstrip("§")) > 1:
            return self.previous not in _VALUE_ENDS | {"SIGN", "TIMES", "RELATION"}
        return self.previous == "WORD" or (letters[-1] in "aAI" and not self.tokens)

    def _symbol(self, name: str) -> None:
        if subscript := _SUBSCRIPT.match(self.text, self.position):
            index, self.position = subscript[1], subscript.end()
            if index == "{":
                end = closing_brace(self.text, self.position)
                if end is None:
                    raise Undecided("a brace is not closed")
                index, self.position = self.text[self.position : end], end + 1
            name += "_" + re.sub(r"[ {}§\\]", "", index)
        while self.text.startswith("'", self.position):
            name, self.position = name + "'", self.position + 1
        self._emit("SYMBOL", name)

    def _unit(self) -> bool:
        """Take words that follow a value, up to the end of the item, as its unit."""
        phrase = _UNIT_PHRASE.match(self.text, self.position)
        if not phrase or ("(" in phrase[0]) != (")" in phrase[0]):
            return False
        first, *others = re.findall(r"°[CF]|§?[A-Za-zΩ]+", phrase[1])
        if first in ("in", "for", "min", "sec"):
            readable = self.previous != "SYMBOL" and all(is_word(word) for word in others)
        elif first.lower() in _KEYWORDS or first in (*FUNCTIONS, *SPELLED_SYMBOLS, "even", "odd"):
            readable = False
        else:
            named = is_word(first) or first in UNAMBIGUOUS or (first[0] in "§°" and is_unit(first))
            readable = named and not (self._is_glued(first) and _GLUED_FUNCTION.fullmatch(first))
        if readable:
            _refuse_meaningful([word.lstrip("§") for word in (first, *others)])
            if any(len(word) == 1 and word != "a" and not is_unit(word) for word in others):
                return False
            self.position = phrase.end()
            self._emit("UNIT", re.sub("(?<=μ) |§", "", phrase[1]))
        return readable


def _refuse_meaningful(words: list[str]) -> None:
    if any(word.lower() in MEANINGFUL_WORDS or word.endswith("'t") for word in words):
        raise Undecided("its words may change its value")


def _join_words(tokens: list[Lexeme]) -> list[Lexeme]:
    """A run of words is an item of its own, or labels the value after it."""
    if all(kind != "WORD" for kind, _ in tokens):
        return tokens
    joined: list[Lexeme] = []
    index = 0
    while index < len(tokens):
        words = []
        while index < len(tokens) and tokens[index][0] == "WORD":
            words.append(tokens[index][1])
            index += 1
        kinds = [kind for kind, _ in tokens[index : index + 2]]
        if not words:
            joined.append(tokens[index])
            index += 1
        elif not kinds or kinds[0] in _BREAKS | _CLOSERS:
            joined.append(("WORDS", " ".join(words)))
        else:
            _refuse_meaningful(words)
            if kinds[1:] == ["_COLON"]:
                words.append(tokens[index][1])
                index += 2
            elif kinds[0] == "_COLON" or tokens[index][1] in ("=", "≈"):
                index += 1
            if joined and joined[-1][0] == "LABEL":
                joined.pop()
            joined.append(("LABEL", " ".join(words)))
    return joined


def _is_braced_argument(last: list[Lexeme], second: bool) -> bool:
    if len(last) < 3 or last[1] != ("BRACE", "{") or last[2][0] not in ("NUMBER", "SYMBOL"):
        return False
    return second or last[0][0] in ("_CARET", "_FRAC", "_SQRT", "_BINOM")


def _tidy(tokens: list[Lexeme]) -> list[Lexeme]:
    """Drop the punctuation that only decorates rows and lists."""
    tidy: list[Lexeme] = []
    unbraced = -1
    for token in tokens:
        kind = token[0]
        if token == ("_UNBRACE", "}") and _is_braced_argument(tidy[-3:], second=unbraced == len(tidy) - 2):
            del tidy[-2]  # Each pair of braces costs the parser a descent through every rule.
            unbraced = len(tidy)
            continue
        while tidy and (
            (tidy[-1][0] == "_COMMA" and kind in _BREAKS - {"_COMMA"})
            or (tidy[-1][0] in ("_ROW", "_CELL") and kind in ("_END", "_ROW"))
            or (tidy[-1][0] == "_CELL" and kind in ("RELATION", "_CELL"))
        ):
            tidy.pop()
        previous = tidy[-1][0] if tidy else ""
        if kind == "OTHERWISE" and previous == "_COMMA":
            tidy[-1] = ("_WHERE", "")
        elif kind == "OTHERWISE" and previous in _VALUE_ENDS:
            tidy.append(("_WHERE", ""))
        redundant = kind in ("_WHERE", "_COMMA") and previous == "_CELL"
        if not redundant and not (kind == "_CELL" and previous in ("BEGIN", "_ROW", "RELATION")):
            tidy.append(token)
    return tidy
