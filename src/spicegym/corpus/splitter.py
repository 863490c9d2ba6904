"""Where sentences end."""

import re
from itertools import pairwise

import sentencex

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
