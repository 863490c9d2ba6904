"""The default reasoner: it picks a span that stands near the question's words, with some noise."""

import math
import random
import re

from spicegym.envs.spice import english
from spicegym.envs.spice.syntax import Kind, Sentence, Span, analyse
from spicegym.rewards.answers.question import Question
from spicegym.text import sentences

_EXPECTED: dict[Kind, re.Pattern[str]] = {
    "date": re.compile(r"^when\b|\b(?:what|which) (?:year|date|century)\b"),
    "number": re.compile(r"\bhow (?:many|much|long|old|far)\b"),
    "name": re.compile(r"^(?:who|where)\b|\bwhich place\b"),
}
_KIND_BONUS = 1.0
_TEMPERATURE = 0.4
_SENTENCES_READ = 2


def closeness(sentence: Sentence, span: Span, clues: set[str]) -> float:
    """How many of the `clues` the sentence has, each counting less the further it is from the span."""
    weights: dict[str, float] = {}
    for index, token in enumerate(sentence.tokens):
        if (key := english.stem(token)) in clues:
            distance = max(span.start - index, index - span.stop + 1, 0)
            weights[key] = max(weights.get(key, 0.0), 1 / (1 + 0.15 * distance))
    return sum(weights.values())


def expected_kind(question: Question) -> Kind | None:
    return next((kind for kind, pattern in _EXPECTED.items() if pattern.search(question.text.lower())), None)


def read(passage: str, question: Question, attempts: int, rng: random.Random) -> list[str]:
    """Several replies. With no passage it can only guess among options."""
    scores = _score_spans(passage, question)
    if question.options:
        scores = {option: scores.get(option, 0.0) for option in question.options}
    if not scores:
        return ["I do not know."] * attempts
    best = max(scores.values())
    weights = [math.exp((score - best) / _TEMPERATURE) for score in scores.values()]
    return [f"Answer: {answer}" for answer in rng.choices(list(scores), weights, k=attempts)]


def _score_spans(passage: str, question: Question) -> dict[str, float]:
    clues, expected = english.stems(question.text), expected_kind(question)
    nearest = sorted(sentences(passage), key=lambda text: -len(clues & english.stems(text)))
    scores: dict[str, float] = {}
    for sentence in map(analyse, nearest[:_SENTENCES_READ]):
        for span in sentence.spans:
            text = sentence.text(span.start, span.stop)
            if not english.stems(text) <= clues:
                score = closeness(sentence, span, clues) + (_KIND_BONUS if span.kind == expected else 0.0)
                scores[text] = max(scores.get(text, 0.0), score)
    return scores
