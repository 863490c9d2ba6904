"""Numbers that describe a choice among text actions. They come from text that the agent has seen, alone."""

import functools
import re
import zlib
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float32]

_PAGE_BUCKETS, _ACTION_BUCKETS = 32, 16
_RELATIONS = 6
ACTION_FEATURES = _RELATIONS + _ACTION_BUCKETS
PAGE_FEATURES = _PAGE_BUCKETS + 1


def describe(task: str, page: str, actions: Sequence[str], taken: Sequence[str], slots: int) -> Vector:
    """The page's features, then a row for each slot, all from 0 to 1. docs/sb3.md lists them."""
    rows = np.zeros((slots, ACTION_FEATURES), np.float32)
    wanted, lines = _words(task), [_words(line) for line in page.splitlines()]
    uses = Counter(word for action in actions for word in _words(action))
    for row, action in zip(rows, actions, strict=False):
        # A verb that all the actions have tells none of them apart.
        own = frozenset(word for word in _words(action) if uses[word] < len(actions)) or _words(action)
        line = max(lines, key=lambda line: (len(line & own), -len(line)), default=frozenset[str]())
        row[:4] = 1, action in taken, _share(own, wanted), _share(line - own, wanted) if line & own else 0
        row[_RELATIONS:] = _hashed(own, _ACTION_BUCKETS)
    shares = rows[:, 2:4]
    rows[:, 4:_RELATIONS] = (shares == shares.max(axis=0)) & (shares > 0)
    progress = np.array([len(taken) / (len(taken) + 5)], np.float32)
    return np.concatenate([_hashed(_words(page), _PAGE_BUCKETS), progress, rows.ravel()])


def _share(words: frozenset[str], wanted: frozenset[str]) -> float:
    return len(words & wanted) / max(len(words), 1)


@functools.lru_cache(maxsize=4096)
def _words(text: str) -> frozenset[str]:
    return frozenset(re.findall(r"\w+", text.casefold()))


@functools.lru_cache(maxsize=4096)
def _hashed(words: frozenset[str], buckets: int) -> Vector:
    counts = np.zeros(buckets, np.float32)
    for word in words:
        counts[zlib.crc32(word.encode()) % buckets] += 1
    counts /= max(float(np.linalg.norm(counts)), 1)
    return counts
