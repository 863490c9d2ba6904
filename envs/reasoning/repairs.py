"""Runs in the sandbox. What an answer must also meet, where the library's scorer pays wrong ones."""

import math
import re
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from sympy import parse_expr

Entry = dict[str, Any]

_ARITHMETIC = re.compile(r"(?:[0-9+\-()\s]|\*(?!\*)|/(?!/))+")
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?")


def _same_word(answer: str, entry: Entry) -> bool:
    return answer.casefold() == str(entry["answer"]).casefold()


def _same_numbers(answer: str, entry: Entry) -> bool:
    given, right = (list(map(float, _NUMBER.findall(text))) for text in (answer, entry["answer"]))
    return given == right


def _same_probability(answer: str, entry: Entry) -> bool:
    return math.isclose(Fraction(answer), Fraction(entry["answer"]), abs_tol=1e-4)


def _is_a_number(answer: str, _: Entry) -> bool:
    return "nan" not in answer.casefold()


def _makes_the_target(answer: str, entry: Entry) -> bool:
    """Of the given numbers and the four operations."""
    task, used = entry["metadata"], sorted(map(int, re.findall(r"\d+", answer)))
    is_legal = _ARITHMETIC.fullmatch(answer) and used == sorted(task["numbers"])
    return bool(is_legal and parse_expr(answer) == task.get("target", 24))


REPAIRS: dict[str, Callable[[str, Entry], bool]] = {
    "coin_flip": _same_probability,
    "complex_arithmetic": _is_a_number,
    "countdown": _makes_the_target,
    "game_of_life_halting": _same_word,
    "number_sorting": _same_numbers,
    "puzzle24": _makes_the_target,
    "spell_backward": _same_word,
}
