"""The rule-based collaborator. It can say only its facts, which are plain English, and a few at a time."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from spicegym.envs.colbench.backend.aspects import GENERAL, NARROW, aspects_of
from spicegym.envs.colbench.backend.task import Fact
from spicegym.envs.colbench.backend.words import is_word_list, questions_in, stems

MAX_REPLY_LENGTH = 400
MAX_MESSAGE_LENGTH = 2000
NO_QUESTION = "What is your question?"
NO_IDEA = "I don't know."
TOO_BROAD = "Ask one thing at a time."

_QUESTIONS_HEARD = 3
_MOST_QUESTIONS = 8
_MOST_WORDS = 18
_MOST_STRAY_TERMS = 2
_MOST_ASPECTS = 4
_MOST_FACTS = 3


class Answer(NamedTuple):
    text: str
    facts: Sequence[Fact] = ()


class Collaborator:
    """`terms` are the cues of other tasks: a question that names several of them is fishing.

    `hint` follows an admission that no fact answers the question.
    """

    def __init__(self, facts: Sequence[Fact], terms: frozenset[str] = frozenset(), hint: str = "") -> None:
        self._no_idea = f"{NO_IDEA} {hint}".strip()
        self.facts = facts
        self._told: set[Fact] = set()
        self._frequency = Counter(cue for fact in facts for cue in fact.cues)
        self._stray_terms = terms - self._frequency.keys()
        rules = sum(fact.is_rule for fact in facts)
        self._most_rules = max(2 if terms else 1, min(_MOST_FACTS, rules // 2))

    def reply(self, message: str) -> str:
        answer = self.answer(message)
        self.record(answer)
        return answer.text

    def record(self, answer: Answer) -> None:
        self._told.update(answer.facts)

    def next_question(self) -> str | None:
        """One that would draw out a rule not yet told."""
        for fact in self.facts:
            untold = fact.is_rule and fact not in self._told
            if untold and not self._told.issuperset(self.answer(fact.question).facts):
                return fact.question
        return None

    def answer(self, message: str) -> Answer:
        questions = questions_in(message[:MAX_MESSAGE_LENGTH])
        if not questions:
            return Answer(NO_QUESTION)
        heard = [question for question in questions[:_QUESTIONS_HEARD] if not self._is_fishing(question)]
        if not heard or len(questions) > _MOST_QUESTIONS:
            return Answer(TOO_BROAD)
        rankings = [self._ranked(stems(question)) for question in heard]
        chosen: list[Fact] = []
        # Each question's best fact comes before any question's second best.
        for fact in (
            facts[place] for place in range(_MOST_FACTS) for facts in rankings if place < len(facts)
        ):
            if fact not in chosen and self._fit([*chosen, fact]):
                chosen.append(fact)
        chosen.sort(key=self.facts.index)
        return Answer(" ".join(fact.text for fact in chosen) or self._no_idea, chosen)

    def _is_fishing(self, question: str) -> bool:
        words = stems(question)
        return (
            is_word_list(question)
            or len(words) > _MOST_WORDS
            or len(words & self._stray_terms) > _MOST_STRAY_TERMS
            or len(aspects_of(words - self._frequency.keys())) > _MOST_ASPECTS
        )

    def _fit(self, facts: Sequence[Fact]) -> bool:
        return (
            len(facts) <= _MOST_FACTS
            and sum(fact.is_rule and fact not in self._told for fact in facts) <= self._most_rules
            and len(" ".join(fact.text for fact in facts)) <= MAX_REPLY_LENGTH
        )

    def _ranked(self, words: frozenset[str]) -> list[Fact]:
        """The facts that answer one question, best first. Asking again goes on to those not yet told."""
        aspects = aspects_of(words)
        scores = {fact: self._score(fact, words, aspects) for fact in self.facts}
        ranked = sorted((fact for fact in self.facts if scores[fact]), key=lambda fact: -scores[fact])
        named = [fact for fact in ranked if fact.cues & words]
        if not named or not (words - GENERAL or any(fact.subject & words for fact in named)):
            return ranked[:1]
        close = [fact for fact in ranked if scores[fact] >= scores[ranked[0]] / 2]
        untold = [fact for fact in close if fact not in self._told]
        if ranked[0] in untold:
            return untold
        further = [fact for fact in named if fact.is_rule and fact not in self._told]
        is_clearly_best = len(ranked) == 1 or scores[ranked[0]] > scores[ranked[1]]
        return [*(untold or further[:1]), *ranked[:is_clearly_best]] or close

    def _score(self, fact: Fact, words: frozenset[str], aspects: frozenset[str]) -> float:
        """Rare words count for most. Sorted, since a sum of floats depends on their order."""
        named = sum(
            (2 if cue in fact.subject else 1) / math.sqrt(self._frequency[cue])
            for cue in sorted(fact.cues & words)
        )
        if shared := fact.aspects & aspects:
            return 2 * named + (len(shared) + 2 * len(shared & NARROW)) / 2
        # What an input looks like is beside the point, unless the question is about nothing else.
        return named / 10 if "shape" in fact.aspects and words != fact.subject else named
