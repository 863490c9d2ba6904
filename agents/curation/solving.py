"""Asking for solutions, and telling whether two answers are one."""

import re

from spicegym.agents.curation.work import Record, Work
from spicegym.concurrency import Worker
from spicegym.model import Reply
from spicegym.rewards import equivalent
from spicegym.rewards.answers.question import make_question
from spicegym.rewards.judges.judge import Judge
from spicegym.text import as_number, same_text

_PROSE = re.compile(r"[^\W\d_]{2}[\w ,.'’-]*")
_STATES_A_VALUE = re.compile(r"\b(?:is|are|equals) (?:\$[^$]+\$|\$?-?[\d.,]*\d)$")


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
    """As numbers, as words or as mathematics. None if the rules cannot decide.

    The grader may take seconds, so a step calls this on a `Worker`, where it holds up no other record.
    """
    if first == second:
        return True
    if None not in (numbers := (as_number(first), as_number(second))):
        return numbers[0] == numbers[1]
    if _PROSE.fullmatch(first) and _PROSE.fullmatch(second) and same_text(first, second):
        return True
    return equivalent(first, second)


def same(first: str, second: str) -> bool:
    return compare(first, second) is True


async def is_reference(answer: str, record: Record, work: Work) -> bool:
    """By the rules, and by the judge where only the meaning of other words could make it so."""
    question, reference, boxed = record["question"], record["reference"], rf"\boxed{{{answer}}}"
    agrees = await Worker().call(lambda: compare(reference, answer))
    if agrees or (agrees is False and _STATES_A_VALUE.search(reference)):
        return agrees
    verdict = await Worker().call(lambda: make_question(question, [reference]).mark(boxed))
    if verdict.equivalent is not None:
        return verdict.equivalent
    return await Judge(work.roles["judge"]).rightness(question, [answer], reference, work.next_seed()) == 1
