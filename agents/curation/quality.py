"""Whether a text is sound prose, where no classifier is named, and whether a rewrite keeps to its draft."""

import math
import re

from spicegym.corpus.splitter import sentences
from spicegym.envs.spice.english import words
from spicegym.llm.entailment import Entailment
from spicegym.llm.surprisal import LanguageModel

_SHORTEST_SENTENCE, _FULL_LENGTH = 5, 60
_DOUBTFUL, _SHARPNESS = 0.95, 10
"""In nats a byte. English prose takes about 0.6, and its words shuffled 1.4."""
_ENDS_WELL = re.compile(r"[.?!:][\"'”’)\]]*$")
_FIGURE = re.compile(r"\d+(?:[.,]\d+)*")


async def prose_quality(text: str, reader: LanguageModel) -> float:
    """From 0 to 1. The model says whether it makes sense, and rules count what a model finds easy to read."""
    if not (form := _form(text)):
        return 0.0
    surprisal = sum(await reader.surprisals("", [text])) / len(text.encode(errors="replace"))
    return form / (1 + math.exp(_SHARPNESS * (surprisal - _DOUBTFUL)))


async def invention(rewrite: str, draft: str, entailment: Entailment) -> str | None:
    """The first figure or sentence of `rewrite` that `draft` does not bear out."""
    if invented := _figures(rewrite) - _figures(draft):
        return min(invented)
    for sentence in _sentences(rewrite):
        if words(sentence) and (await entailment.infer(draft, sentence)).entailment < 0.5:
            return sentence
    return None


def _form(text: str) -> float:
    """The share in whole sentences, of runs that are new, and of a full length."""
    said = words(text)
    if not (runs := list(zip(said, said[1:], said[2:], strict=False))):
        return 0.0
    in_sentences = sum(len(words(sentence)) for sentence in _sentences(text) if _is_whole(sentence))
    return in_sentences / len(said) * len(set(runs)) / len(runs) * min(1.0, len(said) / _FULL_LENGTH)


def _is_whole(sentence: str) -> bool:
    is_long_enough = len(words(sentence)) >= _SHORTEST_SENTENCE
    return is_long_enough and not sentence[0].islower() and bool(_ENDS_WELL.search(sentence))


def _sentences(text: str) -> list[str]:
    return [sentence for line in text.splitlines() for sentence in sentences(line)]


def _figures(text: str) -> set[str]:
    return {figure.replace(",", "") for figure in _FIGURE.findall(text)}
