"""Finding similar transitions by the cosine of their embeddings."""

import itertools
import math
from array import array
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from spicegym.errors import InputError
from spicegym.world_models.transitions import Situation, words

Encoder = Callable[[str], Mapping[str, float] | Iterable[float]]
"""From a text to its embedding: weights by name, or a vector."""

# The action's, the page's and the task's share of a similarity. The task does little but break ties.
WEIGHTS = (0.6, 0.37, 0.03)
_FIRST_BATCH = 32
_DECIMALS = 5  # Past this, a difference is only the order in which floats were added.


def bag_of_words(text: str) -> dict[str, float]:
    """Its words and its pairs of neighbouring words, each counted once."""
    found = words(text) or text.split()
    return dict.fromkeys([*found, *map(" ".join, itertools.pairwise(found))], 1.0)


class TextIndex:
    """An inverted index that embeds each distinct text once, however many rows hold it."""

    def __init__(self, encoder: Encoder, shorten: Callable[[str], str] = str) -> None:
        self._encoder, self._shorten = encoder, shorten
        self._numbers: dict[str, int] = {}
        self._rows = array("q")
        self._postings: dict[Hashable, tuple[array[int], array[float]]] = {}

    def add(self, text: str) -> None:
        if (number := self._numbers.get(text)) is None:
            embedding = self._embed(text)
            number = self._numbers[text] = len(self._numbers)
            for feature, weight in embedding:
                if (posting := self._postings.get(feature)) is None:
                    posting = self._postings[feature] = (array("q"), array("f"))
                posting[0].append(number)
                posting[1].append(weight)
        self._rows.append(number)

    def cosines(self, text: str) -> NDArray[np.float32]:
        """With each row."""
        scores = np.zeros(len(self._numbers), np.float32)
        for feature, weight in self._embed(text):
            if posting := self._postings.get(feature):
                terms = weight * np.frombuffer(posting[1], np.float32)
                if len(terms) == len(scores):
                    scores += terms
                else:
                    np.add.at(scores, np.frombuffer(posting[0], np.int64), terms)
        return scores[np.frombuffer(self._rows, np.int64)]

    def _embed(self, text: str) -> list[tuple[Hashable, float]]:
        found = self._encoder(self._shorten(text))
        pairs = list(found.items() if isinstance(found, Mapping) else enumerate(found))
        norm = math.hypot(*(weight for _, weight in pairs))
        if not math.isfinite(norm):
            raise InputError(f"The encoder gave a number that is not finite for {text!r:.60}.")
        return [(feature, float(weight) / norm) for feature, weight in pairs if weight]


class SituationIndex:
    def __init__(self, encoder: Encoder, gist: Callable[[str], str]) -> None:
        self._parts = (TextIndex(encoder), TextIndex(encoder, gist), TextIndex(encoder, gist))
        self.size = 0

    def add(self, situation: Situation) -> None:
        for part, text in zip(self._parts, _texts(situation), strict=True):
            part.add(text)
        self.size += 1

    def similarities(self, situation: Situation) -> NDArray[np.float32]:
        scores = np.zeros(self.size, np.float32)
        for weight, part, text in zip(WEIGHTS, self._parts, _texts(situation), strict=True):
            scores += weight * part.cosines(text)
        return scores


def best_first(scores: NDArray[np.float32]) -> Iterator[int]:
    """The rows by falling score, the earlier of equals first. It sorts only as far as it is read."""
    scores, done, count = scores.round(_DECIMALS), 0, _FIRST_BATCH
    while done < len(scores):
        count = min(count, len(scores))
        least = np.partition(scores, -count)[-count]
        above = np.flatnonzero(scores > least)
        rows = np.concatenate(
            [above[np.argsort(-scores[above], kind="stable")], np.flatnonzero(scores == least)]
        )
        yield from map(int, rows[done:])
        done, count = len(rows), 16 * len(rows)


def _texts(situation: Situation) -> Sequence[str]:
    return situation.action, situation.page, situation.task
