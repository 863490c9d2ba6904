"""Which documents are copies or near copies of each other, by MinHash over runs of three words."""

import re
import string
import zlib
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spicegym.seeds import derive_seed
from spicegym.text import UNSPACED

BANDS, ROWS = 21, 3
Sketches = NDArray[np.uint32]
Ranks = NDArray[np.int64]

_LIKENESS = 0.5  # the Jaccard index from which two documents count as one
# Many documents that are half alike were written from one template. Among them it takes more.
_MANY, _LIKENESS_AMONG_MANY = 10, 0.85
_WORDS_AT_ONCE = 4096
_FACTORS = np.array([derive_seed("minhash", n) % 2**32 | 1 for n in range(BANDS * ROWS)], np.uint32)[:, None]
_MIX = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0xD6E8FEB86659FD93], np.uint64)
_NO_PUNCTUATION = bytes.maketrans(string.punctuation.encode(), b" " * len(string.punctuation))
_OTHER_WORD = re.compile(rf"[{UNSPACED}]|[^\W{UNSPACED}]+")


class Sketch:
    """A document's MinHash. Its text may come in pieces, and `np.minimum` joins those of two parts."""

    def __init__(self) -> None:
        self._least = np.full(BANDS * ROWS, 2**32 - 1, np.uint32)
        self._words = [0, 0]

    def add(self, text: str) -> "Sketch":
        spaced = text if text.isascii() else " ".join(_OTHER_WORD.findall(text))
        self._words += map(zlib.crc32, spaced.lower().encode().translate(_NO_PUNCTUATION).split())
        if len(self._words) > _WORDS_AT_ONCE:
            self.values()
        return self

    def values(self) -> Sketches:
        for start in range(0, len(self._words) - 2, _WORDS_AT_ONCE):
            words = np.array(self._words[start : start + _WORDS_AT_ONCE + 2], np.uint64)
            runs = (words[:-2] * _MIX[0] + words[1:-1] * _MIX[1] + words[2:] * _MIX[2]) >> np.uint64(32)
            np.minimum(self._least, (_FACTORS * runs.astype(np.uint32)).min(axis=1), out=self._least)
        del self._words[:-2]
        return self._least


def _candidates(band: Callable[[int], Sketches], count: int) -> Ranks:
    """Pairs of documents that may be alike, each as `first * count + second`."""
    # Millions of pairs share a bucket by chance. Equal values have equal low bytes, so those rule most out.
    low_bytes = [band(number).astype(np.uint8) for number in range(BANDS)]
    pairs = np.empty(0, np.int64)
    for number in range(BANDS):
        buckets = band(number).astype(np.uint64) @ _MIX
        order = np.argsort(buckets, kind="stable")
        shared = buckets[order[1:]] == buckets[order[:-1]]
        first, second = order[:-1][shared], order[1:][shared]
        possible = _agreeing(low_bytes, first, second) >= _LIKENESS * BANDS * ROWS
        pairs = np.union1d(pairs, first[possible] * count + second[possible])
    return pairs


def _agreeing(bands: Iterable[NDArray[Any]], first: Ranks, second: Ranks) -> NDArray[np.int8]:
    counts = np.zeros(len(first), np.int8)
    for values in bands:
        counts += (values[first] == values[second]).sum(axis=1)
    return counts


def united(ranks: Ranks, sketches: Callable[[], Iterable[Sketches]]) -> Ranks:
    """The ranks, with one for all the documents that are alike. Parts with one rank are one document.

    `sketches()` gives a row for each part, in chunks. Only one band of them is held whole at a time.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    distinct, document = np.unique(ranks, return_inverse=True)
    count = len(distinct)

    def band(number: int) -> Sketches:
        least = np.full((count, ROWS), 2**32 - 1, np.uint32)
        parts = np.concatenate([chunk[:, number * ROWS : (number + 1) * ROWS].copy() for chunk in sketches()])
        np.minimum.at(least, document, parts)
        return least

    candidates = _candidates(band, count)
    if not len(candidates):
        return ranks
    first, second = np.divmod(candidates, count)
    agreeing = _agreeing(map(band, range(BANDS)), first, second)

    def groups(likeness: float | NDArray[np.float64]) -> Ranks:
        alike = agreeing >= likeness * BANDS * ROWS
        links = coo_array((np.ones(alike.sum()), (first[alike], second[alike])), shape=(count, count))
        return np.asarray(connected_components(links, directed=False)[1])

    loose = groups(_LIKENESS)
    group = groups(np.where(np.bincount(loose)[loose[first]] > _MANY, _LIKENESS_AMONG_MANY, _LIKENESS))
    # The lowest rank would send large groups to the test side. Its low bits say nothing of a side.
    order = np.argsort(distinct % 2**32, kind="stable")
    _, leader = np.unique(group[order], return_index=True)
    result: Ranks = distinct[order[leader]][group][document]
    return result
