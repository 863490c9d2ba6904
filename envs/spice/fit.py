"""Whether a draft of the rule-based challenger points to its answer, and to nothing else in the passage."""

import functools

from spicegym.corpus.splitter import sentences
from spicegym.envs.spice import english, flaws
from spicegym.envs.spice.reader import closeness, expected_kind
from spicegym.envs.spice.spans import analyse
from spicegym.rewards.answers.question import Question
from spicegym.text import mentions

_CLUES_THAT_PIN_A_SPAN = 3
_CLEARLY_CLOSER = {"date": 1.2, "number": 1.3, "name": 1.5, "phrase": 2.0}


def fits(question: Question, passage: str) -> bool:
    """The answer must stand in the one sentence that the question fits best."""
    if flaws.flaw_of_form(question) or flaws.flaw_of_wording(question, passage):
        return False
    shared = {sentence: flaws.clues(question) & own for sentence, own in _stems_by_sentence(passage).items()}
    evidence = [sentence for sentence in shared if shared[sentence] and mentions(sentence, question.answer)]
    if not evidence:
        return False
    names = {english.stem(word) for word in english.words(question.text) if word[0].isupper()}

    def fit(sentence: str) -> float:
        # A name often stands in one sentence and as "she" or "it" in the next.
        return len(shared[sentence] - names) + 0.4 * len(shared[sentence] & names)

    best = max(evidence, key=fit)
    rivals = (s for s in shared if s not in evidence and fit(s) >= fit(best) and _offers_like(s, question))
    if any(fit(rival) > fit(best) or shared[rival] >= shared[best] for rival in rivals):
        return False
    return not _has_rival_span(best, question, shared[best])


def _offers_like(sentence: str, question: Question) -> bool:
    """Whether a sentence holds something that could be taken for the answer."""
    kinds = {span.kind for span in analyse(f"in {question.answer}").spans} or {"phrase"}
    other, asked = analyse(sentence), english.stems(question.text)
    return any(
        span.kind in kinds and not english.stems(other.text(span.start, span.stop)) <= asked
        for span in other.spans
    )


def _has_rival_span(text: str, question: Question, clues: set[str]) -> bool:
    """Compare the answer with the other spans of its sentence that the question could mean."""
    sentence, answer, asked = analyse(text), english.stems(question.answer), english.stems(question.text)
    spans = [(span, english.stems(sentence.text(span.start, span.stop))) for span in sentence.spans]
    own = [span for span, found in spans if found & answer]
    if not own or question.type == "expression":
        return False
    kind = own[0].kind
    is_vague = len(clues) < _CLUES_THAT_PIN_A_SPAN
    kinds = {kind, "name", "phrase"} if is_vague and expected_kind(question) is None else {kind}
    others = [span for span, found in spans if span.kind in kinds and not found & (answer | asked)]
    if not others:
        return False
    ours, theirs = (max(closeness(sentence, span, clues) for span in group) for group in (own, others))
    return theirs > ours * (0.85 if is_vague else _CLEARLY_CLOSER[kind])


@functools.lru_cache(maxsize=1024)
def _stems_by_sentence(passage: str) -> dict[str, set[str]]:
    return {sentence: english.stems(sentence) for sentence in sentences(passage)}
