"""The one tokeniser and normaliser. From the lightest to the heaviest:

| | For | `The  Cat's two 1,000` gives |
|---|---|---|
| `tidy` | showing and storing | `The Cat's two 1,000` |
| `folded` | comparing strings | `the cats two 1,000` |
| `words` | counting, searching and overlap | `the`, `cats`, `two`, `1`, `000` |
| `keys` | comparing short answers | `cat's`, `2`, `1000` |
"""

import functools
import re
import unicodedata
from decimal import Decimal
from itertools import pairwise

import sentencex
import simplemma

CURRENCY_SIGNS = "$€£¥₹"
UNSPACED = "\u0e00-\u0eff\u3000-\u30ff\u3400-\u9fff\uff00-\uffef"  # scripts that put no space between words

_INVISIBLE = re.compile("\x1b\\[[0-9;]*m|[\x00-\x08\x0e-\x1b\x7f\xad\u200b\ufeff\ud800-\udfff]")
_APOSTROPHES = re.compile("['’‘`ʼ]")
_WORD = re.compile(rf"(?=\w)[{UNSPACED}]|[^\W_{UNSPACED}]+")

_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "
    "seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_VALUES = {word: value for value, word in enumerate(_SMALL.split())}
_VALUES |= {word: 20 + 10 * index for index, word in enumerate(_TENS.split())}
NUMBER_IN_WORDS = (
    rf"(?i:\b(?:(?:{'|'.join(_TENS.split())})[- ](?:{'|'.join(_SMALL.split()[1:10])})|{'|'.join(_VALUES)})\b)"
)
_CJK = "\u3040-\u30ff\u3400-\u9fff"
# Marks are the vowels of Indic scripts and Thai, which \w leaves out.
_LETTER = rf"(?:[^\W_{_CJK}]|[\u0900-\u0963\u0966-\u0eff])"
_TOKEN = re.compile(
    rf"(?P<number>(?:(?<![\w)])[-−])?(?:\d+|(?<![\w.])\.\d+)(?:[.,]\d+)*{_LETTER}*)"
    rf"|(?P<spelt>{NUMBER_IN_WORDS})"
    r"|(?P<article>^\W*A(?= \w)|\b(?:a|[Aa]n|[Tt]he|THE)(?= \W?\w))"
    rf"|[{_CJK}]|{_LETTER}+(?:['’]{_LETTER}+)*(?:\+\+|#)?|[{CURRENCY_SIGNS}%+<>=≠≤≥±√×÷^&]"
)
_GROUPED = re.compile(r"-?\d{1,3}(?:,\d{3})+(?:\.\d+)?")
_NUMBER = re.compile(r"[-+]?(?:(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d{1,3})?")
_MAX_NUMBER_LENGTH = 200


def tidy(text: str) -> str:
    """The text on one line, with single spaces and no invisible characters or terminal colour codes."""
    if text.isprintable() and "  " not in text:
        return text.strip()
    return " ".join(_INVISIBLE.sub("", text).split())


def folded(text: str) -> str:
    """Tidy, and without case, apostrophes, ligatures or full-width forms."""
    return _APOSTROPHES.sub("", unicodedata.normalize("NFKC", tidy(text)).casefold())


def words(text: str) -> list[str]:
    """Folded, and without punctuation. In a script that has no spaces, each character is one."""
    return _WORD.findall(folded(text))


def keys(text: str) -> list[str]:
    """Words without case, articles or punctuation. Numbers keep their sign and point, and symbols stay."""
    tokens = _TOKEN.finditer(unicodedata.normalize("NFC", text))
    return [_key(token) for token in tokens if not token["article"]]


def _key(token: re.Match[str]) -> str:
    word = token[0].casefold()
    if token["spelt"]:
        return str(spelt_number(word))
    if token["number"]:
        word = word.replace("−", "-")
        return word.replace(",", "") if _GROUPED.fullmatch(word) else word
    return {"&": "and"}.get(word, word.replace("’", "'"))


def spelt_number(text: str) -> int:
    """The value of a match of `NUMBER_IN_WORDS`."""
    return sum(_VALUES.get(word, 0) for word in re.split("[- ]", text.casefold()))


def normalise(text: str) -> str:
    """Its `keys`, as one string."""
    return " ".join(keys(text))


def same_text(gold: str, answer: str) -> bool:
    ours, theirs = keys(gold), keys(answer)
    if not ours:  # Such as "?": silence must not match it.
        return gold.strip() in (answer.strip(), answer.strip().removesuffix("."))
    # "U.S." is "US", but "3 5" is not "35".
    return ours == theirs or (_letters(ours) == _letters(theirs) and _letters(ours).isalpha())


def _letters(tokens: list[str]) -> str:
    return "".join(tokens).replace("'", "")


def mentions(text: str, gold: str) -> bool:
    normal = normalise(gold)
    return bool(normal) and bool(re.search(rf" {re.escape(normal)}(?:'s)? ", f" {normalise(text)} "))


def as_number(text: str) -> Decimal | None:
    """The value of a text that is one decimal number, whatever brackets or emphasis surround it."""
    bare = text.strip().removesuffix(".").strip(" *_`\"'()[]{}$").replace("−", "-").replace("{,}", ",")
    if len(bare) <= _MAX_NUMBER_LENGTH and _NUMBER.fullmatch(bare):
        return Decimal(bare.replace(",", ""))
    return None


@functools.lru_cache(maxsize=100_000)
def lemma(word: str) -> str:
    return simplemma.lemmatize(word, lang="en").lower() if word.isascii() and word.isalpha() else word


def word_set(listing: str) -> frozenset[str]:
    """A vocabulary that is written in the source, with spaces between its words."""
    return frozenset(listing.split())


# The rule for a single $ tells a formula from two prices: no space inside the signs, no digit after.
FORMULA = re.compile(
    r"\$\$[^$]{1,4000}\$\$"
    r"|\$(?<!\\\$)(?![\s$])(?:[^$\n]|\n(?!\n)){1,600}+(?<![\s\\])\$(?!\d)"
    r"|\\\[(?:(?!\\\[).){1,4000}?\\\]"
    r"|\\\((?:(?!\\\().){1,600}?\\\)"
    r"|\\begin\{(\w{1,20}\*?)\}(?:(?!\\begin\{\1\}).){0,4000}?\\end\{\1\}",
    re.DOTALL,
)
ENDS_WITH_STOP = re.compile(r"[.?]\s*(?:\\\\\s*)?(?:\$\$?|\\\]|\\\)|\\end\{[\w*]+\})\Z")


def sentences(text: str) -> list[str]:
    """The sentences of `text`, each exactly as it stands there. A blank line always ends one."""
    found = (text[start:end].strip() for start, end in pairwise([0, *sentence_ends(text)]))
    return [sentence for sentence in found if sentence]


def sentence_ends(text: str) -> list[int]:
    """The offset after each sentence, never inside a formula. The last is the length of the text."""
    masked = FORMULA.sub(_as_word, text).encode(errors="replace").decode()
    return [*(span["end_index"] for span in sentencex.get_sentence_boundaries("en", masked)[:-1]), len(text)]


def _as_word(formula: re.Match[str]) -> str:
    return "X" * (len(formula[0]) - 1) + ("." if ENDS_WITH_STOP.search(formula[0]) else "X")
