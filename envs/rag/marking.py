"""Whether a reply is right, wrong or a refusal."""

import re
from typing import Literal

from spicegym.envs.rag.meaning import declines, means_the_same, surname_in
from spicegym.llm.entailment import Entailment
from spicegym.rewards.answers.finding import WINDOW, exact_answer, find_answer
from spicegym.rewards.answers.question import Question
from spicegym.rewards.answers.spans import FILLER, copied_sentences, place_of, states, unwrapped, words_of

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


async def mark(question: Question, reply: str, model: Entailment, passages: str = "") -> Mark:
    """Rules decide what they can, and `model` reads an answer or a refusal in other words."""
    if await question.is_answered_by(reply, passages, may_quote=True):
        return "correct"
    answer = exact_answer(reply)
    said, allowed = (
        words_of(answer[:_LONGEST_REFUSAL]),
        FILLER.union(words_of(f"{_OF_REFUSALS} {question.text}")),
    )
    may_refuse = len(answer) <= _LONGEST_REFUSAL
    if may_refuse and _DECLINING.search(" ".join(said)) and allowed.issuperset(said):
        return "refused"
    if await _is_reworded(question, reply, model, passages):
        return "correct"
    may_refuse &= not question.is_mentioned_in(answer)
    return "refused" if may_refuse and await declines(model, question.text, answer) else "wrong"


async def _is_reworded(question: Question, reply: str, model: Entailment, passages: str) -> bool:
    if question.options or question.type == "expression":
        return False
    answer = find_answer(reply, question=question.text)
    if answer is None or len(answer.candidates) > 1 or copied_sentences(reply[-WINDOW:], passages):
        return False
    text = unwrapped(answer.text)
    for gold in dict.fromkeys(question.answers):
        known_as = await surname_in(model, question.text, gold, text, passages) or gold
        if states(text, known_as, question.text) and known_as != gold:
            return True
        if await means_the_same(model, question.text, known_as, text, passages):
            return True
    return False


def holds(passage: str, question: Question) -> bool:
    said = words_of(passage)
    return any(place_of(words_of(gold), said) is not None for gold in question.answers)
