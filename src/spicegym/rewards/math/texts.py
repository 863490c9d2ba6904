"""Answers that are words or the letter of a choice."""

import re

from spicegym.rewards.math.verdict import Verdict, decided

_FILLERS = frozenset(
    [
        "the",
        "a",
        "an",
        "of",
        "answer",
        "final",
        "value",
        "so",
        "we",
        "it",
        "is",
        "are",
        "therefore",
        "thus",
        "only",
    ]
)
_CHOICE = re.compile(
    r"(?i:(?:the )?(?:correct )?(?:answer is:? ?|answer: ?)?(?:option|choice)? ?)"
    r"(?:[(\[] ?([A-Ja-j]) ?[)\]][.:]?|([A-J])(?:[.):]|$))(?: (?![-+*/=^·×] )(.+))?"
)
_ANOTHER_CHOICE = re.compile(r"\( ?[A-J] ?\)|(?:^|\bor |\band |, )[A-J]\b(?! [a-z])|\b[A-J][.)](?: |$)")


def read_choice(text: str) -> tuple[str, str] | None:
    """The letter of `B`, `(B)` or `B. 12`, and the content that follows it."""
    choice = _CHOICE.fullmatch(" ".join(text.replace("§", "").split()))
    if not choice or _ANOTHER_CHOICE.search(choice[3] or "") or re.match(r"(?:or|and)\b", choice[3] or ""):
        return None
    if choice[1] and choice[1].islower() and choice[3]:
        return None
    return (choice[1] or choice[2]).upper(), choice[3] or ""


def _content(text: str) -> list[str]:
    words = re.findall(r"\w+(?:'\w+)?", text.replace("§", "").casefold())
    return [word for word in words if word not in _FILLERS] or words


def same_words(gold: str, answer: str) -> Verdict:
    ours, theirs = _content(gold), _content(answer)
    if ours == theirs or ("".join(ours) == "".join(theirs)):
        return decided(True, "words")
    if len(ours) == len(theirs) == 1:
        return decided(False, "words")
    return Verdict(None, "the words differ, though their meaning may not")


def same_labels(gold: str, answer: str) -> bool:
    """Whether one label says no more than the other, as "max" and "the maximum value" do."""
    ours, theirs = (
        {word[:3] for word in _content(label) if word not in _FILLERS} for label in (gold, answer)
    )
    return ours <= theirs or theirs <= ours
