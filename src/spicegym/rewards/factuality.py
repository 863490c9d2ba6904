"""The reward for long answers of "Learning to Reason for Factuality" (arXiv:2508.05618)."""

import math
from typing import NamedTuple

from spicegym.arguments import check_whole

DETAIL_WEIGHT, RELEVANCE_WEIGHT = 0.01, 0.1


class Terms(NamedTuple):
    """The reward is their sum."""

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
    return Terms(supported / (claims + 1), detail_weight * math.log1p(supported), relevance_weight * wins)


def raw_precision(supported: int, claims: int) -> float:
    """`F / T`, which one safe fact makes perfect. It is 0 without a claim."""
    return supported / claims if claims else 0.0
