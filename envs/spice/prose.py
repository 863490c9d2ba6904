"""Which sentences state a fact that can be asked about. Tables, code, references and headings do not."""

import functools
import re
from collections.abc import Sequence

from spicegym.corpus.splitter import FORMULA, sentences
from spicegym.envs.spice import english

_FEWEST_WORDS, _MOST_WORDS = 3, 70
_NARRATIVE_SHARE = 0.95
_ENDS = re.compile(r"[.!。！।][\"'”’»)」]*$")
_CODE_OR_TABLE = re.compile(
    r"[|{}<>=_\\`~@#*^\[\]]|\w\(|://|(?<!\w)/\w|\s--?[A-Za-z]|::|\b[a-z]{2,}\.[a-z]{2,}\b|(?:\s-?[\d.]+){3}"
)
_REFERENCE = re.compile(
    r"\bet al\b|\b(?:doi|ISBN|pp|Vol|eds?)\b[.:]|\((?:19|20)\d\d[a-z]?[);,]|[A-Z]\w+ (?:19|20)\d\d[a-z]?[);]"
    r"|^(?:Figure|Table|Fig\.|Abbildung|Tabelle|[图表]) ?\d"
)
# What a manual or a paper says of itself and its reader is no fact about its subject.
_ABOUT_THE_TEXT = re.compile(
    r"\b(?:[Yy]our?|[Ww]e|[Oo]ur|[Ll]et['’]s|[Pp]lease|[Ss]ee|Note|e\.g|i\.e|etc)\b"
    r"|\b(?:the following(?! (?:year|day|century|spring|summer|autumn|winter))|as follows|the above)\b"
    r"|\b(?:above|below)[.,;)]|\b[Tt]h(?:is|e next) (?:paper|section|chapter|example|document|article)"
    r"|\b(?:Section|Chapter|Figure|Table|Equation|Appendix) [\dA-Z(]"
)
# Words that lean on what was said before, or on a figure.
_POINTING = english.word_set(
    "this these those it they them he his she her i my me us such other others another also "
    "same then here there however thus therefore hence still now again instead both either latter former "
    "above below earlier later previous next first second third following respectively similarly similar "
    "example examples figure shown mentioned described discussed too further additional remaining "
    "corresponding resulting so but although though even just simply actually indeed "
    "last respective consequence plot panel displayed remember recall notice suppose consider"
)
_PLAIN_WORD = r"[\"“‘']?[A-Za-z0-9][A-Za-z0-9./+'’-]*[\"”’']?"
_PLAIN_SENTENCE = re.compile(rf"{_PLAIN_WORD}(?:,? {_PLAIN_WORD}){{4,29}}")
_SYMBOL = re.compile(r"(?<![\w'’./-])[b-zB-HJ-QT-Z](?![\w./+-])")


@functools.lru_cache(maxsize=8192)
def is_prose(sentence: str) -> bool:
    text = FORMULA.sub("it", sentence) if "$" in sentence or "\\" in sentence else sentence
    is_whole = not text[0].islower() and bool(_ENDS.search(text))
    is_of_a_length = _FEWEST_WORDS <= len(english.words(text)) <= _MOST_WORDS * (1 + (" " not in text))
    return is_whole and is_of_a_length and not (_CODE_OR_TABLE.search(text) or _REFERENCE.search(text))


def states_a_fact(sentence: str) -> bool:
    return is_prose(sentence) and not _ABOUT_THE_TEXT.search(sentence)


def stands_alone(text: str) -> bool:
    """Whether an English statement, without its full stop, is plain words that lean on no other sentence."""
    is_balanced = text.count('"') % 2 == 0 and text.count("“") == text.count("”")
    is_plain = _PLAIN_SENTENCE.fullmatch(text) and is_balanced and not _SYMBOL.search(text)
    words = english.words(text.lower())
    leans = _POINTING.intersection(words) or {"its", "their"}.intersection(words[:4]) or words[:1] == ["that"]
    is_title = 2 * sum(word.istitle() for word in english.words(text)) > len(words)
    return bool(is_plain) and text[0].isalpha() and not (leans or is_title)


def is_narrative(passages: Sequence[str]) -> bool:
    """Whether they state facts throughout, as an encyclopedia does and a manual or a paper does not."""
    verdicts = [verdict for passage in passages for verdict in _facts(passage)]
    return sum(verdicts) >= _NARRATIVE_SHARE * len(verdicts)


@functools.lru_cache(maxsize=4096)
def _facts(passage: str) -> tuple[bool, ...]:
    return tuple(map(states_a_fact, sentences(passage)))
