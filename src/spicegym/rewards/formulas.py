"""The papers' reward formulas and metrics, as plain functions of numbers."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from spicegym.arguments import check_whole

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
