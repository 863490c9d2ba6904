"""Whether an answer in other words is the right one, or a refusal."""

import re
from collections import Counter

from spicegym.corpus.splitter import sentences
from spicegym.envs.factuality.claims import names_and_numbers
from spicegym.envs.spice.english import FUNCTION_WORDS, is_common_word, stems, words
from spicegym.llm.entailment import Entailment
from spicegym.rewards.answers.spans import BOUNDS, HEDGES, SCALES, place_of, words_of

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
    """As an answer to the question, each must follow from the other, so neither less nor more is paid."""
    if len(answer) > LONGEST_ANSWER or answer.endswith("?") or not stems(answer):
        return False
    if _exact_words(answer, question) != _exact_words(gold, question):
        return False
    if gold in answer and not _NEGATIONS.isdisjoint(words_of(answer.replace(gold, " "))):
        return False
    given, right = (f"{question} {each.rstrip('.')}." for each in (answer, gold))
    # What it leaves out, such as "Battle of", the question has said.
    if (
        stems(answer) < stems(gold)
        and stems(answer) - stems(question) == stems(gold) - stems(question) != set()
    ):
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
    if is_listed or len(stems(answer) - stems(gold)) > _MOST_ADDED_WORDS:
        return False
    homes = (line for line in sentences(passages) if place_of(words_of(answer), words_of(line)) is not None)
    home = next(homes, "")
    return bool(home) and (await model.infer(f"{home} {right}", given)).entailment > _SURE


async def declines(model: Entailment, question: str, answer: str) -> bool:
    """Whether it says that the answer is not known, in one clause with no room for a guess."""
    if (
        _NEGATIONS.isdisjoint(said := words_of(answer))
        or not HEDGES.isdisjoint(said)
        or _ASIDE.search(answer)
    ):
        return False
    if not names_and_numbers(answer) <= stems(question):
        return False
    return (await model.infer(f"{question} {answer}", "The answer is known.")).contradiction > _SURE


async def surname_in(model: Entailment, question: str, gold: str, answer: str, passages: str) -> str | None:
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
