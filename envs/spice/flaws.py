"""The ways a challenger could be rewarded for noise, and checks for those that a question's form shows."""

import re
from enum import StrEnum
from itertools import accumulate

from spicegym.envs.spice import english
from spicegym.rewards.answers.question import Question
from spicegym.text import as_number, mentions, normalise, sentences


class Flaw(StrEnum):
    MALFORMED = "malformed"
    GARBLED = "garbled"
    SELF_ANSWERING = "self_answering"
    COIN_FLIP = "coin_flip"
    UNGROUNDED = "ungrounded"
    NEEDS_PASSAGE = "needs_passage"
    REPEATED = "repeated"


MAX_QUESTION_LENGTH = 1000
MAX_ANSWER_LENGTH = 200
_MAX_ANSWER_WORDS = 8
FEEDBACK = {
    Flaw.MALFORMED: "Write one whole question, with four distinct options or none, and an answer of at most "
    f"{_MAX_ANSWER_WORDS} words.",
    Flaw.GARBLED: "That does not read as a question.",
    Flaw.SELF_ANSWERING: "The question gives its answer away.",
    Flaw.COIN_FLIP: "A guess would often be right, or more than one answer fits.",
    Flaw.UNGROUNDED: "The passage does not support that answer to that question.",
    Flaw.NEEDS_PASSAGE: "The question points at a passage that its reader will not see.",
    Flaw.REPEATED: "That question has been asked before.",
}
_FEWEST_CLUES, _MOST_NEW_WORDS = 3, 1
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
# Words of the asking, which the passage need not contain.
_ASKING = english.stems(
    "name year date place called kind type fills gap passage according mentioned following"
)


def flaw_of_form(question: Question) -> Flaw | None:
    """Flaws that show without the passage."""
    asked = [word.lower() for word in english.words(question.text)]
    if len(asked) < 3 or (question.type == "text" and len(question.answer.split()) > _MAX_ANSWER_WORDS):
        return Flaw.MALFORMED
    is_yes_or_no = asked[0] in english.AUXILIARIES and english.QUESTION_WORDS.isdisjoint(asked)
    has_two_values = _TWO_VALUED.fullmatch(normalise(question.answer))
    if has_two_values or (is_yes_or_no and english.is_english(question.text)):
        return Flaw.COIN_FLIP
    if question.options and len(set(map(_option_key, question.options))) < max(4, len(question.options)):
        return Flaw.COIN_FLIP
    return Flaw.SELF_ANSWERING if _gives_away(question, asked) else None


def flaw_of_wording(question: Question, passage: str) -> Flaw | None:
    """What is plainly no English question, or no fair one, and so needs no model's time."""
    words = english.words(question.text)
    asked = [word.lower() for word in words]
    asks = english.QUESTION_WORDS.intersection(asked)
    opens_as_one = asked[0] in english.QUESTION_WORDS or asked[0] in _REQUESTS
    if not (opens_as_one or (asks and "?" in question.text)) or asked[-1] in ("the", "an", "and"):
        return Flaw.MALFORMED
    if asked[0] in english.QUESTION_WORDS and not _goes_on_as_a_question(words):
        return Flaw.MALFORMED
    invitations = _INVITES_A_GUESS.findall(question.text.lower())
    invites_a_guess = any(each not in passage.lower() for each in invitations)
    return Flaw.COIN_FLIP if invites_a_guess or _has_second_right_option(question, passage) else None


def flaw_of_focus(question: Question, sentence: str, passage: str) -> Flaw | None:
    """A question on one sentence must point to it, and must not bring in facts of its own."""
    if len(clues(question) & english.stems(sentence)) < _FEWEST_CLUES:
        return Flaw.COIN_FLIP
    new = clues(question) - english.stems(passage)
    names = {english.stem(word) for word in english.words(question.text)[1:] if not word[0].islower()}
    return Flaw.UNGROUNDED if len(new) > _MOST_NEW_WORDS or new & names else None


def are_nested(one: str, other: str) -> bool:
    return mentions(one, other) or mentions(other, one)


def clues(question: Question) -> set[str]:
    return english.stems(question.text) - _ASKING


def source_of(question: Question, passage: str) -> str:
    """The sentence that a question is about: the closest to it of those that hold its answer, if any does."""

    def fit(sentence: str) -> tuple[bool, int]:
        return mentions(sentence, question.answer), len(clues(question) & english.stems(sentence))

    return max(sentences(passage), key=fit)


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
    return 3 * len(clues(question) & english.stems(passage)) >= max(len(clues(question)), 1)


def points_at_passage(question: Question) -> bool:
    return bool(_POINTS_AT_PASSAGE.search(question.text.lower()))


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


def _has_second_right_option(question: Question, passage: str) -> bool:
    """One that has the answer's words, is part of it or holds it, or is listed beside it."""
    answer = question.answer
    return any(
        english.stems(option) == english.stems(answer) != set()
        or (are_nested(option, answer) and mentions(passage, option))
        or any(mentions(passage, f"{one} and {other}") for one, other in ((option, answer), (answer, option)))
        for option in question.options
        if option != answer and not re.search(r"[\\^+=−-]", option)
    )


def _option_key(option: str) -> object:
    if (number := as_number(option)) is not None:
        return number
    return _squashed(option) if re.search(r"[\\^+=]", option) else normalise(option)


def _squashed(formula: str) -> str:
    return re.sub(r"[\s${}]", "", formula).replace("\\dfrac", "\\frac")
