"""A calculator that parses its input, and so runs no code and cannot be made to hang."""

import functools
from fractions import Fraction

from lark import Lark, LarkError, Token, Tree

from spicegym.containers import ToolError

MAX_EXPRESSION_LENGTH = 500
_GRAMMAR = r"""
?sum: product | sum "+" product -> add | sum "-" product -> sub
?product: atom | product "*" atom -> mul | product "/" atom -> truediv
?atom: NUMBER | "(" sum ")" | "-" atom -> neg | "+" atom
NUMBER: /[0-9]+\.?[0-9]*|\.[0-9]+/
%ignore " "
"""


def evaluate(expression: str) -> float:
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
