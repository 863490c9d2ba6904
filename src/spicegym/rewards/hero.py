"""HERO's formulas (arXiv:2510.07242): a verifier picks the band, and a reward model the place in it."""

import math
from collections.abc import Sequence

_EPSILON = 1e-6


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
