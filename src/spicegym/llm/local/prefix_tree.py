"""Token sequences merged wherever they begin alike, so that each shared token is computed once."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

Ids = tuple[int, ...]


class PrefixTree:
    """One node for each distinct prefix, in depth-first order.

    Node `j` is node `i` or one of its ancestors exactly when `j <= i < ends[j]`.
    """

    def __init__(self, sequences: Sequence[Ids]) -> None:
        tokens: list[int] = []
        positions: list[int] = []
        ends = np.zeros(sum(map(len, sequences)), dtype=np.int64)
        paths = {}
        previous: Ids = ()
        path = np.zeros(0, dtype=np.int64)
        for sequence in sorted(set(sequences)):
            shared = shared_length(previous, sequence)
            new_nodes = np.arange(len(tokens), len(tokens) + len(sequence) - shared)
            tokens += sequence[shared:]
            positions += range(shared, len(sequence))
            path = paths[sequence] = np.concatenate([path[:shared], new_nodes])
            ends[path] = len(tokens)
            previous = sequence
        self.tokens = np.array(tokens, dtype=np.int64)
        self.positions = np.array(positions, dtype=np.int64)
        self.ends = ends[: len(tokens)]
        self.paths = [paths[sequence] for sequence in sequences]
        """For each sequence, the node of each of its tokens."""

    def __len__(self) -> int:
        return len(self.tokens)


def shared_length(first: Ids, second: Ids) -> int:
    differences = (index for index, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))


def partition(sequences: Sequence[Ids], budget: int) -> list[list[int]]:
    """Indices of `sequences` in trees of about `budget` nodes, cut where the least sharing is lost."""
    if not sequences:
        return []
    order = sorted(range(len(sequences)), key=sequences.__getitem__)
    lengths = np.array([len(sequences[index]) for index in order])
    shared = np.array([0, *(shared_length(sequences[a], sequences[b]) for a, b in pairwise(order))])
    added = np.concatenate([[0], np.cumsum(lengths - shared)])
    # A prompt that fills the budget by itself is still worth sharing.
    budget = max(budget, int(lengths.max()) * 5 // 4)

    def fits(start: int, stop: int) -> bool:
        return bool(shared[start] + added[stop] - added[start] <= budget)

    spans: list[tuple[int, int]] = []
    pending = [(0, len(order))]
    while pending:
        start, stop = pending.pop()
        if spans and fits(spans[-1][0], stop):
            spans[-1] = (spans[-1][0], stop)
        elif fits(start, stop):
            spans.append((start, stop))
        else:
            cut = start + 1 + int(shared[start + 1 : stop].argmin())
            pending += [(cut, stop), (start, cut)]
    return [order[start:stop] for start, stop in spans]


def partition_sets(sets: Sequence[Sequence[Ids]], budget: int) -> list[list[int]]:
    """Like `partition`, but each set of sequences stays whole, even if it is over the budget."""
    batches: list[list[int]] = []
    held: set[Ids] = set()
    for index in sorted(range(len(sets)), key=lambda index: min(sets[index])):
        if not batches or _node_count(held.union(sets[index])) > budget:
            batches.append([])
            held.clear()
        batches[-1].append(index)
        held.update(sets[index])
    return batches


def _node_count(sequences: set[Ids]) -> int:
    return sum(len(b) - shared_length(a, b) for a, b in pairwise([(), *sorted(sequences)]))
