"""Whether a statement gives a short answer. It may repeat the question's words, and offer no second guess."""

import functools
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from spicegym.corpus.splitter import sentences
from spicegym.rewards.answers.statements import without_fonts
from spicegym.rewards.math.vocabulary import MEANINGFUL_WORDS, words
from spicegym.text import keys, lemma, same_text

LONGEST_STATEMENT = 600
_PREPOSITIONS = frozenset(words("of in on at to for by with from as during"))
FILLER = _PREPOSITIONS | frozenset(
    words("""the an it its they their he his she her this that there which who be is are was
    were has have had do does did will would must call name know answer correct final question
    accord according base passage text provide give i think believe say so thus therefore hence
    then sure well year total all about around approximately roughly some exactly""")
)
_ASKING = frozenset(("what", "which", "how", "whom"))
# Next to a value, these make another value of it.
BOUNDS = frozenset(
    words("""not no never nor neither than least most before after over under above below until
    since except near and between up""")
)
HEDGES = frozenset(
    words("or either maybe perhaps possibly could might guess unsure alternatively doubt unlikely")
)
SCALES = (MEANINGFUL_WORDS - {"from"}) | frozenset(
    words("dozen hundred thousand million billion trillion tenth fifth hundredth pi sqrt log ln bc bce k")
)
_CONTRACTION = re.compile(r"(?:n't|'s|'m|'d|'re)$")
_DEGREE = re.compile(r"(?:er|st|^more|^less|^worse)$")  # "Highest" is not "higher".
_COPULA = re.compile(r"(.*\S) (?:is|was|are|were)(?: called| named| known as)?:? (.+)", re.DOTALL)


def unwrapped(text: str) -> str:
    """Without the marks of LaTeX and Markdown, quotes, or a full stop."""
    text = re.sub(r"\*\*|__|`|\\[()\[\]]", "", without_fonts(text)).replace("{,}", ",")
    text = re.sub(r"(?<!\\)\$([^$]+)(?<![\s\\])\$(?!\d)", r"\1", text.replace("$$", ""))
    text = re.sub(r"\\([$%&#])", r"\1", re.sub(r"\\[ ,;]|~(?!\d)", " ", text))
    if re.fullmatch(r"-?[1-9]\d{0,2}(?:\s\d{3})+(?:\.\d+)?\.?", text):
        text = "".join(text.split())
    return " ".join(text.split()).removesuffix(".").strip("\"'“”‘’。 ").removesuffix(".").strip("*_ ") or text


def states(text: str, gold: str, question: str) -> bool:
    if question.isascii():  # Then an accent is not what is asked about.
        text, gold = _without_accents(text), _without_accents(gold)
    if same_text(gold, text):
        return True
    if len(text) > LONGEST_STATEMENT:
        return False
    asked = words_of(question)
    if _states(words_of(text), words_of(gold), asked):
        return True
    # In "the one who found it was Curie", the subject only says again what was asked.
    sentence = _COPULA.fullmatch(text)
    if not sentence or any(word[0].isupper() for word in _added(sentence[1], asked)):
        return False
    subject = words_of(sentence[1])
    added = set(Counter(subject) - Counter(asked))
    is_on_topic = bool(set(subject) & set(asked) - FILLER)
    is_plain = not added & (BOUNDS | HEDGES | SCALES) and all(word.isalpha() for word in added)
    return is_on_topic and is_plain and _states(words_of(sentence[2]), words_of(gold), asked)


def _added(text: str, asked: Sequence[str]) -> list[str]:
    return [word for word in text.split() if not FILLER.union(asked).issuperset(words_of(word))]


def _states(said: list[str], gold: list[str], asked: list[str]) -> bool:
    link = gold[0] if len(gold) > 1 and gold[0] in _PREPOSITIONS else ""
    gold = gold[bool(link) :]
    if (
        len(gold) > 1
        and place_of(["which", gold[-1]], [w.replace("what", "which") for w in asked]) is not None
    ):
        gold = gold[:-1]  # "Which river?" may be answered without the word.
    if (start := place_of(gold, said)) is None:
        return False
    before, after = said[:start], said[start + len(gold) :]
    if link and before and before[-1] in _PREPOSITIONS - {link}:
        return False
    if FILLER.issuperset(gold) or after == ["i"]:  # "Henry I" is not "Henry".
        return False
    if FILLER.union(asked).issuperset(gold):  # An echo of the question holds it too.
        return is_only_filler(before + after)
    if after[:1] == ["in"] and re.fullmatch(r"\d{4}", "".join(after[1:])) and "".join(gold).isalpha():
        after = []  # A year is no rival to a name.
    others = Counter(before + after) - Counter(asked)
    return FILLER.issuperset(others) and is_unqualified(before, after, asked)


def is_only_filler(around: list[str]) -> bool:
    """What may stand around an answer that the question holds too."""
    return FILLER.issuperset(around) and len(around) <= 4


def is_unqualified(before: list[str], after: list[str], asked: list[str]) -> bool:
    """The question's own "not" or "after" may be repeated, but not moved next to the answer."""
    links = {
        word for word, following in zip(asked, [*asked[1:], "what"], strict=False) if following in _ASKING
    }
    last = next((word for word in reversed(before) if word not in _PREPOSITIONS), "")
    is_bounded = last in BOUNDS - links or (after[:1] == ["and"] and len(after) <= 3)
    return not is_bounded and not HEDGES.intersection(before[-1:] + after[:1])


def copied_sentences(text: str, passage: str) -> int:
    """How many of the passage's it holds whole. None count if it picks something out in bold."""
    said = keys(text) if passage and "**" not in text else []
    return sum(len(words) > 3 and place_of(words, said) is not None for words in _sentence_keys(passage))


@functools.lru_cache(maxsize=256)
def _sentence_keys(passage: str) -> list[list[str]]:
    return [keys(sentence) for sentence in sentences(passage)]


def words_of(text: str) -> list[str]:
    """Each word in its dictionary form, with "not" for a contraction of it."""
    found = []
    for key in keys(re.sub(r"(?i)\bcan(?:not|['’]t)\b", "can not", re.sub(r"(?i)\bdont\b", "do not", text))):
        found += [
            key if _DEGREE.search(key) else lemma(_CONTRACTION.sub("", key)),
            *["not"] * key.endswith("n't"),
        ]
    return found


def place_of(part: list[str], whole: list[str]) -> int | None:
    starts = range(len(whole) - len(part) + 1) if part else ()
    return next((start for start in starts if whole[start : start + len(part)] == part), None)


def _without_accents(text: str) -> str:
    return re.sub(r"(?<=[A-Za-z])[\u0300-\u036f]+", "", unicodedata.normalize("NFD", text))
