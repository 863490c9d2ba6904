"""The default challenger: it turns a sentence of the passage into a question, by rule."""

import random
import re
from collections.abc import Callable, Iterator

from spicegym.corpus import sentences
from spicegym.envs.spice import english
from spicegym.envs.spice.clauses import Clause, main_clause
from spicegym.envs.spice.flaws import find_flaw
from spicegym.envs.spice.question import Question, make_question
from spicegym.envs.spice.spans import Sentence, Span, analyse

Draft = tuple[str, str]
"""A question and its answer."""

_CHOICE_SHARE = 0.1
_PLACE_WORDS = ("in", "at", "near")
_HEDGES = ("about", "around", "roughly", "nearly", "almost", "some", "only", "over", "approximately")
_DATE_PREPOSITIONS = ("in", "on", "during", "around")
_MAX_IN_PLACE_TOKENS = 24
_GAP_CONTEXT = 8


def write_question(passage: str, rng: random.Random) -> Question | None:
    """A question that passes every check, or None if the passage offers none."""
    order = sentences(passage)
    rng.shuffle(order)
    strategies: tuple[Callable[[Sentence], Iterator[Draft]], ...] = (_questions, _gaps)
    for strategy in strategies:
        for sentence in order:
            drafts = list(strategy(analyse(sentence)))
            rng.shuffle(drafts)
            for text, answer in drafts:
                question = make_question(text[0].upper() + text[1:], [answer])
                if find_flaw(question, passage) is None:
                    return _with_options(question, order, rng) if rng.random() < _CHOICE_SHARE else question
    return None


def _questions(sentence: Sentence) -> Iterator[Draft]:
    clause = main_clause(sentence)
    if clause:
        yield from _about_subject(clause)
        yield from _about_reason(clause)
    for span in sentence.spans:
        if _is_whole(sentence, span):
            fronted = list(_about_span(clause, span)) if clause else []
            yield from fronted or _asked_in_place(sentence, span, clause)


def _about_subject(clause: Clause) -> Iterator[Draft]:
    sentence, (start, stop) = clause.sentence, clause.subject
    predicate, verb = sentence.text(clause.verb, clause.stop), sentence.word(clause.verb)
    span = next((span for span in sentence.spans if span.start >= start), None)
    if span is None or span.stop > stop or clause.stop - clause.complement < 2:
        return
    if span.kind == "number" and span.stop < stop and _counted(sentence, span):
        yield f"How many {sentence.text(span.stop, stop)} {predicate}?", sentence.text(span.start, span.stop)
    name = next((s for s in sentence.spans if s.kind == "name" and s.stop == stop), None)
    if name and span.kind == "phrase" and span.stop == name.start:  # "the painter Claude Monet"
        yield f"Which {sentence.word(span.stop - 1)} {predicate}?", sentence.text(name.start, stop)
    elif stop - start <= 4 and span.kind in ("name", "phrase"):
        acts = english.lemma(verb) in english.PERSONAL_VERBS and english.is_past(verb)
        is_person = name is not None and name.start == start and acts
        first = start + (sentence.word(start) in english.DETERMINERS)
        yield f"{'Who' if is_person else 'What'} {predicate}?", sentence.text(first, stop)


def _about_reason(clause: Clause) -> Iterator[Draft]:
    sentence = clause.sentence
    start = clause.stop + (sentence.word(clause.stop) == ",")
    if sentence.word(start) == "because":
        start += 1 + (sentence.word(start + 1) == "of")
        stop = next((i for i in range(start, len(sentence.tokens)) if sentence.tokens[i] in ",;."), start)
        if stop > start:
            yield f"Why {clause.inverted()}?", sentence.text(start, stop)


def _about_span(clause: Clause, span: Span) -> Iterator[Draft]:
    """Questions that begin with their question word."""
    sentence, answer = clause.sentence, clause.sentence.text(span.start, span.stop)
    opens = _phrase_start(sentence, span)
    link = sentence.word(opens - 1)
    in_rest = clause.complement <= opens and span.stop <= clause.stop
    if span.kind == "date":
        if link in _DATE_PREPOSITIONS and (in_rest or span.stop <= clause.subject[0]):
            asks = "In what year" if answer.isdigit() and int(answer) % 2 else "When"
            yield f"{asks} {clause.inverted(opens - 1, span.stop)}?", answer
        return
    is_object = opens == clause.complement
    if not in_rest or not (is_object or link in english.PREPOSITIONS or link in ("called", "named")):
        return
    if span.kind == "number":
        if stop := _counted(sentence, span):
            counted = sentence.text(span.stop, stop)
            yield f"How many {counted} {clause.inverted(opens, max(stop, _after_of(clause, stop)))}?", answer
        return
    if sentence.word(span.stop) == "of":
        if is_object and (stop := _after_of(clause, span.stop)) - span.start <= 6:
            yield f"What {clause.inverted(opens, stop)}?", sentence.text(span.start, stop)
    elif span.kind == "name" and link in _PLACE_WORDS:
        yield f"Where {clause.inverted(opens - 1, span.stop)}?", answer
    elif span.kind == "name" and link == "by" and opens == span.start:
        yield f"Who {clause.inverted(opens, clause.stop)}?", answer
    elif sentence.word(span.stop) not in ("and", "or"):
        yield f"What {clause.inverted(opens, span.stop if is_object else clause.stop)}?", answer


def _asked_in_place(sentence: Sentence, span: Span, clause: Clause | None) -> Iterator[Draft]:
    """The sentence up to the span, which a question word replaces: "She left Paris in what year?"."""
    opens = _phrase_start(sentence, span)
    link, answer = sentence.word(opens - 1), sentence.text(span.start, span.stop)
    lead = sentence.text(clause.subject[0], opens) if clause and opens > clause.verb else ""
    balanced = lead.count("(") == lead.count(")") and lead.count('"') % 2 == 0
    follows_link = link in english.PREPOSITIONS or english.is_past(link)
    if not (lead and balanced and follows_link) or opens > _MAX_IN_PLACE_TOKENS:
        return
    if span.kind == "date":
        yield f"{lead} what {'year' if answer.isdigit() else 'date'}?", answer
    elif span.kind == "number":
        if stop := _counted(sentence, span):
            yield f"{lead} how many {sentence.text(span.stop, stop)}?", answer
    elif sentence.word(span.stop) not in ("of", "and", "or"):
        place = span.kind == "name" and link in _PLACE_WORDS
        yield f"{lead} {'which place' if place else 'what'}?", answer


def _gaps(sentence: Sentence) -> Iterator[Draft]:
    """The last resort, which suits any language: one word is left out."""
    text = sentence.text(0, len(sentence.tokens))
    for gap in re.finditer(r"[\u3040-\u30ff\u3400-\u9fff]{2,3}|(?<![\\\w])(?:\d+|[^\W\d_]{4,30})\b", text):
        before = " ".join(text[: gap.start()].split(" ")[-_GAP_CONTEXT:])[-120:]
        after = " ".join(text[gap.end() :].split(" ")[:_GAP_CONTEXT])[:120]
        yield f'What fills the gap in "{before}____{after}"?', gap[0]


def _with_options(question: Question, passage: list[str], rng: random.Random) -> Question:
    """The same question as multiple choice, if the passage has three other answers of its kind."""
    kinds = {s.text(span.start, span.stop): span.kind for s in map(analyse, passage) for span in s.spans}
    taken = english.stems(question.answer) | english.stems(question.text)
    options = [question.answer]
    for text, kind in kinds.items():
        own = english.stems(text)
        if len(options) < 4 and kind == kinds.get(question.answer) and own and not own & taken:
            options.append(text)
            taken |= own
    rng.shuffle(options)
    return make_question(question.text, question.answers, options=options) if len(options) == 4 else question


def _phrase_start(sentence: Sentence, span: Span) -> int:
    """The span with its article, or with the "about" of a number."""
    before = sentence.word(span.start - 1)
    return span.start - (before in (_HEDGES if span.kind == "number" else english.DETERMINERS))


def _is_whole(sentence: Sentence, span: Span) -> bool:
    """Not a modifier of the word after it, as "Roman" is in "Roman roads"."""
    following, last = sentence.word(span.stop), sentence.word(span.stop - 1)
    ends = not following[:1].isalnum() or following in english.FUNCTION_WORDS or english.is_past(following)
    return span.kind == "number" or (ends and not last.endswith(("'s", "’s")))


def _counted(sentence: Sentence, number: Span) -> int | None:
    """Where the plural that a number counts ends."""
    for index in range(number.stop, number.stop + 3):
        word = sentence.word(index)
        if not word.isalpha() or word in english.FUNCTION_WORDS:
            break
        if (word.endswith("s") and english.lemma(word.lower()) != word.lower()) or word in ("people", "men"):
            return index + 1 if sentence.word(number.start)[0].isalnum() else None
    return None


def _after_of(clause: Clause, index: int) -> int:
    """The end of an "of ..." that starts at `index`, if one does."""
    if clause.sentence.word(index) != "of":
        return index
    return next((s.stop for s in clause.sentence.spans if index < s.start <= index + 2), clause.stop)
