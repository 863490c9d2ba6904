"""Questions on a sentence of narrative prose: who, what, which, when, where, why and how many."""

from collections.abc import Iterator

from spicegym.envs.spice import english
from spicegym.envs.spice.syntax import Clause, Draft, Sentence, Span, analyse, main_clause

_PLACE_WORDS = ("in", "at", "near")
_HEDGES = ("about", "around", "roughly", "nearly", "almost", "some", "only", "over", "approximately")
_DATE_PREPOSITIONS = ("in", "on", "during", "around")
_VERB_LINKS = ("as", "at", "by", "called", "for", "from", "in", "into", "named", "near", "on", "to", "with")
_MAX_ANSWER_TOKENS = 6
_MAX_IN_PLACE_TOKENS = 28


def drafts(text: str) -> Iterator[Draft]:
    sentence = analyse(text)
    clause = main_clause(sentence)
    if clause:
        yield from _about_subject(clause)
        yield from _about_reason(clause)
    for span in sentence.spans:
        if _is_whole(sentence, span):
            fronted = list(_about_span(clause, span)) if clause and clause.is_whole else []
            yield from fronted or _asked_in_place(sentence, span, clause)


def _about_subject(clause: Clause) -> Iterator[Draft]:
    sentence, (start, stop) = clause.sentence, clause.subject
    predicate, verb = sentence.text(clause.verb, clause.stop), sentence.word(clause.verb)
    span = next((span for span in sentence.spans if span.start >= start), None)
    if span is None or span.stop > stop or clause.stop - clause.complement < 2:
        return
    if span.kind == "number" and span.stop < stop and _counted(sentence, span):
        yield f"How many {sentence.text(span.stop, stop)} {predicate}?", sentence.quote(span.start, span.stop)
    name = next((s for s in sentence.spans if s.kind == "name" and s.stop == stop), None)
    if name and span.kind == "phrase" and span.stop == name.start:  # "the painter Claude Monet"
        yield f"Which {sentence.word(span.stop - 1)} {predicate}?", sentence.quote(name.start, stop)
    elif stop - start <= 4 and stop - span.stop in (0, 1) and span.kind in ("name", "phrase"):
        acts = english.is_past(verb) and (english.lemma(verb) in english.PERSONAL_VERBS or stop - start > 1)
        is_person = name is not None and name.start == start and acts
        first = sentence.skip(start, *english.DETERMINERS)
        if name is None and stop - first == 1:
            return  # A lone noun, as in "the fort", only points back at an earlier sentence.
        yield f"{'Who' if is_person else 'What'} {predicate}?", sentence.quote(first, stop)


def _about_reason(clause: Clause) -> Iterator[Draft]:
    sentence = clause.sentence
    start = sentence.skip(clause.stop, ",")
    if sentence.word(start) == "because":
        start = sentence.skip(start + 1, "of")
        stop = next((i for i in range(start, len(sentence.tokens)) if sentence.tokens[i] in ",;."), start)
        if stop > start:
            yield f"Why {clause.inverted()}?", sentence.text(start, stop)


def _about_span(clause: Clause, span: Span) -> Iterator[Draft]:
    """Questions that begin with their question word."""
    sentence, answer = clause.sentence, clause.sentence.quote(span.start, span.stop)
    opens = _phrase_start(sentence, span)
    link = sentence.word(opens - 1)
    in_rest = clause.complement <= opens and span.stop <= clause.stop
    if span.kind == "date":
        if link in _DATE_PREPOSITIONS and (in_rest or span.stop <= clause.subject[0]):
            asks = "In what year" if answer.isdigit() and int(answer) % 2 else "When"
            yield f"{asks} {clause.inverted(opens - 1, span.stop)}?", answer
        return
    is_object = opens == clause.complement
    between = sentence.tokens[clause.complement : opens - 1]
    # A phrase far from the verb belongs to something else, and cannot be moved to the front.
    hangs_on_verb = (
        link in _VERB_LINKS and len(between) <= 3 and not english.PREPOSITIONS.intersection(between)
    )
    if not in_rest or not (is_object or hangs_on_verb):
        return
    if span.kind == "number":
        if stop := _counted(sentence, span):
            counted = sentence.text(span.stop, stop)
            yield f"How many {counted} {clause.inverted(opens, _after_of(clause, stop))}?", answer
        return
    stop = _after_of(clause, span.stop)
    if stop - span.start > _MAX_ANSWER_TOKENS or sentence.word(stop) in ("and", "or"):
        return
    answer = sentence.quote(span.start, stop)
    after_copula = sentence.word(opens - 1) in english.AUXILIARIES or (
        clause.complement == clause.verb + 1 and sentence.word(clause.verb) in english.AUXILIARIES
    )
    if span.kind == "name" and link in _PLACE_WORDS:
        yield f"Where {clause.inverted(opens - 1, stop)}?", answer
    elif span.kind == "name" and link == "by" and opens == span.start:
        yield f"Who {clause.inverted(opens, clause.stop)}?", answer
    elif is_object and (
        stop == clause.stop or sentence.word(stop) in ("in", "on", "at", "for", "to", "with")
    ):
        yield f"What {clause.inverted(opens, clause.stop if after_copula else stop)}?", answer
    elif not is_object and not after_copula:
        yield f"What {clause.inverted(opens, clause.stop)}?", answer


def _asked_in_place(sentence: Sentence, span: Span, clause: Clause | None) -> Iterator[Draft]:
    """The sentence with a question word in place of the span: "She left Paris in what year?"."""
    opens, answer = _phrase_start(sentence, span), sentence.quote(span.start, span.stop)
    link, stop = sentence.word(opens - 1), span.stop
    if span.kind == "date":
        asks = "what year" if answer.isdigit() else "what century" if "century" in answer else "what date"
    elif span.kind == "number":
        stop = _counted(sentence, span) or 0
        asks = f"how many {sentence.text(span.stop, stop)}"
    else:
        asks = "which place" if span.kind == "name" and link in _PLACE_WORDS else "what"
    follows_link = link in english.PREPOSITIONS or english.is_past(link) or link in english.PARTICIPLES
    is_listed = sentence.word(stop) in ("of", "and", "or", "to") or (
        sentence.word(stop) == "," and {"and", ","}.intersection(sentence.tokens[stop + 1 : stop + 4])
    )
    follows_link = follows_link or (
        span.kind == "number" and link.isalpha() and link not in english.DETERMINERS
    )
    is_compared = link in ("as", "most") or sentence.word(opens - 2) == "most"
    if not stop or is_listed or not follows_link or is_compared:
        return
    start, end = _statement_around(sentence, clause, opens, stop)
    if span.kind in ("name", "phrase") and end > stop and (span.kind == "phrase" or opens < 3):
        return  # In mid-sentence, a bare "what" seldom reads well.
    text = f"{sentence.text(start, opens)} {asks}{sentence.trailing(stop, end)}"
    is_balanced = text.count("(") == text.count(")") and text.count('"') % 2 == 0
    if end - start <= _MAX_IN_PLACE_TOKENS and is_balanced:
        yield f"{text.strip()}?", answer


def _statement_around(sentence: Sentence, clause: Clause | None, opens: int, stop: int) -> tuple[int, int]:
    """The shortest run of tokens that holds these and still reads as a whole statement."""
    tokens = sentence.tokens
    start = max((i + 1 for i in range(opens) if tokens[i] == ";"), default=0)
    ends = ",;:.!?" if clause and not start and clause.verb < opens else ";.!?"
    return start, next((i for i in range(stop, len(tokens)) if tokens[i] in ends), len(tokens))


def _phrase_start(sentence: Sentence, span: Span) -> int:
    """The span with its article, or with the "about" of a number."""
    leading = _HEDGES if span.kind == "number" else english.DETERMINERS
    return span.start - 1 if sentence.word(span.start - 1) in leading else span.start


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
