"""A question with its answer, how it is shown, and how a reply to it is marked."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Literal

from spicegym.concurrency import Worker
from spicegym.rewards import equivalent
from spicegym.rewards.answers import as_number, chosen_option, final_answer, mentions, same_text

AnswerType = Literal["text", "number", "expression", "choice"]

_LOOKS_MATHEMATICAL = re.compile(r"\\[a-zA-Z]|[\^=]|^\$.*\$$|^-?\d+ ?/ ?\d+$|^[-\d(a-z)]{1,6}( [-+*] \S+)+$")
_IS_ARITHMETIC = re.compile(r"\\[a-zA-Z]|\d ?[/^] ?[-{\d]")
_TYPE_NAMES: dict[str, AnswerType] = {"string": "text", "text": "text", "expression": "expression"}


@dataclass(frozen=True)
class Question:
    text: str
    answers: tuple[str, ...]
    """Any of these is right. For multiple choice, the text of the right option."""
    type: AnswerType = "text"
    options: tuple[str, ...] = ()

    @property
    def answer(self) -> str:
        return self.answers[0]

    @property
    def letter(self) -> str:
        return ascii_uppercase[self.options.index(self.answer)]

    def shown(self) -> str:
        options = (
            f"{letter}) {option}" for letter, option in zip(ascii_uppercase, self.options, strict=False)
        )
        return "\n".join([self.text, *options])

    def right_reply(self) -> str:
        answer = " ".join(self.answer.split())
        if self.options and chosen_option(answer, self.options) != self.options.index(self.answer):
            answer = self.letter
        plain = f"Answer: {answer}"
        return plain if final_answer(plain) == answer else f"\\boxed{{{answer}}}"

    async def is_answered_by(self, reply: str) -> bool:
        answer = final_answer(reply)
        if self.options:
            return chosen_option(answer, self.options) == self.options.index(self.answer)
        for gold in self.answers:
            if await self._matches(gold, answer):
                return True
        return False

    def is_mentioned_in(self, reply: str) -> bool:
        return any(mentions(reply, gold) for gold in self.answers)

    async def _matches(self, gold: str, answer: str) -> bool:
        if gold.strip() == answer:
            return True
        number = as_number(gold)
        if number is not None and (as_number(answer) is not None or not _IS_ARITHMETIC.search(answer)):
            return number == as_number(answer)  # As text, -5 would pass for 5 and 3.5 for 35.
        if number is None and self.type != "expression":
            return same_text(gold, answer)
        return await Worker().call(lambda: equivalent(gold, answer)) is True


def make_question(text: str, answers: Sequence[str], type: str = "", options: Sequence[str] = ()) -> Question:
    """A question whose type, unless one is declared, follows from its answer."""
    found: AnswerType
    if options:
        found = "choice"
    elif as_number(answers[0]) is not None:
        found = "number"
    else:
        guess: AnswerType = "expression" if _LOOKS_MATHEMATICAL.search(answers[0]) else "text"
        found = _TYPE_NAMES.get(type.strip().lower(), guess)
    return Question(text, tuple(answers), found, tuple(options))
