"""Whether a statement gives a short answer, in words or as a number with its unit.

It may repeat the question's words, and offer no second guess.
"""

import functools
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

from spicegym.rewards.answers.finding import without_fonts
from spicegym.rewards.math.vocabulary import MEANINGFUL_WORDS
from spicegym.text import (
    CURRENCY_SIGNS,
    NUMBER_IN_WORDS,
    as_number,
    keys,
    lemma,
    same_text,
    sentences,
    spelt_number,
    word_set,
)

_LONGEST_STATEMENT = 600
_PREPOSITIONS = word_set("of in on at to for by with from as during")
FILLER = _PREPOSITIONS | word_set(
    "the an it its they their he his she her this that there which who be is are was were has have had do "
    "does did will would must call name know answer correct final question accord according base passage "
    "text provide give i think believe say so thus therefore hence then sure well year total all about "
    "around approximately roughly some exactly"
)
_ASKING = frozenset(("what", "which", "how", "whom"))
# Next to a value, these make another value of it.
BOUNDS = word_set(
    "not no never nor neither than least most before after over under above below until since except near "
    "and between up"
)
HEDGES = word_set("or either maybe perhaps possibly could might guess unsure alternatively doubt unlikely")
SCALES = (MEANINGFUL_WORDS - {"from"}) | word_set(
    "dozen hundred thousand million billion trillion tenth fifth hundredth pi sqrt log ln bc bce k"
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
    if len(text) > _LONGEST_STATEMENT:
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
    if link:
        gold = gold[1:]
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
        return _is_only_filler(before + after)
    if after[:1] == ["in"] and re.fullmatch(r"\d{4}", "".join(after[1:])) and "".join(gold).isalpha():
        after = []  # A year is no rival to a name.
    others = Counter(before + after) - Counter(asked)
    return FILLER.issuperset(others) and _is_unqualified(before, after, asked)


def _is_only_filler(around: list[str]) -> bool:
    """What may stand around an answer that the question holds too."""
    return FILLER.issuperset(around) and len(around) <= 4


def _is_unqualified(before: list[str], after: list[str], asked: list[str]) -> bool:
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
        found.append(key if _DEGREE.search(key) else lemma(_CONTRACTION.sub("", key)))
        if key.endswith("n't"):
            found.append("not")
    return found


def place_of(part: list[str], whole: list[str]) -> int | None:
    starts = range(len(whole) - len(part) + 1) if part else ()
    return next((start for start in starts if whole[start : start + len(part)] == part), None)


def _without_accents(text: str) -> str:
    return re.sub(r"(?<=[A-Za-z])[\u0300-\u036f]+", "", unicodedata.normalize("NFD", text))


# Numbers with their units: the one that a statement gives, and whether it is the reference.


_QUANTITY = re.compile(
    rf"(?P<sign>[{CURRENCY_SIGNS}] ?)?(?P<number>(?<![\w.,])[-−]?(?>\d+(?:[.,]\d+)*|\.\d+)"
    rf"(?!(?:st|nd|rd|th|s)\b)|{NUMBER_IN_WORDS})(?P<unit>(?:[ -]?(?:[%°]|[^\W\d_][\w/^]*+)){{0,3}})"
)
_COUNTED = re.compile(r"(?i)\bhow many ((?:[a-z]+ ){0,2}?(?:[a-z]+[^s\W]s|people|feet|men)|[a-z]+)\b")
_ASKS_AMOUNT = re.compile(
    r"(?i)\bhow \w+|\b(?:percent|cost|price|length|height|distance|speed|mass|weight|age)"
)
_MOST_OTHER_WORDS = 8
_MOST_COPIED_WORDS = 2


@dataclass(frozen=True)
class Quantity:
    value: Decimal
    sign: str = ""
    unit: str = ""

    def __str__(self) -> str:
        return f"{self.sign}{self.value:f} {self.unit}".strip()


def as_quantity(gold: str) -> Quantity | None:
    """A text that is a number and perhaps its unit. A date or a name is none."""
    text = re.sub(r"^(?:about|around|approximately|roughly|some) ", "", unwrapped(gold))
    if (number := as_number(text)) is not None and "$" not in text:
        return Quantity(number)
    found = _QUANTITY.fullmatch(text)
    if not found or re.search(r"[A-Z][a-z]{2}|\b(?:BC|BCE|AD|CE|[AP]M|[ap]m)\b", found["unit"]):
        return None
    quantity, end = _quantity(found)
    return quantity if end == len(text) else None


def quantity_in(text: str, question: str, passage: str) -> Quantity | None:
    """The one number that a statement adds to the question's, if nothing around it doubts or changes it."""
    if (number := as_number(text)) is not None and "$" not in text:
        return Quantity(number)
    asked, found = words_of(question), [*_QUANTITY.finditer(text[: _LONGEST_STATEMENT + 1])]
    new = [match for match in found if not set(keys(match["number"])) <= set(asked)]
    if len(new or found) != 1 or len(text) > _LONGEST_STATEMENT:
        return None
    quantity, end = _quantity(match := (new or found)[0])
    before, after = words_of(text[: match.start()]), words_of(text[end:])
    if not new:  # An echo of the question holds it too.
        return quantity if _is_only_filler(before + after) else None
    others = set(Counter(before + after) - Counter(asked)) - FILLER
    unit = set(words_of(quantity.unit if quantity else "")) - set(asked)
    is_plain = all(word.isalpha() and len(word) > 1 for word in others) and len(others) <= _MOST_OTHER_WORDS
    is_doubted = (others | unit) & (BOUNDS | HEDGES) - {"and"} or others & SCALES
    is_copied = len(others.intersection(words_of(passage))) > _MOST_COPIED_WORDS
    is_sure = is_plain and not is_doubted and not is_copied and _is_unqualified(before, after, asked)
    return quantity if is_sure else None


def _quantity(found: re.Match[str]) -> tuple[Quantity | None, int]:
    """With where it ends. Its unit is the words after it, up to one that links it to others."""
    words = re.finditer(r"[^\s-]+", found["unit"])
    links = (word.start() for word in words if word[0] in FILLER - {"year"} or word[0] in ("when", "while"))
    unit = found["unit"][: next(links, None)].rstrip(" -")
    digits = found["number"]
    digits = digits.replace(",", ".") if re.fullmatch(r"[-−]?\d+,\d\d?", digits) else digits
    value = Decimal(spelt_number(digits)) if digits[0].isalpha() else as_number(digits)
    quantity = None if value is None else Quantity(value, (found["sign"] or "").strip(), unit.strip(" -"))
    return quantity, found.start("unit") + len(unit)


def same_quantity(gold: Quantity, given: Quantity, question: str, passage: str) -> bool | tuple[str, str]:
    """Or else the two texts, where it takes the grader to convert their units."""
    asked = set(words_of(question))
    ours, theirs = set(words_of(gold.unit)), set(words_of(given.unit))
    counted = _COUNTED.search(question)
    if gold.value == given.value and (gold.sign == given.sign or not (gold.sign and given.sign)):
        is_quoted = place_of(words_of(f"{gold.value} {given.unit}"), words_of(passage)) is not None
        is_free = not (ours or gold.sign or counted) and all(len(word) > 1 or word == "%" for word in theirs)
        adds_a_unit = (is_free or (is_quoted and not ours)) and not theirs & SCALES
        if ours == theirs or (ours | theirs) <= asked or adds_a_unit:
            return True
    if counted and "%" in theirs - ours:
        return False
    if not (ours or theirs or (gold.sign and given.sign)):
        return False
    if not theirs and not given.sign and not ours & SCALES and not _ASKS_AMOUNT.search(question):
        return False  # "12" is not "12 angry men".
    unit = counted[1] if counted and theirs and not (ours or gold.sign) else gold.unit
    return str(Quantity(gold.value, gold.sign, unit)), str(given)
