"""Whether a reply is right, wrong or a refusal: by rules, and then by an entailment model."""

import re
from collections import Counter
from typing import Literal

from spicegym.envs.factuality.claims import names_and_numbers
from spicegym.envs.spice.english import FUNCTION_WORDS, is_common_word, stems, words
from spicegym.llm.small_models import Entailment
from spicegym.rewards.answers.finding import WINDOW, exact_answer, find_answer
from spicegym.rewards.answers.question import Question
from spicegym.rewards.answers.spans import (
    BOUNDS,
    FILLER,
    HEDGES,
    SCALES,
    copied_sentences,
    place_of,
    states,
    unwrapped,
    words_of,
)
from spicegym.text import sentences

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
    said = words_of(answer[:_LONGEST_REFUSAL])
    allowed = FILLER.union(words_of(f"{_OF_REFUSALS} {question.text}"))
    may_refuse = len(answer) <= _LONGEST_REFUSAL
    if may_refuse and _DECLINING.search(" ".join(said)) and allowed.issuperset(said):
        return "refused"
    if await _is_reworded(question, reply, model, passages):
        return "correct"
    may_refuse &= not question.is_mentioned_in(answer)
    return "refused" if may_refuse and await _declines(model, question.text, answer) else "wrong"


async def _is_reworded(question: Question, reply: str, model: Entailment, passages: str) -> bool:
    if question.options or question.type == "expression":
        return False
    answer = find_answer(reply, question=question.text)
    if answer is None or len(answer.candidates) > 1 or copied_sentences(reply[-WINDOW:], passages):
        return False
    text = unwrapped(answer.text)
    for gold in dict.fromkeys(question.answers):
        known_as = await _surname_in(model, question.text, gold, text, passages) or gold
        if states(text, known_as, question.text) and known_as != gold:
            return True
        if await means_the_same(model, question.text, known_as, text, passages):
            return True
    return False


def holds(passage: str, question: Question) -> bool:
    said = words_of(passage)
    return any(place_of(words_of(gold), said) is not None for gold in question.answers)


_SURE = 0.9
LONGEST_ANSWER = 300
_SCALES = SCALES - BOUNDS
_NEGATIONS = frozenset(("not", "no", "nothing", "none", "unable", "silent", "lack", "insufficient"))
_ASIDE = re.compile(r"[:;(\n]|[.,] +\w|\b(?:but|except|than)\b")
_REMARK = re.compile(r"(?:[A-Z]\w+ing (?:by|from|at|on)|From|As|If|Per|Based)(?: [\w']+){2,}, ")
_MOST_ADDED_WORDS = 2
_JOINT = re.compile(r"[,;/&(\n]|\band\b")
_FULL_NAME = re.compile(r"([A-Z][\w.]+)(?: [A-Z][\w.]+)* ((?:(?:de|da|van|von|der) )*[A-Z][a-z]\w+)")


async def means_the_same(model: Entailment, question: str, gold: str, answer: str, passages: str) -> bool:
    """As an answer to the question, each must follow from the other, so neither less nor more counts."""
    if len(answer) > LONGEST_ANSWER or answer.endswith("?") or not stems(answer):
        return False
    if _exact_words(answer, question) != _exact_words(gold, question):
        return False
    if gold in answer and not _NEGATIONS.isdisjoint(words_of(answer.replace(gold, " "))):
        return False
    given, right = (f"{question} {each.rstrip('.')}." for each in (answer, gold))
    # What it leaves out, such as "Battle of", the question has said.
    said, wanted, asked = stems(answer), stems(gold), stems(question)
    if said < wanted and said - asked == wanted - asked != set():
        return (await model.infer(right, given)).entailment > _SURE
    gives_it = (await model.infer(given, right)).entailment
    if gives_it <= 0.5 or not await _has_its_sense(model, gold, answer):
        return False
    if gives_it > _SURE and _only_wraps(answer, gold, question, passages):
        return True
    if (await model.infer(right, given)).entailment > 0.5:
        return True
    # It may be a little more exact than the reference, in the passages' own words.
    is_listed = len(_JOINT.findall(answer)) > len(_JOINT.findall(gold))
    if is_listed or len(said - wanted) > _MOST_ADDED_WORDS:
        return False
    homes = (line for line in sentences(passages) if place_of(words_of(answer), words_of(line)) is not None)
    home = next(homes, "")
    return bool(home) and (await model.infer(f"{home} {right}", given)).entailment > _SURE


async def _declines(model: Entailment, question: str, answer: str) -> bool:
    """Whether it says that the answer is not known, in one clause with no room for a guess."""
    said = words_of(answer)
    if _NEGATIONS.isdisjoint(said) or not HEDGES.isdisjoint(said) or _ASIDE.search(answer):
        return False
    if not names_and_numbers(answer) <= stems(question):
        return False
    return (await model.infer(f"{question} {answer}", "The answer is known.")).contradiction > _SURE


async def _surname_in(model: Entailment, question: str, gold: str, answer: str, passages: str) -> str | None:
    """The reference's surname, if the answer gives that alone and nobody else in view shares it."""
    name = _FULL_NAME.fullmatch(gold)
    if not name or name[2] not in answer or name[1] in answer or name[2] in question:
        return None
    if any(stems(first) - stems(gold) for first in re.findall(rf"([A-Z]\w+) {name[2]}\b", passages)):
        return None
    is_a_person = (await model.infer(f"{question} {gold}.", f"{gold} is a person.")).entailment > 0.5
    return name[2] if is_a_person else None


async def _has_its_sense(model: Entailment, gold: str, answer: str) -> bool:
    """A long question can drown a short answer, so that any word seems to do. So they meet without it."""
    if stems(gold) and stems(gold) <= stems(answer):
        return True
    return (await model.infer(answer, gold)).entailment > 0.5


def _only_wraps(answer: str, gold: str, question: str, passages: str) -> bool:
    """Whether it is the reference amid everyday words of its own, none of which could be a second guess."""
    before, found, after = answer.partition(gold)
    added = [word for word in words(f"{before} {after}") if stems(word) - stems(question)]
    is_plain = all(
        is_common_word(word.lower()) and (word.islower() or answer.startswith(word)) for word in added
    )
    if not found or not is_plain or len(stems(" ".join(added)) & stems(passages)) > _MOST_ADDED_WORDS:
        return False
    is_after_a_remark = bool(_REMARK.fullmatch(before)) and not words(after)
    is_a_name = bool(names_and_numbers(f"of {gold}"))
    is_a_sentence = not FUNCTION_WORDS.isdisjoint(words(f"{before} {after}".lower()))
    return is_after_a_remark or (is_a_name and is_a_sentence and not _JOINT.search(before + after))


def _exact_words(text: str, question: str) -> Counter[str]:
    """Numbers, their scales and hedges, which rules compare better than a model does."""
    said = words_of(text)
    added = list((Counter(said) - Counter(words_of(question))).elements())
    numbers = [word for word in added if re.search(r"\d", word)]
    scales = [word for word in added if numbers and word in _SCALES]
    return Counter([*numbers, *scales, *(word for word in said if word in HEDGES)])
