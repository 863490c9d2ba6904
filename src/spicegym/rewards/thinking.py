"""The metrics of OptimalThinkingBench (arXiv:2508.13141). Each sample is scored on its own."""

from collections.abc import Sequence
from statistics import fmean

T_MAX = 1000


def oaa(correct: Sequence[bool], tokens: Sequence[int], budget: int) -> float:
    """Overthinking-adjusted accuracy: the share that is right in fewer than `budget` tokens."""
    return fmean(right and count < budget for right, count in zip(correct, tokens, strict=True))


def auc_oaa(correct: Sequence[bool], tokens: Sequence[int], t_max: int = T_MAX) -> float:
    """The mean of `oaa` over the budgets from 1 to `t_max`."""
    return fmean(right * max(0, t_max - count) / t_max for right, count in zip(correct, tokens, strict=True))


def f1(first: float, second: float) -> float:
    """The harmonic mean, here of the easy half's AUC and the hard half's accuracy."""
    return 2 * first * second / (first + second) if first + second else 0.0
