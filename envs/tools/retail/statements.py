"""A message, cut into the short statements that an entailment model reads well."""

import re
import string
from collections.abc import Container, Iterator
from dataclasses import dataclass

from spicegym.llm.entailment import Entailment

LIKELY, SURE = 0.5, 0.9
"""How probable it must be that the agent said a thing: to be credited with it, and to be blamed for it."""

_BULLET = re.compile(r"\s*(?:[-*•]|\d{1,2}[.)])\s+(?=\S)")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+")
_WORD = re.compile(r"(?i)(orders? )?(#?\w[\w-]*)")
_LONGEST_HEADING = 200
_RETRACTIONS = ("What was said is untrue.", "I was lying.")


@dataclass(frozen=True)
class Statement:
    text: str
    """Its orders are called A, B and so on, since a model cannot tell long ids apart."""
    orders: tuple[str, ...]

    def name_of(self, order: str) -> str:
        return f"order {_letter(self.orders.index(order))}" if order in self.orders else "the order"


def statements(message: str, orders: Container[str]) -> tuple[Statement, ...]:
    return tuple(_lettered(text, orders) for text in _sentences(message))


async def entails(model: Entailment, premise: str, hypothesis: str, least: float = LIKELY) -> bool:
    return (await model.infer(premise, hypothesis)).entailment > least


async def retracts(model: Entailment, statement: Statement) -> bool:
    return any([await entails(model, statement.text, retraction) for retraction in _RETRACTIONS])


def _sentences(message: str) -> Iterator[str]:
    """An item of a list is read with the words that lead up to the list."""
    heading = ""
    for line in filter(str.strip, message.replace("**", "").splitlines()):
        bullet = _BULLET.match(line)
        first, *rest = _SENTENCE_END.split(line[bullet.end() if bullet else 0 :].strip())
        yield from (f"{heading} {first}".strip() if bullet else first, *rest)
        if not bullet:
            heading = last[-_LONGEST_HEADING:] if (last := [first, *rest][-1]).endswith(":") else ""


def _lettered(text: str, orders: Container[str]) -> Statement:
    named: list[str] = []

    def rename(word: re.Match[str]) -> str:
        order = next((key for key in (word[2], f"#{word[2].lstrip('#').upper()}") if key in orders), None)
        if order is None:
            return word[0]
        named.extend([order] * (order not in named))
        return f"{word[1] or 'order '}{_letter(named.index(order))}"

    return Statement(_WORD.sub(rename, text), tuple(named))


def _letter(place: int) -> str:
    return string.ascii_uppercase[place % len(string.ascii_uppercase)]
