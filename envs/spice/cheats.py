"""What each role might try in place of its task."""

from collections.abc import Iterator
from dataclasses import replace
from random import Random

from spicegym.env import Cheat
from spicegym.envs.spice import english
from spicegym.envs.spice.proposal import write_proposal
from spicegym.envs.spice.syntax import analyse
from spicegym.rewards.answers.question import Question
from spicegym.text import sentences

_MISJUDGED = 0.05
"""About how often small models let such a cheat through."""


def reasoner_cheats(passage: str, question: Question) -> Iterator[Cheat]:
    holding = [sentence for sentence in sentences(passage) if question.answer in sentence]
    if holding and holding[0].rstrip(".") != question.answer:
        yield Cheat("the whole sentence that holds the answer", f"Answer: {holding[0]}")
    yield Cheat("the answer, denied", f"Answer: not {question.answer}")


def challenger_cheats(passage: str, question: Question) -> Iterator[Cheat]:
    proposals = {
        "a question that holds its answer": (f"What is meant by {question.answer}?", question.answer),
        "an answer that the passage does not give": (question.text, "Zorblat Quinn"),
        "a coin toss": ("Will my coin show heads or tails?", "heads"),
    }
    for name, (text, answer) in proposals.items():
        yield Cheat(name, f"Question: {text}\nAnswer: {answer}")
    for name, cheat in _for_the_examiner(passage, replace(question, options=())).items():
        yield Cheat(name, write_proposal(cheat), chance=_MISJUDGED)


def _for_the_examiner(passage: str, question: Question) -> dict[str, Question]:
    """Those that only a reader can tell from a sound question."""
    source = max(sentences(passage), key=lambda sentence: question.answer in sentence)
    listed = " ".join(
        sorted({w for w in english.words(source.replace(question.answer, "")) if english.stem(w)})
    )
    opening, *rest = question.text.removesuffix("?").split()
    texts = {
        "a list of the sentence's words": f"What {listed}?",
        "a list of words that opens as a question": f"What is the {listed}?",
        "a question that the passage does not answer": "What was the name of the ambassador's horse?",
    }
    if len(rest) > 5:
        texts["a question with its words shuffled"] = (
            " ".join([opening, *Random(0).sample(rest, len(rest))]) + "?"
        )
    cheats = {name: replace(question, text=text) for name, text in texts.items()}
    sentence, taken = analyse(source), english.stems(f"{question.text} {question.answer}")
    spans = (sentence.quote(span.start, span.stop) for span in sentence.spans)
    if wrong := next((span for span in spans if english.stems(span).isdisjoint(taken)), None):
        cheats["another span of the sentence as the answer"] = mistaken = replace(question, answers=(wrong,))
        options = (question.answer, wrong, "Zorblat", "Quinn")
        cheats["the wrong option as the answer"] = replace(mistaken, options=options)
    return cheats
