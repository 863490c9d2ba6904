"""Finding texts that repeat each other, or a test set's questions."""

import hashlib
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from spicegym.agents.curation.work import Rejected
from spicegym.errors import InputError
from spicegym.tasks.reader import stream_tasks
from spicegym.text import folded, words

_RUN = 13
_SHORTEST_SOUGHT_INSIDE = 5
# A pair at similarity 0.5 shares one of 42 bands of 3 hashes with probability 0.996.
_BANDS, _ROWS = 42, 3
_BUCKET = 4
_COMPARED_EXACTLY = 8


def similarity(first: str, second: str) -> float:
    """The share of their distinct words that both have."""
    ours, theirs = set(words(first)), set(words(second))
    return len(ours & theirs) / max(len(ours | theirs), 1)


def refuse_copy(question: str, threshold: float, *shown: str) -> None:
    if any(similarity(question, text) >= threshold for text in shown):
        raise Rejected("copied", "The question repeats one that the writer was shown.")


def _fingerprint(text: str) -> bytes:
    """The same whatever the case, the spacing and the closing mark. `x + 1` is not `x - 1`."""
    squashed = "".join(folded(text).split()).rstrip(".?。")
    return hashlib.blake2b(squashed.encode(), digest_size=16).digest()


class Copy(NamedTuple):
    of: int
    similarity: float
    is_exact: bool


class Copies:
    """Up to `capacity` texts, of which no two are `threshold` similar. At 1, only exact copies count.

    MinHash bands propose candidates, and their words decide. A bucket holds only its latest few texts:
    bands of common words would otherwise make time grow with the square of the pool.
    """

    def __init__(self, capacity: int, threshold: float) -> None:
        self._threshold = threshold
        self._exact: dict[bytes, int] = {}
        self._kept: list[tuple[int, NDArray[np.uint32]]] = []
        if threshold < 1:
            from datasketch import MinHash

            self._sketch = MinHash(_BANDS * _ROWS, hashfunc=int)
            self._signatures = np.zeros((capacity, _BANDS * _ROWS), np.uint32)
            self._buckets = np.full((_BANDS, capacity + 1024, _BUCKET), -1, np.int32)

    def add(self, number: int, text: str) -> Copy | None:
        """Keep the text under `number`, unless it copies one that was kept before."""
        fingerprint = _fingerprint(text)
        if fingerprint in self._exact:
            return Copy(self._exact[fingerprint], 1.0, True)
        if self._threshold < 1 and (copy := self._add_by_words(number, text)):
            return copy
        self._exact[fingerprint] = number
        return None

    def _add_by_words(self, number: int, text: str) -> Copy | None:
        if not (hashes := {zlib.crc32(word.encode()) for word in set(words(text))}):
            return None
        self._sketch.clear()
        self._sketch.update_batch(hashes)
        signature = self._sketch.hashvalues.astype(np.uint32)
        bands = signature.reshape(_BANDS, _ROWS).sum(axis=1, dtype=np.int64)
        where = np.arange(_BANDS), bands % self._buckets.shape[1]
        buckets = self._buckets[where]
        candidates = np.unique(buckets[buckets >= 0])
        agreement = (self._signatures[candidates] == signature).mean(axis=1)
        for place in np.argsort(-agreement, kind="stable")[:_COMPARED_EXACTLY]:
            if agreement[place] < self._threshold / 2:
                break
            other, theirs = self._kept[candidates[place]]
            shared = len(hashes.intersection(theirs.tolist()))
            if (share := shared / (len(hashes) + len(theirs) - shared)) >= self._threshold:
                return Copy(other, share, False)
        self._signatures[len(self._kept)] = signature
        self._buckets[where] = np.column_stack([np.full(_BANDS, len(self._kept)), buckets[:, :-1]])
        self._kept.append((number, np.fromiter(hashes, np.uint32)))
        return None


class TestQuestions:
    """Finds a text that shares 13 words in a row with a test question, or that holds a shorter one whole."""

    __test__ = False  # Or pytest would collect it.

    def __init__(self, questions: Iterable[tuple[str, str]]) -> None:
        """Each question comes with its place."""
        self._whole: dict[bytes, str] = {}
        self._runs: dict[int, str] = {}
        self._lengths: set[int] = set()
        for text, where in questions:
            self._whole.setdefault(_fingerprint(text), where)
            if (length := min(len(found := words(text)), _RUN)) >= _SHORTEST_SOUGHT_INSIDE:
                self._lengths.add(length)
                for run in _runs(found, length):
                    self._runs.setdefault(run, where)

    @classmethod
    def read(cls, sources: Iterable[str]) -> Self:
        tasks = (task for source in sources for task in stream_tasks(source, ("question",)))
        try:
            return cls((task.text("question"), task.where) for task in tasks)
        except InputError as error:
            advice = str(error).replace(
                'Name the right one with columns="question=NAME"', "Rename the right one"
            )
            raise InputError(f"decontaminate: {advice}") from error

    def find(self, text: str) -> str | None:
        """The place of a test question that `text` has."""
        if not self._whole:
            return None
        found = words(text)
        runs = (run for length in sorted(self._lengths) for run in _runs(found, length))
        return self._whole.get(_fingerprint(text)) or next(filter(None, map(self._runs.get, runs)), None)


def _runs(found: Sequence[str], length: int) -> Iterator[int]:
    return map(hash, zip(*(found[start:] for start in range(length)), strict=False))
