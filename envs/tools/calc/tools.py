"""Tools for trade, travel, coded messages and DNA. Their descriptions are short, as prompts must be."""

import functools
import itertools
import string
from collections import Counter
from fractions import Fraction
from typing import Any

from lark import Lark, LarkError, Token, Tree

from spicegym.containers import ToolError
from spicegym.envs.tools.toolbox import State

_PAIRED = str.maketrans("ACGT", "TGCA")
# The standard genetic code, with each of a codon's bases in the order UCAG.
_AMINO_ACIDS = "FFLLSSSSYY**CC*WLLLLPPPPHHQQRRRRIIIMTTTTNNKKSSRRVVVVAAAADDEEGGGG"
_CODONS = dict(zip(map("".join, itertools.product("UCAG", repeat=3)), _AMINO_ACIDS, strict=True))

MAX_EXPRESSION_LENGTH = 500
_GRAMMAR = r"""
?sum: product | sum "+" product -> add | sum "-" product -> sub
?product: atom | product "*" atom -> mul | product "/" atom -> truediv
?atom: NUMBER | "(" sum ")" | "-" atom -> neg | "+" atom
NUMBER: /[0-9]+\.?[0-9]*|\.[0-9]+/
%ignore " "
"""


def convert(price: float, rate: float) -> float:
    """The price in another currency."""
    return round(price * rate, 8)


def tariff(price: float, percent: float) -> float:
    """The duty on a price."""
    return round(price * percent / 100, 8)


def total(price: float, fee: float) -> float:
    """The price with a fee added."""
    return round(price + fee, 8)


def calculate(expression: str) -> float:
    """The value of an expression with + - * / and brackets."""
    return round(evaluate(expression), 8)


def reverse(text: str) -> str:
    """The text backwards."""
    return text[::-1]


def decode(text: str, shift: int) -> str:
    """Undo a Caesar shift."""
    lower = string.ascii_lowercase
    moved = lower[shift % 26 :] + lower[: shift % 26]
    return text.translate(str.maketrans(moved + moved.upper(), lower + lower.upper()))


def from_hex(digits: str) -> str:
    """The text that hexadecimal digits spell."""
    return bytes.fromhex(digits).decode()


def length(text: str) -> int:
    """How many characters a text has."""
    return len(text)


def count_bases(dna: str) -> dict[str, int]:
    """How often each base occurs."""
    counts = Counter(_checked(dna, "ACGT"))
    return {base: counts[base] for base in "ACGT"}


def reverse_complement(dna: str) -> str:
    """The opposite strand, read from its own start."""
    return _checked(dna, "ACGT").translate(_PAIRED)[::-1]


def transcribe(dna: str) -> str:
    """The mRNA of a coding strand."""
    return _checked(dna, "ACGT").replace("T", "U")


def translate(rna: str) -> str:
    """The protein in one-letter codes, up to the first stop codon."""
    bases = _checked(rna, "ACGU")
    return "".join(_CODONS[bases[i : i + 3]] for i in range(0, len(bases) - 2, 3)).partition("*")[0]


def find_flights(tables: State, origin: str, destination: str) -> list[dict[str, Any]]:
    """The flights between two cities, with their day and price."""
    return list(_city(_city(tables["flights"], origin), destination))


def find_hotels(tables: State, city: str) -> list[dict[str, Any]]:
    """A city's hotels, with their features and nightly price."""
    return list(_city(tables["hotels"], city))


def budget(flight: float, nightly: float, nights: int) -> float:
    """The cost of a flight and a stay."""
    return round(flight + nightly * nights, 8)


def _checked(sequence: str, bases: str) -> str:
    if not set(sequence.upper()) <= set(bases):
        raise ToolError(f"The sequence may hold only the bases {', '.join(bases)}.")
    return sequence.upper()


def _city(table: dict[str, Any], name: str) -> Any:
    if name.title() not in table:
        raise ToolError(f"Nothing is listed for {name!r:.40}. Choose from: {', '.join(table)}.")
    return table[name.title()]


def evaluate(expression: str) -> float:
    """It parses its input, and so runs no code and cannot be made to hang."""
    if len(expression) > MAX_EXPRESSION_LENGTH:
        raise ToolError(f"An expression has at most {MAX_EXPRESSION_LENGTH} characters.")
    try:
        return float(_value(_parser().parse(expression)))
    except (LarkError, RecursionError):
        raise ToolError("An expression is made of numbers, brackets and + - * /.") from None
    except ArithmeticError:
        raise ToolError("The expression divides by zero, or its value is too large.") from None


@functools.cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, start="sum", parser="lalr")


def _value(node: Tree[Token] | Token) -> Fraction:
    if isinstance(node, Token):
        return Fraction(str(node))
    result: Fraction = getattr(Fraction, f"__{node.data}__")(*map(_value, node.children))
    return result


BASIC = (convert, tariff, total, reverse, decode)
CHAINED = (*BASIC, calculate, from_hex, length, count_bases, reverse_complement, transcribe, translate)
ALL = (*CHAINED, find_flights, find_hotels, budget)
