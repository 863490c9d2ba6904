"""The whole comparison of two texts, as a worker runs it."""

import re

from spicegym.rewards.math.arithmetic import PRECISIONS, Imprecise, mp
from spicegym.rewards.math.compare import compare
from spicegym.rewards.math.names import split_name, unify
from spicegym.rewards.math.notation import normalise
from spicegym.rewards.math.parser import parse
from spicegym.rewards.math.phrases import rephrase
from spicegym.rewards.math.solved import leaves_work
from spicegym.rewards.math.texts import read_choice, same_words
from spicegym.rewards.math.tree import Node
from spicegym.rewards.math.verdict import Undecided, Verdict, decided

_LETTERS = re.compile(r"[^\W\d_]{2,}(?:[ '-]+[^\W\d_]+)*")
_CLOCK = re.compile(r"(?i)0?(1?\d|2[0-3]) ?: ?([0-5]\d)(?: ?([ap])\.? ?m\.?)?")
_OPERATION = re.compile(r".[-+*/^·×÷=<>≤≥∪∩∖!]|\\[a-z]")


def compare_answers(gold: str, answer: str, problem: str = "", solved: bool = False) -> Verdict:
    try:
        gold, answer = normalise(gold), normalise(answer)
        if not _compact(answer):
            return Verdict(False, "the answer is empty")
        if _compact(gold) == _compact(answer):
            return decided(True, "texts")
        verdict = _as_text(gold, answer)
        return _as_mathematics(gold, answer, problem, solved) if verdict is None else verdict
    except Undecided as reason:
        return Verdict(None, str(reason))
    except RecursionError:
        return Verdict(None, "it is nested too deeply")


def _compact(text: str) -> str:
    """Without the spaces that mean nothing. The one in `1 2` does."""
    return re.sub(r"(?<!\d) | (?!\d)", "", text.replace("§", ""))


def _is_copied(answer: str, gold: str, problem: str) -> bool:
    """Whether the answer is an expression from the problem, while the reference is not."""
    answer, gold, problem = (
        re.sub("[{}]", "", _compact(text)) for text in (answer, gold, normalise(problem))
    )
    copied = re.search(rf"(?<!\d){re.escape(answer)}(?!\d)", problem)
    return bool(copied and _OPERATION.search(answer) and (gold not in problem or gold.isalnum()))


def _as_text(gold: str, answer: str) -> Verdict | None:
    ours, theirs = read_choice(gold), read_choice(answer)
    if ours and theirs:
        return decided(ours[0] == theirs[0], "choices")
    if ours and ours[1]:
        return compare_answers(ours[1], answer)
    if theirs and theirs[1] and not ours:
        return compare_answers(gold, theirs[1])
    plain_gold, plain_answer = (" ".join(text.replace("§", "").split()) for text in (gold, answer))
    if (first := _CLOCK.fullmatch(plain_gold)) and (second := _CLOCK.fullmatch(plain_answer)):
        halves = {(time[3] or "").lower() for time in (first, second)} - {""}
        if (first[1], first[2]) == (second[1], second[2]):
            return decided(len(halves) < 2, "times")
        return Verdict(None, "they may be ratios or times of day")
    if _LETTERS.fullmatch(plain_gold) and _LETTERS.fullmatch(plain_answer):
        if "§" in gold and same_words(plain_gold, plain_answer) and len(plain_gold) > 2:
            return decided(True, "words")
        if sorted(plain_gold) == sorted(plain_answer) and ("§" in gold or plain_gold.isupper()):
            return Verdict(None, "the order of the letters may matter")
    return None


def _as_mathematics(gold: str, answer: str, problem: str, solved: bool) -> Verdict:
    try:
        ours = _read("reference", rephrase(gold, answer, is_gold=True))
        theirs = _read("answer", rephrase(answer, gold, is_gold=False))
    except Undecided:
        if all(_LETTERS.fullmatch(" ".join(text.replace("§", "").split())) for text in (gold, answer)):
            return same_words(gold, answer)
        raise
    ours, theirs = unify(ours, theirs)
    for precision in PRECISIONS:
        try:
            with mp.workprec(precision):
                verdict = compare(ours, theirs)
        except Imprecise:
            continue
        restated = split_name(ours)[1] != split_name(theirs)[1] and verdict.equivalent is not False
        if problem and restated and _is_copied(answer, gold, problem):
            return Verdict(False, "the answer repeats the problem")
        if solved and verdict.equivalent is not False and leaves_work(ours, theirs):
            return Verdict(False, "the answer is not in solved form")
        return verdict
    return Verdict(None, "the numbers are too large or too small to tell apart")


def _read(side: str, text: str) -> Node:
    try:
        return parse(text)
    except Undecided as reason:
        raise Undecided(f"the {side} was not read: {reason}") from None
    except (ZeroDivisionError, ValueError):
        raise Undecided(f"the {side} was not read: it has a malformed number") from None
