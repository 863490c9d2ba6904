"""Scoring texts against a query, by BM25 or by the cosine of embeddings, and ranking them by score."""

import math
from array import array
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spicegym.errors import InputError

Encoder = Callable[[str], Mapping[str, float] | Iterable[float]]
"""From a text to its embedding: weights by name, or a vector."""

_FIRST_BATCH = 32


class BM25:
    """Over a fixed list of texts, each given as its words."""

    def __init__(self, texts: Sequence[list[str]]) -> None:
        import bm25s  # type: ignore[import-untyped]  # It loads scipy, and jax and numba where it finds them.

        self._size, self._index = len(texts), None
        if any(texts):  # bm25s cannot index an empty vocabulary.
            # Lucene's formula and constants. In float32, near scores would tie and change places.
            self._index = bm25s.BM25(k1=1.2, b=0.75, method="lucene", dtype="float64")
            self._index.index(list(texts), show_progress=False)

    def scores(self, query: Iterable[str]) -> NDArray[np.float64]:
        """With each text. A word that the query repeats counts once.

        Rank them with `best_first`, since bm25s's own `retrieve` leaves ties in no fixed order.
        """
        if self._index is None or not (distinct := list(dict.fromkeys(query))):
            return np.zeros(self._size)
        return np.asarray(self._index.get_scores(distinct))


class TextIndex:
    """An inverted index that embeds each distinct text once, however many rows hold it.

    It is not on bm25s, whose index must be built again for each new text, and takes no embeddings.
    """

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


def best_first(scores: NDArray[np.floating[Any]]) -> Iterator[int]:
    """The rows by falling score, the earlier of equals first. It sorts only as far as it is read."""
    done, count = 0, _FIRST_BATCH
    while done < len(scores):
        count = min(count, len(scores))
        least = np.partition(scores, -count)[-count]
        above = np.flatnonzero(scores > least)
        rows = np.concatenate(
            [above[np.argsort(-scores[above], kind="stable")], np.flatnonzero(scores == least)]
        )
        yield from map(int, rows[done:])
        done, count = len(rows), 16 * len(rows)
