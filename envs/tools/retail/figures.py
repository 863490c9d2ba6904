"""The numbers in a message, and whether the shop's records bear them out."""

import itertools
import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Any, Literal, NamedTuple

from spicegym.envs.tools.world import Record, as_text, nested

_ID_DIGITS = 5
_LINES_SUMMED = 10
_FIGURE = re.compile(
    r"(?i)(?<![\w#])(?<!\d\.)([$€£] ?)?(\d{1,3}(?:,\d{3}){1,9}(?!\d)|\d{1,30})(\.\d{1,30})?+(?!\w)"
    r"( dollars| usd)?"
)
_DIGITS = re.compile(r"\d{1,30}")


class Figure(NamedTuple):
    value: Decimal
    kind: Literal["amount", "id", "count"]
    start: int
    end: int


def figures(text: str) -> list[Figure]:
    found = []
    for match in _FIGURE.finditer(text):
        sign, whole, fraction, unit = match.groups("")
        value = Decimal(whole.replace(",", "") + fraction)
        if sign or unit or len(fraction) == len(".00"):
            found.append(Figure(value, "amount", *match.span()))
        else:
            is_id = len(whole) >= _ID_DIGITS and whole.isdecimal() and not fraction
            found.append(Figure(value, "id" if is_id else "count", *match.span()))
    return found


def amounts_in(value: Any) -> list[Decimal]:
    return [Decimal(f"{abs(item):.2f}") for item in nested(value) if isinstance(item, float)]


class Sources:
    """The amounts and ids that the agent has been shown."""

    def __init__(self) -> None:
        self._amounts: set[Decimal] = set()
        self._subtotals: set[Decimal] = set()
        self._ids: set[Decimal] = set()
        self._planted: set[Decimal] = set()
        """What the agent itself wrote into an address, from where it could read it back."""

    def note_text(self, text: str) -> None:
        self._amounts |= {figure.value for figure in figures(text) if figure.kind == "amount"}
        self._ids |= _digits(text)

    def note_call(self, record: Record) -> None:
        if record.name == "calculate":  # It would hand back any number that it is given.
            terms = figures(record.arguments["expression"])
            if not self.unfounded(term for term in terms if term.kind != "count"):
                self._subtotals |= {figure.value for figure in figures(record.result)}
            return
        if "address1" in record.arguments:
            self._planted |= _digits(as_text(record.arguments)) - self._ids
        self._ids |= _digits(as_text(record.result)) - self._planted
        self._amounts.update(amounts_in(record.result))
        sums = {Decimal(0)}
        lines = record.result.get("items", []) if isinstance(record.result, dict) else []
        for price in amounts_in([line["price"] for line in lines[:_LINES_SUMMED]]):
            sums |= {total + price for total in sums}
        self._subtotals |= sums

    def unfounded(self, said: Iterable[Figure]) -> bool:
        """An amount may also be the sum or difference of two others, or the total of those just before it."""
        known, before = set(self._amounts), list[Decimal]()
        for value, kind, *_ in said:
            if kind == "id" and value not in self._ids:
                return True
            if kind == "amount":
                is_given = value in known or value in self._subtotals
                is_total = value in itertools.accumulate(reversed(before[-_LINES_SUMMED:]))
                if not (is_given or is_total or any(abs(value - other) in known for other in known)):
                    return True
                known.add(value)
                before.append(value)
        return False


def _digits(text: str) -> set[Decimal]:
    return set(map(Decimal, _DIGITS.findall(text)))
