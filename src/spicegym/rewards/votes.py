"""Voting over answers that may be written in different ways."""

from collections.abc import Callable, Sequence
from statistics import fmean

from spicegym.rewards.answers.finding import final_answer
from spicegym.rewards.judges.prompts import read_mark
from spicegym.rewards.math.grader import equivalent
from spicegym.rewards.thoughts import without_thinking

Same = Callable[[str, str], bool]


def answer_of(reply: str) -> str | None:
    """A reply's verdict or final answer, or all of it if it marks none. Silence has no answer."""
    return read_mark(reply) or final_answer(reply, maths=True) or without_thinking(reply) or None


def same_answer(first: str, second: str) -> bool:
    return first.split() == second.split() or equivalent(first, second) is True


def answer_classes(answers: Sequence[str | None], same: Same = same_answer) -> list[list[int]]:
    """The indices of equivalent answers, largest class first and then earliest. None casts no vote."""
    classes: list[list[int]] = []
    class_of: dict[str, list[int]] = {}
    for index, answer in enumerate(answers):
        if answer is None:
            continue
        if answer not in class_of:
            class_of[answer] = next((c for c in classes if same(str(answers[c[0]]), answer)), [])
            if not class_of[answer]:
                classes.append(class_of[answer])
        class_of[answer].append(index)
    return sorted(classes, key=len, reverse=True)


def vote_credit(classes: Sequence[Sequence[int]], right: Sequence[bool]) -> float:
    """The chance that the commonest answer is right, if a tie is broken at random."""
    most = max(map(len, classes), default=0)
    return fmean([right[index] for members in classes if len(members) == most for index in members] or [0])
