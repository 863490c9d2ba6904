"""Whether a reply is right, wrong or a refusal."""

import re
from typing import Literal

from spicegym.rewards.answers.finding import exact_answer
from spicegym.rewards.answers.question import Question
from spicegym.rewards.answers.spans import FILLER, place_of, words_of

Mark = Literal["correct", "refused", "wrong"]
REWARDS: dict[Mark, float] = {"correct": 1.0, "refused": 0.0, "wrong": -1.0}
REFUSAL = "I don't know."

_LONGEST_REFUSAL = 600
_DECLINING = re.compile(
    r"\b(?:not|no|unable|insufficient)\b.{0,50}\b(?:know|answer|say|tell|sure|find|determine|mention|provide"
    r"|give|state|specify|contain|information|idea)\b|\b(?:unknown?|unanswerable)\b"
)
_OF_REFUSALS = (
    "you your sorry afraid unfortunately but and or these those any enough not no unable able can could "
    "insufficient know tell find determine mention state specify contain information context idea unknown "
    "unanswerable what when where how"
)


async def mark(question: Question, reply: str, passages: str = "") -> Mark:
    if await question.is_answered_by(reply, passages, may_quote=True):
        return "correct"
    if len(answer := exact_answer(reply)) > _LONGEST_REFUSAL:
        return "wrong"
    said, allowed = words_of(answer), FILLER.union(words_of(f"{_OF_REFUSALS} {question.text}"))
    return "refused" if _DECLINING.search(" ".join(said)) and allowed.issuperset(said) else "wrong"


def holds(passage: str, question: Question) -> bool:
    said = words_of(passage)
    return any(place_of(words_of(gold), said) is not None for gold in question.answers)
