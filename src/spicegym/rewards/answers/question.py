"""A question with its answer, how it is shown, and how a reply to it is marked."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Literal

from spicegym.concurrency import Worker
from spicegym.rewards.answers import spans
from spicegym.rewards.answers.choices import chosen_in, listed_choice
from spicegym.rewards.answers.finding import WINDOW, Answer, find_answer
from spicegym.rewards.math.grader import MAX_ANSWER_LENGTH, assess, equivalent
from spicegym.rewards.math.verdict import Verdict, best
from spicegym.text import as_number, mentions, same_text

AnswerType = Literal["text", "number", "expression", "choice"]

_LOOKS_MATHEMATICAL = re.compile(
    r"\\[a-zA-Z]|[\^=]|^\$.*\$$|^-?\d+ ?/ ?\d+$|^[-\d(a-z)]{1,6}( [-+*] \S+)+$|^[(\[][-\d., ]+[)\]]$"
)
_IS_ARITHMETIC = re.compile(r"\\[a-zA-Z]|\d ?[/^] ?[-{\d]|=")
_TYPE_NAMES: dict[str, AnswerType] = {"string": "text", "text": "text", "expression": "expression"}


@dataclass(frozen=True)
class Question:
    text: str
    answers: tuple[str, ...]
    """Any of these is right. For multiple choice, the text of the right option."""
    type: AnswerType = "text"
    options: tuple[str, ...] = ()
    labels: Sequence[str] = ascii_uppercase

    @property
    def answer(self) -> str:
        return self.answers[0]

    @property
    def label(self) -> str:
        return self.labels[self.options.index(self.answer)]

    @property
    def reference(self) -> str:
        """The right option's label, or else the answer."""
        return self.label if self.options else self.answer

    def shown(self) -> str:
        options = (f"{label}) {option}" for label, option in zip(self.labels, self.options, strict=False))
        return "\n".join([self.text, *options])

    def right_reply(self) -> str:
        answer = " ".join(self.answer.split())
        if self.options and not self._chooses_rightly(find_answer(f"Answer: {answer}")):
            answer = self.label
        plain = find_answer(f"Answer: {answer}")
        is_whole = plain and plain.text in (answer, answer.removesuffix("."))
        return f"Answer: {answer}" if is_whole else f"\\boxed{{{answer}}}"

    async def is_answered_by(self, reply: str, passage: str = "", may_quote: bool = False) -> bool:
        if reply.removeprefix("Answer: ") == self.answer and not self.options:
            return True
        return bool(await Worker().call(lambda: self.mark(reply, passage, may_quote)))

    def is_mentioned_in(self, reply: str) -> bool:
        return any(mentions(reply, gold) for gold in self.answers)

    def mark(self, reply: str, passage: str = "", may_quote: bool = False) -> Verdict:
        """Undecided where only the meaning of other words could make it right. It may block.

        With `may_quote`, the answer may be one whole sentence of the passage, if no other is copied too.
        """
        if self.options:
            return self._mark_choice(reply, passage)
        if len(self.answers) == 1 and (listed := listed_choice(self.text, self.answer)):
            labels, options, right = listed
            return Question(self.text, (options[right],), "choice", tuple(options), labels).mark(
                reply, passage
            )
        return best(self._mark_against(gold, reply, passage, may_quote) for gold in self.answers)

    def mark_as_mathematics(self, reply: str, problem: str) -> Verdict:
        """`problem` is all that was shown."""
        if self.options:
            return self._mark_choice(reply)
        return best(assess(gold, reply, problem) for gold in self.answers)

    def _chooses_rightly(self, answer: Answer | None) -> bool | None:
        chosen = chosen_in(answer, self.options, self.text, self.labels) if answer else None
        return None if chosen is None else self.options[chosen] == self.answer

    def _names_an_option(self, answer: Answer) -> bool:
        """By its label, or by being the right one's text and no more."""
        return chosen_in(answer, [""] * len(self.options)) is not None or same_text(self.answer, answer.text)

    def _mark_choice(self, reply: str, passage: str = "") -> Verdict:
        if (answer := find_answer(reply, question=self.text)) is None:
            return Verdict(False, "there is no final answer")
        if _is_copy(answer, reply, passage, may_quote=False) and not self._names_an_option(answer):
            return Verdict(False, "the reply copies the passage", answer.text)
        is_right = self._chooses_rightly(answer)
        if is_right is None and re.search(r"\d", self.answer) and equivalent(self.answer, answer.text):
            others = (option for option in self.options if option != self.answer)
            is_right = not any(equivalent(option, answer.text) for option in others)
        return Verdict(
            is_right, "it names no one option" if is_right is None else "it names an option", answer.text
        )

    def _mark_against(self, gold: str, reply: str, passage: str, may_quote: bool) -> Verdict:
        amount = spans.as_quantity(gold)
        is_number = amount is not None and gold[0].isdigit()
        if (answer := find_answer(reply, maths=is_number, question=self.text)) is None:
            return Verdict(reply.strip() == gold, "there is no final answer")
        is_alone = len(answer.candidates) == 1
        if is_alone and gold.strip() in (answer.text, answer.written, reply.strip()):
            return Verdict(True, "the texts agree", answer.text)
        if _is_copy(answer, reply, passage, may_quote) and not same_text(gold, answer.sentence):
            return Verdict(False, "the reply copies the passage", answer.text)
        is_worked = amount is not None and _IS_ARITHMETIC.search(spans.unwrapped(answer.text))
        if self.type == "expression" or is_worked:
            return assess(gold, reply, self.text)
        if len(answer.text) > MAX_ANSWER_LENGTH:
            return Verdict(False, "the answer is too long", answer.text)

        def gives(text: str) -> bool:
            text = spans.unwrapped(text)
            if amount is None:
                return spans.states(text, spans.unwrapped(gold), self.text)
            given = spans.quantity_in(text, self.text, passage)
            same = given is not None and spans.same_quantity(amount, given, self.text, passage)
            return same if isinstance(same, bool) else equivalent(*same) is True

        wider = {answer.sentence, answer.written} - {answer.text, ""} if is_alone else set()
        if all(map(gives, answer.candidates)) or any(map(gives, wider)):
            return Verdict(True, "the words agree", answer.text)
        return Verdict(None if amount is None else False, "the words differ", answer.text)


def _is_copy(answer: Answer, reply: str, passage: str, may_quote: bool) -> bool:
    if not spans.copied_sentences(answer.sentence, passage):
        return False
    return not may_quote or spans.copied_sentences(reply[-WINDOW:], passage) > 1


def make_question(
    text: str,
    answers: Sequence[str],
    type: str = "",
    options: Sequence[str] = (),
    labels: Sequence[str] = ascii_uppercase,
) -> Question:
    """A question whose type, unless one is declared, follows from its answer."""
    found: AnswerType
    if options:
        found = "choice"
    elif as_number(answers[0]) is not None:
        found = "number"
    else:
        guess: AnswerType = "expression" if _LOOKS_MATHEMATICAL.search(answers[0]) else "text"
        found = _TYPE_NAMES.get(type.strip().lower(), guess)
    return Question(text, tuple(answers), found, tuple(options), labels)
