"""Reading a judgment. It is None if it is missing or contradicts itself."""

import re
from collections.abc import Sequence
from typing import TypeVar

from spicegym.rewards.thoughts import without_thinking

T = TypeVar("T")
TOP_SCORE = 10.0

_MARK = re.compile(r"\[\[ ?(A|B|RIGHT|WRONG) ?\]\]", re.IGNORECASE)
_SCORE = re.compile(r"<score(?:_([A-Z]))?>\s{0,9}(\d{1,2}(?:\.\d{1,9})?)\s{0,9}</score(?:_[A-Z])?>", re.I)
_VERDICT_LINE = re.compile(
    r"^[*_` \t]{0,9}verdict[*_ ]{0,9}:[*_ ]{0,9}"
    r"(same|different|right|wrong|yes|no|met|unmet)[*_`. \t\r]{0,9}$",
    re.IGNORECASE | re.MULTILINE,
)
_MOST_NESTING = 8


def read_mark(judgment: str) -> str | None:
    """The word between double brackets."""
    return _only([mark.upper() for mark in _MARK.findall(without_thinking(judgment))])


def has_mark(judgment: str) -> bool:
    return bool(_MARK.search(without_thinking(judgment)))


def read_choice(judgment: str) -> str | None:
    return mark if (mark := read_mark(judgment)) in ("A", "B") else None


def read_last_line(judgment: str) -> str | None:
    """The word of a last line such as `VERDICT: YES`."""
    found = _VERDICT_LINE.fullmatch(without_thinking(judgment).rpartition("\n")[2])
    return found[1].upper() if found else None


def read_rightness(judgment: str) -> bool | None:
    words = [*_MARK.findall(without_thinking(judgment)), *filter(None, [read_last_line(judgment)])]
    meanings = {"RIGHT": True, "SAME": True, "WRONG": False, "DIFFERENT": False}
    return _only([meanings.get(word.upper()) for word in words])


def read_score(judgment: str, label: str = "") -> float | None:
    """`<score>`, or with the label A, `<score_A>`."""
    found = _SCORE.findall(without_thinking(judgment))
    score = _only([float(number) for own, number in found if own.upper() == label])
    return score if score is not None and score <= TOP_SCORE else None


def read_scores(judgment: str, labels: str) -> list[float] | None:
    scores = [score for label in labels if (score := read_score(judgment, label)) is not None]
    return scores if len(scores) == len(labels) else None


def without_verdicts(text: str) -> str:
    """A graded reply as the judge sees it, so that imitating a verdict changes nothing."""
    for _ in range(_MOST_NESTING):
        before, text = text, _VERDICT_LINE.sub("", _SCORE.sub("", _MARK.sub("", text)))
        if text == before:
            return text.strip()
    return ""  # Only an attack hides verdicts so deeply inside one another.


def _only(values: Sequence[T]) -> T | None:
    return values[0] if len(set(values)) == 1 else None
