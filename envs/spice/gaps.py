"""Gaps to fill, which suit any language.

The missing word is blanked in the passage too. It stands elsewhere there, between other words, so it takes
reading to find it, and matching the text around the gap finds nothing.
"""

import itertools
import random
import re
from collections import defaultdict

from spicegym.envs.spice import english
from spicegym.envs.spice.english import is_prose, stands_alone, states_a_fact
from spicegym.envs.spice.syntax import analyse
from spicegym.rewards.answers.question import Question, make_question
from spicegym.text import UNSPACED, sentences

GAP = "____"
_ASKED = 'What fills the gap in "{}"?'
_QUOTED = re.compile(r'What fills the gap in "(.+)"\?')
_RUN = re.compile(r"[\u30a0-\u30ff\u3400-\u9fff]+")
_WORD = re.compile(rf"(?:[^\W{UNSPACED}]|[\u0900-\u0963\u0966-\u0eff-])+")
_CROSS_REFERENCE = re.compile(r"\d\.\d|\b(?:Figure|Table|Chapter|Section) \d")
_PARTICLES = "一可会将的了是在和与或也都就而被把个这那不有中到为以"
_FEWEST_WORDS, _LONGEST_SENTENCE = 8, 220
_SHORTEST_NOUN, _SHORTEST_WORD, _LONGEST_UNSPACED = 4, 6, 6
_NOUNS, _OPTIONS = ("name", "phrase"), 4


def write_gap(passage: str, rng: random.Random, is_last_resort: bool = False) -> Question | None:
    """With options, if the passage has enough words of the missing one's kind.

    As a last resort, the sentence may lean on the rest of the passage or hold a formula.
    """
    prose = [" ".join(sentence.split()) for sentence in sentences(passage) if is_prose(sentence)]
    is_english, text = english.is_english(" ".join(prose)), " ".join(passage.split())
    whole = [sentence for sentence in prose if _can_be_quoted(sentence)]
    facts = [sentence for sentence in whole if is_last_resort or _is_clear(sentence, is_english)]
    if not facts:
        return None
    terms = _english_terms(prose) if is_english else _terms(" ".join(prose))
    # Nouns and names are what capitals mark, and seldom have a synonym that fits as well.
    ranked = sorted(terms, key=lambda term: (term.islower(), rng.random()))
    for term, sentence in itertools.product(ranked, rng.sample(facts, len(facts))):
        before, found, after = sentence.partition(term)
        if found and _is_fair(term, before, after, text):
            absent = [other for other in terms if other[:5].lower() not in sentence.lower()]
            alike = [other for other in absent if _shape(other) == _shape(term)]
            # About as frequent as the answer is once it is blanked, so that counting does not tell.
            alike.sort(key=lambda other: abs(text.count(other) - text.count(term) + 1) + rng.random())
            options = [term, *alike[: _OPTIONS - 1]] if len(alike) >= _OPTIONS - 1 else []
            rng.shuffle(options)
            return make_question(_ASKED.format(before + GAP + after), [term], options=options)
    return None


def with_gap(passage: str, question: Question) -> str:
    """The passage as the reader of this question may see it."""
    if (quoted := _QUOTED.fullmatch(question.text)) is None:
        return passage
    whole = quoted[1].replace(GAP, question.answer)
    return re.sub(r"\s+".join(map(re.escape, whole.split())), lambda _: quoted[1], passage)


def _can_be_quoted(sentence: str) -> bool:
    is_of_a_length = len(english.words(sentence)) >= _FEWEST_WORDS and len(sentence) <= _LONGEST_SENTENCE
    return is_of_a_length and sentence[0].isalpha() and not _CROSS_REFERENCE.search(sentence)


def _is_clear(sentence: str, is_english: bool) -> bool:
    return states_a_fact(sentence) and (not is_english or stands_alone(sentence[:-1]))


def _is_fair(term: str, before: str, after: str, passage: str) -> bool:
    """It stands once in its sentence as a whole word, and elsewhere only between other neighbours."""
    rest = passage.replace(before + term + after, " ")
    if term.lower() in (before + after).lower() or term not in rest or not before:
        return False
    if not _RUN.match(term) and (_WORD.match(before[-1]) or before[-1] in "./\\" or _WORD.match(after)):
        return False
    left, right = re.split(r"(?<=\s)(?=\S)", before)[-1], re.split(r"(?<=\S)(?=\s)", after)[0]
    if _RUN.match(term):
        left, right = left[-1], right[:1]
    return left + term not in rest and term + right not in rest


def _shape(term: str) -> tuple[bool, bool]:
    return term.islower(), bool(_RUN.match(term))


def _english_terms(prose: list[str]) -> list[str]:
    """Names, and the last words of noun phrases."""
    ends = (s.word(span.stop - 1) for s in map(analyse, prose) for span in s.spans if span.kind in _NOUNS)
    return [word for word in dict.fromkeys(ends) if word.isalpha() and len(word) >= _SHORTEST_NOUN]


def _terms(text: str) -> list[str]:
    """Long words, and nouns. With no spaces to go by, a word is what recurs between different neighbours."""
    inner = (
        word[0] for word in _WORD.finditer(text) if text[word.start() - 2 : word.start()] not in ("", ". ")
    )
    words = [word for word in inner if len(word) >= (_SHORTEST_NOUN if word.istitle() else _SHORTEST_WORD)]
    neighbours = defaultdict[str, list[tuple[str, str]]](list)
    for run in _RUN.finditer(text):
        for start in range(*run.span()):
            for stop in range(start + 2, min(start + _LONGEST_UNSPACED, run.end()) + 1):
                if text[start] not in _PARTICLES and text[stop - 1] not in _PARTICLES:
                    neighbours[text[start:stop]].append((text[start - 1 : start], text[stop : stop + 1]))
    runs = [
        t for t, pairs in neighbours.items() if all(len(set(side)) > 1 for side in zip(*pairs, strict=True))
    ]
    return [*dict.fromkeys(words), *(t for t in runs if not any(t in other and t != other for other in runs))]
