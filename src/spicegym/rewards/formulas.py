"""The papers' reward formulas and metrics, as plain functions of numbers."""

import itertools
import math
from collections.abc import Mapping, Sequence
from random import Random
from statistics import fmean
from typing import Literal, NamedTuple

from spicegym.arguments import check_whole
from spicegym.errors import InputError

INVALID_REWARD = -0.1
_TARGET_VARIANCE = 0.25
_SQUARED_WIDTH = 0.01


def challenger_reward(pass_rate: float, chance: float = 0.0) -> float:
    """SPICE's (arXiv:2510.24684): 1 if the reasoner is right half the time, and 0.044 at always or never.

    `chance` is what blind guessing would pass. That share is not difficulty, so it is taken out first.
    """
    skill = max(0.0, (pass_rate - chance) / (1 - chance))
    variance = skill * (1 - skill)
    return math.exp(-((variance - _TARGET_VARIANCE) ** 2) / (2 * _SQUARED_WIDTH))


DETAIL_WEIGHT, RELEVANCE_WEIGHT = 0.01, 0.1


class Terms(NamedTuple):
    """The reward of "Learning to Reason for Factuality" (arXiv:2508.05618) is their sum."""

    precision: float
    detail: float
    relevance: float


def factuality_terms(
    supported: int,
    claims: int,
    wins: bool,
    detail_weight: float = DETAIL_WEIGHT,
    relevance_weight: float = RELEVANCE_WEIGHT,
) -> Terms:
    """`F / (T + 1)`, `lambda * log(1 + F)`, and `mu` if the answer wins against the reference."""
    check_whole("supported", supported, least=0, most=check_whole("claims", claims, least=0))
    relevance = relevance_weight if wins else 0.0
    return Terms(supported / (claims + 1), detail_weight * math.log1p(supported), relevance)


def raw_precision(supported: int, claims: int) -> float:
    """`F / T`, which one safe fact makes perfect. It is 0 without a claim."""
    return supported / claims if claims else 0.0


T_MAX = 1000


def oaa(correct: Sequence[bool], tokens: Sequence[int], budget: int) -> float:
    """Overthinking-adjusted accuracy (arXiv:2508.13141): the share that is right in under `budget` tokens."""
    return fmean(right and count < budget for right, count in zip(correct, tokens, strict=True))


def auc_oaa(correct: Sequence[bool], tokens: Sequence[int], t_max: int = T_MAX) -> float:
    """The mean of `oaa` over the budgets from 1 to `t_max`."""
    samples = zip(correct, tokens, strict=True)
    return fmean(max(0, t_max - count) / t_max if right else 0.0 for right, count in samples)


def f1(first: float, second: float) -> float:
    """The harmonic mean."""
    return 2 * first * second / (first + second) if first + second else 0.0


def weighted_total(weights: Sequence[float], scores: Sequence[float]) -> float:
    """A rubric's. It is never under 0, so that failing a required criterion is no way out of a penalty."""
    earned = math.fsum(weight * score for weight, score in zip(weights, scores, strict=True))
    return max(0.0, earned / math.fsum(weight for weight in weights if weight > 0))


_EPSILON = 1e-6


# HERO (arXiv:2510.07242): a verifier picks the band, and a reward model the place in it.
def banded(right: Sequence[bool], scores: Sequence[float], alpha: float, beta: float) -> list[float]:
    """Wrong replies lie within `alpha` of 0, and right ones within `beta` of 1."""
    rewards = []
    for is_right, score in zip(right, scores, strict=True):
        alike = [other for verdict, other in zip(right, scores, strict=True) if verdict == is_right]
        place = (score - min(alike)) / (max(alike) - min(alike) + _EPSILON)
        rewards.append(1 - beta + 2 * beta * place if is_right else -alpha + 2 * alpha * place)
    return rewards


def spread_weight(spread: float, usual_spread: float, least: float, most: float, steepness: float) -> float:
    """More for a group whose scores vary more than usual."""
    sigmoid = (1 + math.tanh(steepness * (spread - usual_spread) / 2)) / 2  # This form cannot overflow.
    return least + (most - least) * sigmoid


# The LLM speedrunning benchmark (arXiv:2506.22419).
def speedup_recovered(seconds: float, *, start: float, record: float) -> float:
    """FSR: 0 at the starting script's time and 1 at the next record's. It has no bounds."""
    if not record < start:
        raise InputError(f"There is no speed-up to recover from a time of {start:g} to one of {record:g}.")
    return (start - seconds) / (start - record)


Matching = Literal["pivot", "pairs", "triples"]


# Rewards that compare judgments: J1's (arXiv:2505.10320) and RLLM's (arXiv:2603.18886).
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
