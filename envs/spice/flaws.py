"""Why a well-formed question may still be worthless: the ways a challenger could be paid for noise."""

import functools
import re
from enum import StrEnum
from itertools import accumulate

from spicegym.corpus.splitter import sentences
from spicegym.envs.spice import english
from spicegym.envs.spice.reader import closeness, expected_kind
from spicegym.envs.spice.spans import analyse
from spicegym.rewards.answers.question import Question
from spicegym.text import as_number, normalise


class Flaw(StrEnum):
    MALFORMED = "malformed"
    SELF_ANSWERING = "self_answering"
    COIN_FLIP = "coin_flip"
    UNGROUNDED = "ungrounded"
    NEEDS_PASSAGE = "needs_passage"
    REPEATED = "repeated"


FEEDBACK = {
    Flaw.MALFORMED: "Write one short answer and one whole question, with four distinct options or none.",
    Flaw.SELF_ANSWERING: "The question gives its answer away.",
    Flaw.COIN_FLIP: "A guess would often be right, or more than one answer fits.",
    Flaw.UNGROUNDED: "The passage does not support that answer to that question.",
    Flaw.NEEDS_PASSAGE: "The question points at a passage that its reader will not see.",
    Flaw.REPEATED: "That question has been asked before.",
}

MAX_QUESTION_LENGTH = 1000
MAX_ANSWER_LENGTH = 200
_MAX_ANSWER_WORDS = 8
_CLUES_THAT_PIN_A_SPAN = 3
_CLEARLY_CLOSER = {"date": 1.2, "number": 1.3, "name": 1.5, "phrase": 2.0}
_NEGATION = re.compile(r"\b(?:not|never|no|cannot|neither|without)\b|n['’]t\b")
_TWO_VALUED = re.compile(
    r"(?:yes|no|true|false|odd|even|heads|tails|left|right|more|less|higher|lower|before|after|positive|"
    r"negative|male|female|(?:in|de)creased?s?|(?:in)?correct)"
)
_INVITES_A_GUESS = re.compile(
    r"\b(?:random(?:ly)?|guess|coin|you (?:pick|choose)|either|any|one of|name an?|name one)\b"
)
_POINTS_AT_PASSAGE = re.compile(
    r"\b(?:th(?:e|is) (?:passage|text|article|document|paragraph|author)|above\?)"
)
_REQUESTS = frozenset(
    ("name", "give", "state", "find", "compute", "calculate", "evaluate", "solve", "identify")
)
_ASKS_QUANTITY = re.compile(r"\b(?:how many|(?:what|which) (?:year|percent(?:age)?|century|decade))\b")
_NUMERALS = {"one": "1", **english.NUMBER_WORDS}
_SMALL_QUANTITIES = frozenset(("one", "no", "none", "zero", "half", "once", "twice", "single", "both"))
# Words of the asking, which the passage need not contain.
_ASKING = english.stems(
    "name year date place called kind type fills gap passage according mentioned following"
)


def find_flaw(question: Question, passage: str) -> Flaw | None:
    return flaw_of_form(question) or flaw_of_support(question, passage)


def flaw_of_form(question: Question) -> Flaw | None:
    """Flaws that show without the passage."""
    asked = [word.lower() for word in english.words(question.text)]
    too_wordy = question.type == "text" and len(question.answer.split()) > _MAX_ANSWER_WORDS
    if len(asked) < 3 or too_wordy or asked[-1] in ("the", "an", "and"):
        return Flaw.MALFORMED
    asks = english.QUESTION_WORDS.intersection(asked)
    if _TWO_VALUED.fullmatch(normalise(question.answer)) or (asked[0] in english.AUXILIARIES and not asks):
        return Flaw.COIN_FLIP
    is_marked = "?" in question.text or "？" in question.text
    is_foreign = is_marked and not english.FUNCTION_WORDS.intersection(asked) and not question.text.isascii()
    opens_as_one = asked[0] in english.QUESTION_WORDS or asked[0] in _REQUESTS
    if not (opens_as_one or (asks and is_marked) or is_foreign or "___" in question.text):
        return Flaw.MALFORMED
    if asked[0] in english.QUESTION_WORDS and not _goes_on_as_a_question(english.words(question.text)):
        return Flaw.MALFORMED
    if question.options and len(set(map(_option_key, question.options))) < max(4, len(question.options)):
        return Flaw.COIN_FLIP
    return Flaw.SELF_ANSWERING if _gives_away(question, asked) else None


def repeat_key(question: Question) -> str:
    """The same for two questions that differ only in word order and filler."""
    return " ".join(sorted(english.stems(f"{question.text} {question.answer}")))


def is_nearly(question: Question, answer: str) -> bool:
    """Whether an answer is only spelt or cut differently, as "Warsaw city" is. That is no difficulty."""
    if question.type in ("choice", "expression") or re.search(r"\b(?:or|not)\b|[-−]\d|\d\.\d", answer):
        return False
    gold, given = english.stems(question.answer), english.stems(answer[:MAX_ANSWER_LENGTH])
    extra = gold ^ given
    return bool(gold & given) and len(extra) <= 1 and not any(stem[0].isdigit() for stem in extra)


def is_oversized(question: Question) -> bool:
    longest = max(map(len, (question.answer, *question.options)))
    return (
        len(question.text) > MAX_QUESTION_LENGTH or longest > MAX_ANSWER_LENGTH or len(question.options) > 8
    )


def is_on_topic(question: Question, passage: str) -> bool:
    """Whether the passage has a third of the question's words, so no question suits every passage."""
    clues = english.stems(question.text) - _ASKING
    return 3 * len(clues & english.stems(passage)) >= max(len(clues), 1)


def points_at_passage(question: Question) -> bool:
    return bool(_POINTS_AT_PASSAGE.search(question.text.lower()))


def flaw_of_support(question: Question, passage: str) -> Flaw | None:
    """The answer must stand in the one sentence that the question fits best."""
    lowered = question.text.lower()
    if any(invitation not in passage.lower() for invitation in _INVITES_A_GUESS.findall(lowered)):
        return Flaw.COIN_FLIP
    clues = english.stems(question.text) - _ASKING
    stems_of = _stems_by_sentence(passage)
    shared = {sentence: clues & own for sentence, own in stems_of.items()}
    evidence = [sentence for sentence in stems_of if shared[sentence] and _contains(sentence, question)]
    known = set().union(*shared.values())
    if not evidence or 2 * len(known) < len(clues) or not _suits(lowered, question.answer):
        return Flaw.UNGROUNDED
    names = {english.stem(word) for word in english.words(question.text) if word[0].isupper()}

    def fit(sentence: str) -> float:
        # A name often stands in one sentence and as "she" or "it" in the next.
        return len(shared[sentence] - names) + 0.4 * len(shared[sentence] & names)

    best = max(evidence, key=fit)
    rivals = [s for s in stems_of if s not in evidence and fit(s) >= fit(best) and _offers_like(s, question)]
    if any(fit(rival) > fit(best) for rival in rivals) or _contradicts(best, question):
        return Flaw.UNGROUNDED
    if any(shared[rival] >= shared[best] for rival in rivals) or _has_second_right_option(best, question):
        return Flaw.COIN_FLIP
    return _flaw_within(best, question, shared[best])


def _goes_on_as_a_question(words: list[str]) -> bool:
    """A verb must follow the question word, as in "What did ..." or "Which river flows ..."."""
    if words[1].lower() in english.DETERMINERS or words[1] in ("and", "or", "that"):
        return False
    return any(
        word in english.AUXILIARIES
        or word in english.PARTICIPLES
        or english.is_past(word)
        or english.lemma(word) in english.PLAIN_VERBS
        or (word.islower() and word.endswith("s") and following != "")
        for word, following in zip(words[1:], [*words[2:], ""], strict=True)
    )


def _gives_away(question: Question, asked: list[str]) -> bool:
    if question.type == "expression":
        return len(_squashed(question.answer)) > 1 and _squashed(question.answer) in _squashed(question.text)
    content = {english.lemma(word.lower()) for word in english.words(question.answer) if english.stem(word)}
    if content and content <= set(map(english.lemma, asked)):
        return True
    if english.stems(question.answer) & english.stems(question.text) and question.type == "number":
        return True
    # Spelled out or run backwards, as in "1 8 7 9".
    answer, joined = "".join(english.words(question.answer)).lower(), "".join(asked)
    edges = {0, *accumulate(map(len, asked))}
    forms = (answer, answer[::-1]) if len(answer) > 3 else (answer,)
    return any(
        joined.startswith(form, edge) and edge + len(form) in edges for form in forms for edge in edges
    )


def _contains(sentence: str, question: Question) -> bool:
    if question.type == "expression":
        return _squashed(question.answer) in _squashed(sentence)
    if question.answer.startswith(("-", "−")) and not re.search(r"[-−]\s?\d", sentence):
        return False
    return _keys(question.answer) in _keys(sentence)


def _suits(asked: str, answer: str) -> bool:
    """Whether the answer is the kind of thing that the question word asks for."""
    parts = english.words(answer)
    counts = any(english.is_number(word) or word.lower() in _SMALL_QUANTITIES for word in parts)
    if _ASKS_QUANTITY.search(asked) and "____" not in asked:
        return counts or "century" in answer
    if asked.startswith("when "):
        is_name = answer[0].isupper() and not english.MONTHS.intersection(parts) and len(parts) == 1
        return counts or not is_name
    return not (asked.startswith(("who ", "where ")) and all(map(english.is_number, parts)))


def _offers_like(sentence: str, question: Question) -> bool:
    """Whether a sentence holds something that could be taken for the answer."""
    kinds = {span.kind for span in analyse(f"in {question.answer}").spans} or {"phrase"}
    other, asked = analyse(sentence), english.stems(question.text)
    return any(
        span.kind in kinds and not english.stems(other.text(span.start, span.stop)) <= asked
        for span in other.spans
    )


def _flaw_within(text: str, question: Question, clues: set[str]) -> Flaw | None:
    """Compare the answer with the other spans of its sentence that the question could mean."""
    sentence, answer, asked = analyse(text), english.stems(question.answer), english.stems(question.text)
    spans = [(span, english.stems(sentence.text(span.start, span.stop))) for span in sentence.spans]
    own = [span for span, found in spans if found & answer]
    if not own or "___" in question.text or question.type == "expression":
        return None
    kind = own[0].kind
    is_vague = len(clues) < _CLUES_THAT_PIN_A_SPAN
    kinds = {kind, "name", "phrase"} if is_vague and expected_kind(question) is None else {kind}
    others = [span for span, found in spans if span.kind in kinds and not found & (answer | asked)]
    if not others:
        return None
    ours, theirs = (max(closeness(sentence, span, clues) for span in group) for group in (own, others))
    if theirs > ours * _CLEARLY_CLOSER[kind]:
        return Flaw.UNGROUNDED
    return Flaw.COIN_FLIP if is_vague and not question.options and theirs > 0.85 * ours else None


def _contradicts(sentence: str, question: Question) -> bool:
    """A negation that the sentence lacks, or a place or time given as a person."""
    if _NEGATION.search(question.text) and not _NEGATION.search(sentence):
        return True
    as_place = re.search(rf"\b(?:in|at|near) {re.escape(question.answer)}(?!['’\w])", sentence)
    return bool(as_place) and question.text.lower().startswith("who ")


def _has_second_right_option(sentence: str, question: Question) -> bool:
    """One that is part of the answer, holds it, or is listed beside it."""
    text, answer = _keys(sentence), _keys(question.answer)
    for option in (_keys(option) for option in question.options if option != question.answer):
        nested = (option in answer or answer in option) and option in text and option != answer
        if nested or f"{option}and{answer}" in text or f"{answer}and{option}" in text:
            return True
    return False


def _option_key(option: str) -> object:
    if (number := as_number(option)) is not None:
        return number
    return _squashed(option) if re.search(r"[\\^+=]", option) else normalise(option)


@functools.lru_cache(maxsize=1024)
def _stems_by_sentence(passage: str) -> dict[str, set[str]]:
    return {sentence: english.stems(sentence) for sentence in sentences(passage)}


@functools.lru_cache(maxsize=4096)
def _keys(text: str) -> str:
    """Words in one spelling, spaced so that a substring is a run of whole words."""
    found = (word.lower().replace(",", "") for word in english.words(text))
    kept = (_NUMERALS.get(word, word) for word in found if word not in ("a", "an", "the"))
    return f" {' '.join(kept)} "


def _squashed(formula: str) -> str:
    return re.sub(r"[\s${}]", "", formula).replace("\\dfrac", "\\frac")
