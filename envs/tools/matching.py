"""Comparing an answer with the right one, and finding a fact in a text."""

import json
import re
import unicodedata
from collections.abc import Sequence
from decimal import ROUND_HALF_EVEN, ROUND_HALF_UP, Decimal
from typing import Any

from spicegym.arguments import is_shallow
from spicegym.envs.tools.toolbox import MAX_ARGUMENTS_DEPTH
from spicegym.text import as_number

Token = str | Decimal

_TOKEN = re.compile(r"(\d{1,3}(?:,\d{3}){1,9}(?!\d)(?:\.\d{1,30})?|\d{1,30}(?:\.\d{1,30})?(?![\d_]))|\w+")
_TOLERANCE = Decimal("1e-6")
_CENT = Decimal("0.01")


def same_answer(gold: Any, answer: Any) -> bool:
    """Numbers match to six decimals or when rounded to two, and text without regard to case."""
    if isinstance(items := _decoded(gold), list | dict):  # A spreadsheet holds a list as text.
        return _same_items(items, _decoded(answer))
    if isinstance(answer, list | dict) or answer is None:
        return gold is None and answer is None
    wanted, given = as_number(str(gold)), as_number(str(answer))
    if wanted is None or given is None:
        return _bare(gold) == _bare(answer)
    if abs(wanted - given) <= _TOLERANCE * min(abs(wanted), Decimal(1)):
        return True
    roundings = (ROUND_HALF_UP, ROUND_HALF_EVEN) if 1 <= abs(wanted) < 10**15 else ()
    return any(given == wanted.quantize(_CENT, rounding) for rounding in roundings)


def typed_like(gold: Any, answer: Any) -> Any:
    """`answer` as a verifier should get it, so that "6" for 6, or a float's residue, does not fail it."""
    if same_answer(gold, answer):
        return gold
    if isinstance(answer, str) and not isinstance(gold, str):
        return _decoded(answer)
    return answer


def tokens(text: str) -> list[Token]:
    """Whole words and numbers, so that 10 is not found in an id, and 180.1 is found in $180.10."""
    return [
        Decimal(match[1].replace(",", "")) if match[1] else _singular(match[0])
        for match in _TOKEN.finditer(_folded(text))
    ]


def holds(text: Sequence[Token], fact: str) -> bool:
    wanted = tokens(fact)
    starts = (place for place, token in enumerate(text) if token == wanted[0])
    return not wanted or any(text[start : start + len(wanted)] == wanted for start in starts)


def _singular(word: str) -> str:
    return word.removesuffix("s") if len(word) > 3 and word.isalpha() else word


def _same_items(gold: list[Any] | dict[str, Any], answer: Any) -> bool:
    if isinstance(gold, dict):
        same_keys = isinstance(answer, dict) and gold.keys() == answer.keys()
        return same_keys and all(same_answer(value, answer[key]) for key, value in gold.items())
    return isinstance(answer, list) and len(gold) == len(answer) and all(map(same_answer, gold, answer))


def _decoded(answer: Any) -> Any:
    for text in (answer, answer.replace("'", '"')) if isinstance(answer, str) else ():
        try:
            value = json.loads(text, parse_constant=str)
        except (ValueError, RecursionError):
            continue
        return value if is_shallow(value, MAX_ARGUMENTS_DEPTH) else answer
    return answer


def _bare(value: Any) -> str:
    return " ".join(_folded(str(value)).strip().removesuffix(".").strip("\"'`*").split())


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text.casefold())
