"""Which sentences state a fact that can be asked about. Tables, code, references and headings do not."""

import re

from spicegym.corpus.splitter import FORMULA
from spicegym.envs.spice import english

_FEWEST_WORDS, _MOST_WORDS = 3, 70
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


def is_prose(sentence: str) -> bool:
    text = FORMULA.sub("it", sentence) if "$" in sentence or "\\" in sentence else sentence
    is_whole = not text[0].islower() and bool(_ENDS.search(text))
    is_of_a_length = _FEWEST_WORDS <= len(english.words(text)) <= _MOST_WORDS * (1 + (" " not in text))
    return is_whole and is_of_a_length and not (_CODE_OR_TABLE.search(text) or _REFERENCE.search(text))


def states_a_fact(sentence: str) -> bool:
    return is_prose(sentence) and not _ABOUT_THE_TEXT.search(sentence)
