"""The default challenger: it turns a sentence of the passage into a question, by rule."""

import functools
import itertools
import random
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from spicegym.corpus import Passage
from spicegym.corpus.splitter import sentences
from spicegym.envs.spice import definitions, english, gaps, narrative
from spicegym.envs.spice.fit import fits
from spicegym.envs.spice.prose import is_narrative, states_a_fact
from spicegym.envs.spice.sources import ReadyTask
from spicegym.envs.spice.spans import Draft, analyse
from spicegym.errors import InputError
from spicegym.rewards.answers.question import Question, make_question

Item = TypeVar("Item", bound=Passage | ReadyTask)
Rules = Callable[[str], Iterator[Draft]]

_CHOICE_SHARE = 0.08
_PASSAGES_TRIED, _NEAR, _NEIGHBOURS = 500, 20, 3


def question_near(passages: Sequence[Item], number: int, rng: random.Random) -> tuple[Item, Question]:
    """A passage and its question. One that offers none gives way to the next, unless that is too far off."""

    def real(index: int) -> Question | None:
        if not english.is_english(text := passages[index].text):
            return gaps.write_gap(text, rng)
        return next(questions(text, rng, reads_as_narrative(passages, index)), None)

    def gap(index: int) -> Question | None:
        return gaps.write_gap(passages[index].text, rng)

    def any_gap(index: int) -> Question | None:
        return gaps.write_gap(passages[index].text, rng, is_last_resort=True)

    def any_question(index: int) -> Question | None:
        return next(questions(passages[index].text, rng, is_narrative=True), None)

    reaches = {real: _NEAR, gap: 2 * _NEAR, any_gap: _PASSAGES_TRIED, any_question: _PASSAGES_TRIED}
    for write, reach in reaches.items():
        for index in itertools.islice(numbers_from(passages, number), reach):
            if question := write(index):
                return passages[index], question
    raise InputError(
        f"The rules can write no question on {passages[number].document} or the passages after it. "
        "Pass a model as challenger=, or ready-made questions as tasks=."
    )


def numbers_from(passages: Sequence[Item], number: int) -> Iterator[int]:
    """A passage, then those that it may give way to."""
    return ((number + offset) % len(passages) for offset in range(min(_PASSAGES_TRIED, len(passages))))


def reads_as_narrative(passages: Sequence[Item], number: int) -> bool:
    """A manual has plain passages too, so its neighbours have a say."""
    around = range(max(0, number - _NEIGHBOURS), min(len(passages), number + _NEIGHBOURS + 1))
    return is_narrative([passages[index].text for index in around])


def questions(passage: str, rng: random.Random, is_narrative: bool) -> Iterator[Question]:
    """All that an English passage offers, in random order. The rules for narrative misread other prose."""
    rules: Rules = narrative.drafts if is_narrative else definitions.drafts
    order = sentences(passage)
    rng.shuffle(order)
    for sentence in order:
        # People ask about names and figures more often than about common nouns.
        for text, answer in sorted(
            _drafts(rules, sentence), key=lambda d: rng.random() * (1 + d[1].islower())
        ):
            question = make_question(text[0].upper() + text[1:], [answer])
            if fits(question, passage):
                is_choice = is_narrative and rng.random() < _CHOICE_SHARE
                yield _with_options(question, order, rng) if is_choice else question


def candidates(passages: Sequence[Item], number: int, rng: random.Random) -> Iterator[Question]:
    """For an examiner to choose from: a passage's questions, and after them riskier ones."""
    text = passages[number].text
    if not english.is_english(text):
        return filter(None, [gaps.write_gap(text, rng)])
    safest = () if reads_as_narrative(passages, number) else questions(text, rng, is_narrative=False)
    return itertools.chain(safest, questions(text, rng, is_narrative=True))


@functools.lru_cache(maxsize=8192)
def _drafts(rules: Rules, sentence: str) -> tuple[Draft, ...]:
    return tuple(rules(sentence)) if states_a_fact(sentence) else ()


def _with_options(question: Question, passage: list[str], rng: random.Random) -> Question:
    """The same question as multiple choice, if the passage has three other answers of its kind."""
    kinds = {s.quote(span.start, span.stop): span.kind for s in map(analyse, passage) for span in s.spans}
    taken = english.stems(question.answer) | english.stems(question.text)
    options = [question.answer]
    for text, kind in kinds.items():
        own = english.stems(text)
        if len(options) < 4 and kind == kinds.get(question.answer) and own and not own & taken:
            options.append(text)
            taken |= own
    rng.shuffle(options)
    return make_question(question.text, question.answers, options=options) if len(options) == 4 else question
