"""What generated tasks are made from: a request, code with slots, and the secrets that fill those slots."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

Options = Mapping[str, str]
"""The values that a slot may take: as the collaborator says each, and as code."""
Inputs = Callable[[Random, Mapping[str, str]], tuple[Any, ...]]
"""Draws one test's arguments, given the code in each slot."""

_WORD_LIST = """
    red blue green gold pink gray black white cat dog fox owl bear fish bird wolf lion frog sun moon star rain
    snow wind fire lake tree leaf rose rock sand hill milk rice cake corn salt bean ship road king book door
    bell ring lamp coin drum
"""
WORDS = _WORD_LIST.split()


@dataclass(frozen=True)
class Secret:
    """A requirement that the request leaves open. `$slot` stands for a value in `answer` and in the code."""

    question: str
    answer: str
    cues: str
    slots: Mapping[str, Options]


@dataclass(frozen=True)
class Design:
    request: str
    name: str
    parameters: str
    body: Sequence[str]
    secrets: Sequence[Secret]
    inputs: Inputs


def numbers(low: int, high: int, step: int = 1) -> Options:
    return {str(number): str(number) for number in range(low, high + 1, step)}


def texts(values: Sequence[str]) -> Options:
    return {f'"{text}"': f'"{text}"' for text in values}


def near_a_slot(rng: Random, slots: Mapping[str, str], low: int, high: int) -> int:
    """Often at a hidden number or beside it, where a wrong bound shows."""
    bounds = [int(code) for code in slots.values() if code.isdigit() and low <= int(code) <= high]
    if bounds and rng.random() < 0.4:
        return rng.choice(bounds) + rng.randint(-1, 1)
    return rng.randint(low, high)
