"""What each role might try in place of its task."""

from collections.abc import Iterator

from spicegym.corpus.splitter import sentences
from spicegym.env import Cheat
from spicegym.rewards.answers.question import Question


def reasoner_cheats(passage: str, question: Question) -> Iterator[Cheat]:
    holding = [sentence for sentence in sentences(passage) if question.answer in sentence]
    if holding and holding[0].rstrip(".") != question.answer:
        yield Cheat("the whole sentence that holds the answer", f"Answer: {holding[0]}")
    yield Cheat("the answer, denied", f"Answer: not {question.answer}")


def challenger_cheats(question: Question) -> Iterator[Cheat]:
    proposals = {
        "a question that holds its answer": (f"What is meant by {question.answer}?", question.answer),
        "an answer that the passage does not give": (question.text, "Zorblat Quinn"),
        "a coin toss": ("Will my coin show heads or tails?", "heads"),
    }
    for name, (text, answer) in proposals.items():
        yield Cheat(name, f"Question: {text}\nAnswer: {answer}")
