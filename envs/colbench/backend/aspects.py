"""General matters that one can ask about any function, without knowing its own words."""

from spicegym.envs.colbench.backend.words import stems

_WORDS = {
    "shape": "structure format type shape key field contain look represent boolean integer string tuple",
    "input": "input argument parameter",
    "output": "output return result",
    "formula": "formula calculate compute equation combine weight factor determine analysis logic ratio",
    "condition": "condition criteria criterion threshold cutoff limit range qualify decide determine rule",
    "constant": "constant fixed rate price cost table mapping predefined",
    "wording": "message wording label format",
    "edge": "edge special empty missing invalid unknown error exception zero negative otherwise default",
    "rounding": "round decimal precision truncate",
    "order": "sort sorted ascending descending rank tie",
    "case": "sensitive insensitive sensitivity lowercase uppercase capital",
}
_CUES = {aspect: stems(words) for aspect, words in _WORDS.items()}
NARROW = frozenset(["edge", "rounding", "order", "case"])
GENERAL = frozenset[str]().union(*_CUES.values())


def aspects_of(words: frozenset[str]) -> frozenset[str]:
    return frozenset(aspect for aspect, cues in _CUES.items() if cues & words)
