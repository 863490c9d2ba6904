"""A task, and what its collaborator knows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple


class Case(NamedTuple):
    """A hidden test."""

    call: str
    """Any lines of set-up, then one line that calls the function. It never holds the expected value."""
    expected: Any


@dataclass(frozen=True)
class Fact:
    """One thing that the collaborator can tell."""

    text: str
    question: str
    """A question that draws it out."""
    cues: frozenset[str]
    """Stems of the words that it is about."""
    subject: frozenset[str] = frozenset()
    """The cues for what it defines, which count for more."""
    aspects: frozenset[str] = frozenset()
    """General matters that it settles, such as rounding."""
    is_rule: bool = True
    """Whether it says what the function does, and not only what its data looks like."""


@dataclass(frozen=True)
class Task:
    request: str
    name: str
    reference: str
    cases: Sequence[Case]
    dropped: int = 0
    """How many of the file's tests could not be used."""
    facts: Sequence[Fact] = ()
    """A generated task comes with them. Those of a file's task are drawn from its reference."""
