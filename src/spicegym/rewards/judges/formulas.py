"""The rewards that compare judgments: J1's (arXiv:2505.10320) and RLLM's (arXiv:2603.18886)."""

import itertools
from collections.abc import Mapping, Sequence
from random import Random
from statistics import fmean
from typing import Literal

Matching = Literal["pivot", "pairs", "triples"]


def consistency(right_in_one_order: Sequence[bool], right_in_the_other: Sequence[bool]) -> list[float]:
    return [float(a and b) for a, b in zip(right_in_one_order, right_in_the_other, strict=True)]


def is_flip(first: object, second: object) -> bool:
    """The same letter in both orders names two different replies. None is no verdict."""
    return first is not None and first == second


def score_order(chosen: Sequence[float | None], rejected: Sequence[float | None]) -> list[float]:
    """1 where the better reply has the higher score. A tie or a missing score earns nothing."""
    return [float(a is not None and b is not None and a > b) for a, b in zip(chosen, rejected, strict=True)]


def matchups(count: int, matching: Matching, rng: Random) -> list[tuple[int, ...]]:
    """Which of `count` replies the judge sees together in each call, in a random order."""
    if matching == "pivot":
        pivot = rng.randrange(count)
        return [order for other in range(count) for order in ((other, pivot), (pivot, other))]
    size = min(count, 2 if matching == "pairs" else 3)
    return [tuple(rng.sample(chosen, size)) for chosen in itertools.combinations(range(count), size)]


def win_shares(scores: Sequence[float]) -> list[float]:
    """For each of two or more replies, the share of the others that it beats. A tie is half a win."""
    points = (sum(own > other for other in scores) + (scores.count(own) - 1) / 2 for own in scores)
    return [each / (len(scores) - 1) for each in points]


def mean_scores(count: int, calls: Mapping[tuple[int, ...], Sequence[float]]) -> list[float | None]:
    """The mean of the scores that each reply received, if it received any."""
    received: list[list[float]] = [[] for _ in range(count)]
    for members, scores in calls.items():
        for member, score in zip(members, scores, strict=True):
            received[member].append(score)
    return [fmean(scores) if scores else None for scores in received]
