"""Asking for solutions, and telling whether two answers are one."""

import re
from collections.abc import Callable
from typing import TypeVar

from spicegym.agents.curation.work import Work
from spicegym.concurrency import Worker
from spicegym.model import Reply
from spicegym.rewards import equivalent
from spicegym.text import as_number, same_text

T = TypeVar("T")
_PROSE = re.compile(r"[^\W\d_]{2}[\w ,.'’-]*")


def asking(question: str) -> str:
    """In Principia-Math-v0's words, so that a student meets the prompt that it learnt from."""
    return rf"{question} Put your final answer in \boxed{{}}."


WORKED = (
    (
        asking("A crate holds 6 rows of 7 jars, and 5 jars break. How many whole jars are left?"),
        r"The crate holds 6 * 7 = 42 jars. After 5 break, 42 - 5 = 37 are left. The answer is \boxed{37}.",
    ),
    (
        asking("Which gas do green plants take in to make sugar?"),
        r"Photosynthesis builds sugar from water and carbon dioxide. The answer is \boxed{carbon dioxide}.",
    ),
)


async def solutions(work: Work, question: str, count: int) -> list[Reply]:
    return await work.sample("solver", asking(question), WORKED, count)


def compare(first: str, second: str) -> bool | None:
    """As numbers, as words or as mathematics. None if the rules cannot decide. It may block."""
    if first == second:
        return True
    if None not in (numbers := (as_number(first), as_number(second))):
        return numbers[0] == numbers[1]
    if _PROSE.fullmatch(first) and _PROSE.fullmatch(second) and same_text(first, second):
        return True
    return equivalent(first, second)


def same(first: str, second: str) -> bool:
    return compare(first, second) is True


async def off_the_loop(function: Callable[[], T]) -> T:
    """The grader may take seconds, which must not hold up the other records."""
    return await Worker().call(function)
