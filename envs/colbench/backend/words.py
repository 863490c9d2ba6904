"""The questions in a message, and the words that they are about."""

import re

_WORD = re.compile(r"\d+(?:\.\d+)?|[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\d_]+")
_SENTENCE = re.compile(r"[^\n]+?(?:\?+|[.!](?=\s|$)|$)", re.MULTILINE)
_NUMBERING = re.compile(r"(?m)^[ *(]{0,4}\d+[.)] ")
_ASKING = re.compile(
    r"(?i)\?|^\W*(?:what|which|how|when|where|should|do|does|is|are|can|could|would)\b"
    r"|\b(?:tell me|to know|me know|explain|describe|clarify|specify|provide|confirm|give me|show me|wonder)"
)
_ENDING = re.compile(r"(?:ations?|ings?|ed|ies|es|(?<!s)s|e|y)$")
_JOINING_WORDS = "a an and or the"
_FILLER_WORDS = """
    about after all also am any anything are as at be been before being but by can clarify confirm could
    d describe detail details did do does doing done e each else etc every everything exact exactly explain
    for from function further g get give given go had has have hello help here hi how i if in information into
    is it its just know let like ll m may me mean might mind more most much must my need needed no not of ok
    on one only other our out please provide python re s shall she should show so some something specific
    specify such sure t tell than thank thanks that their them then there these they thing things this those
    to up us use used using ve want was we were what when where whether which who why will with work would
    write you your
"""
_JOINING = frozenset(_JOINING_WORDS.split())
_FILLER = _JOINING | frozenset(_FILLER_WORDS.split())
_LONGEST_RUN = 6


def stems(text: str) -> frozenset[str]:
    """Of the words that carry meaning, so that `unitPrices`, `unit_price` and "unit pricing" agree."""
    return frozenset(_stem(word) for word in map(str.lower, _WORD.findall(text)) if word not in _FILLER)


def questions_in(message: str) -> list[str]:
    return [
        sentence for sentence in _SENTENCE.findall(_NUMBERING.sub("", message)) if _ASKING.search(sentence)
    ]


def is_word_list(question: str) -> bool:
    """Whether many keywords follow each other with no grammar between them."""
    run = 0
    for word in re.findall(r"\w+", question.lower()):
        if word not in _JOINING:
            run = 0 if word in _FILLER else run + 1
        if run > _LONGEST_RUN:
            return True
    return False


def _stem(word: str) -> str:
    if word[0].isdigit():
        return word
    root = _ENDING.sub("", word)
    return (root if len(root) >= 3 else word)[:6]
