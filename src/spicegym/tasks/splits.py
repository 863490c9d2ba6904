"""Which split, train or test, a key is in. Stored results depend on this rule, so it never changes."""

import contextlib
import re
import string
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, Literal, TypeVar, get_args

import numpy as np
from numpy.typing import NDArray

from spicegym.errors import InputError, unknown_name
from spicegym.seeds import derive_seed
from spicegym.text import UNSPACED

T = TypeVar("T")
Split = Literal["train", "test", "unseen", "all"]
"""`all` is `train` and `test`. `unseen` has generated tasks of kinds that neither has."""

_FIFTH_OF_RANKS = 2**63 // 5

RUN_FORMAT = 2
run_format = ContextVar("run_format", default=RUN_FORMAT)
"""That of the run at hand, which goes on reading and grouping documents as it did when it began."""


class NoSplitError(InputError):
    """These tasks do not have that split, as when they all come from one document."""


@contextlib.contextmanager
def as_in_format(number: int) -> Iterator[None]:
    token = run_format.set(number)
    try:
        yield
    finally:
        run_format.reset(token)


def check_split(split: str) -> None:
    if split not in get_args(Split):
        raise unknown_name("split", split, get_args(Split))
    if split == "unseen":
        raise no_unseen_split("A file, a corpus or a list of tasks")


def no_unseen_split(subject: str) -> NoSplitError:
    return NoSplitError(
        f'{subject} has no unseen split: that takes generated tasks of other kinds. Use split="test".'
    )


def rank(key: str) -> int:
    return derive_seed("split", key)


def cutoff(lowest: int, highest: int) -> int:
    """Ranks below this are test. It moves only as far as it must to leave neither split empty."""
    return min(max(_FIFTH_OF_RANKS, lowest + 1), highest)


def no_split(split: str, subject: str, hint: str = "") -> NoSplitError:
    return NoSplitError(
        f"{subject} only one distinct document, so there is no {split!r} split. "
        f'Use split="all", or add documents.{hint}'
    )


def pick_split(items: Sequence[T], split: str, key: Callable[[T], str] = str) -> list[T]:
    """The items in one split, in their order. Items with one key stay together; a fifth of keys are test."""
    return _pick(items, split, lambda: [rank(key(item)) for item in items])


def pick_documents(
    items: Sequence[T], split: str, key: Callable[[T], str], text: Callable[[T], str]
) -> list[T]:
    """As `pick_split`, but keys whose texts are near copies stay together too. An item may have no text."""

    def ranks() -> list[int]:
        own = [rank(key(item)) for item in items]
        parts = list(dict.fromkeys(part for part in zip(own, map(text, items), strict=True) if part[1]))
        if not parts or run_format.get() == 1:
            return own
        before = [place for place, _ in parts]
        sketches = np.array([Sketch().add(passage).values() for _, passage in parts])
        moved = dict(zip(before, united(np.array(before), lambda: [sketches]).tolist(), strict=True))
        return [moved.get(place, place) for place in own]

    return _pick(items, split, ranks)


def _pick(items: Sequence[T], split: str, ranked: Callable[[], list[int]]) -> list[T]:
    check_split(split)
    if split == "all" or not items:
        return list(items)
    ranks = ranked()
    lowest, highest = min(ranks), max(ranks)
    if lowest == highest:
        raise no_split(split, "The tasks come from")
    bound = cutoff(lowest, highest)
    return [item for item, place in zip(items, ranks, strict=True) if (place < bound) == (split == "test")]


# Near copies share a split. They are found by MinHash over runs of three words.


BANDS, ROWS = 21, 3
Sketches = NDArray[np.uint32]
Ranks = NDArray[np.int64]

_SIMILARITY = 0.5  # the Jaccard index from which two documents count as one
# Many documents that are half alike were written from one template. Among them it takes more.
_MANY, _SIMILARITY_AMONG_MANY = 10, 0.85
_WORDS_AT_ONCE = 4096
_FACTORS = np.array([derive_seed("minhash", n) % 2**32 | 1 for n in range(BANDS * ROWS)], np.uint32)[:, None]
_MIX = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0xD6E8FEB86659FD93], np.uint64)
_NO_PUNCTUATION = bytes.maketrans(string.punctuation.encode(), b" " * len(string.punctuation))
# Not `text.words`: which split a document is in follows from exactly these words.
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
        possible = _agreeing(low_bytes, first, second) >= _SIMILARITY * BANDS * ROWS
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

    def groups(similarity: float | NDArray[np.float64]) -> Ranks:
        alike = agreeing >= similarity * BANDS * ROWS
        links = coo_array((np.ones(alike.sum()), (first[alike], second[alike])), shape=(count, count))
        return np.asarray(connected_components(links, directed=False)[1])

    loose = groups(_SIMILARITY)
    group = groups(np.where(np.bincount(loose)[loose[first]] > _MANY, _SIMILARITY_AMONG_MANY, _SIMILARITY))
    # The lowest rank would send large groups to the test split. Its low bits say nothing of a split.
    order = np.argsort(distinct % 2**32, kind="stable")
    _, leader = np.unique(group[order], return_index=True)
    result: Ranks = distinct[order[leader]][group][document]
    return result
