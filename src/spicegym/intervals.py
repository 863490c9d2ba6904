"""95% intervals for means over episodes. `experiments/coverage.py` measures how often they hold the truth.

Values in one cluster, such as one document's or one task's episodes, are not independent.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

__all__ = ["Estimate", "interval"]

Bounds = tuple[float, float]
_Z = 1.959963984540054
_ROUNDING = 1e-9
"""What summing an episode's step rewards may add to its score."""
_SIGN_FLIPS = 20_000
_DOUBT_FADES, _TAIL_PRIOR = 6, 4
"""Chosen on simulated runs, with another seed than the one that measures coverage."""


@dataclass(frozen=True)
class Estimate:
    """A mean, and its 95% interval as `(low, high)`."""

    mean: float
    ci95: Bounds

    def written(self, style: str) -> str:
        """As in "42% (31% to 54%)", for the format ".0%"."""
        return f"{self.mean:{style}} ({self.ci95[0]:{style}} to {self.ci95[1]:{style}})"


def interval(values: Sequence[float], clusters: Sequence[Hashable]) -> Bounds:
    """The 95% interval of a mean. Values that are not independent share a label in `clusters`.

    Values from 0 to 1 get Wilson's interval, which stays sensible at 0% and 100%. Others get Student's.
    """
    if not _are_shares(values):
        return unbounded_interval(values, clusters)
    mean = fmean(values)
    share, errors = min(max(mean, 0.0), 1.0), _errors(values, clusters)
    groups, even, squares = len(errors), _even_clusters(clusters), sum(error**2 for error in errors)
    if squares < _ROUNDING**2:
        low, high = _wilson(share, even, _Z)
    else:
        variance, toss = squares * groups / (groups - 1), share * (1 - share)
        # Few clusters, nearly all won or lost, cannot show that a cluster's values are independent.
        doubt = math.exp(-_DOUBT_FADES * even * toss)
        variance += doubt * max(fmean((value - mean) ** 2 for value in values) / even - variance, 0)
        # How many independent coin tosses would be as precise.
        tosses = 1 + toss / variance
        if set(values) <= {0, 1}:
            tosses = min(tosses, len(values))
        # Where each cluster is all or nothing, the mean fixes the variance, and none of it is estimated.
        estimated = 1 - even / tosses
        # Near 0% and 100%, a few clusters make all the variance, so it is known less well (Satterthwaite).
        freedom = min(groups - 1, 2 * squares**2 / sum(error**4 for error in errors))
        low, high = _wilson(share, tosses, _student(freedom / estimated) if estimated > _ROUNDING else _Z)
    return min(low, mean), max(high, mean)


def unbounded_interval(values: Sequence[float], clusters: Sequence[Hashable]) -> Bounds:
    """Student's interval, with Hall's correction for skew: lengths and costs have long tails."""
    mean, errors = fmean(values), _errors(values, clusters)
    groups, spread = len(errors), math.hypot(*errors)
    if groups == 1:
        return -math.inf, math.inf
    skew = sum((error / spread) ** 3 for error in errors) / 3 if spread else 0.0
    error = spread * math.sqrt(groups / (groups - 1))

    def bound(quantile: float, skew: float) -> float:
        if abs(skew) > _ROUNDING:
            quantile = (math.cbrt(1 + 3 * skew * (quantile - skew / 2)) - 1) / skew
        return mean - quantile * error

    quantile = _student(groups - 1)
    low, high = bound(quantile, skew), bound(-quantile, skew)
    if min(values) > 0:
        # A few values seldom show their tail, so the skew leans towards that of a log-normal of this spread.
        usual = error / mean + groups * (error / mean) ** 3 / 3
        high = max(high, bound(-quantile, skew + max(usual - skew, 0) * _TAIL_PRIOR / (groups + _TAIL_PRIOR)))
    return low, high


def difference_interval(
    first: Sequence[float], second: Sequence[float], clusters: Sequence[Hashable]
) -> Bounds:
    """For the mean of `second - first`, whose values come in pairs."""
    differences = [b - a for a, b in zip(first, second, strict=True)]
    if not _are_shares([*first, *second]):
        return unbounded_interval(differences, clusters)
    mean, errors = fmean(differences), _errors(differences, clusters)
    groups, sizes = len(errors), Counter(clusters)
    largest = max(abs(total) / sizes[cluster] for cluster, total in _totals(differences, clusters).items())
    # Half a win and half a loss are added, after Agresti and Min, since few pairs may differ, or none.
    unseen = (largest if largest > _ROUNDING else 1.0) / groups
    margin = _student(groups) * math.hypot(*errors, unseen) * groups / (groups + 1)
    centre = mean * groups / (groups + 1)
    return min(mean, max(-1.0, centre - margin)), max(mean, min(1.0, centre + margin))


def rate_of(marks: Sequence[float], clusters: Sequence[Hashable] = ()) -> Estimate:
    """Without `clusters`, the marks are independent. With no marks, it could be anything."""
    if not marks:
        return Estimate(0.0, (0.0, 1.0))
    return Estimate(fmean(marks), interval(marks, clusters or range(len(marks))))


def share_of(count: int, total: int) -> Estimate:
    return rate_of([number < count for number in range(total)])


def mean_count(counts: Sequence[float], clusters: Sequence[Hashable]) -> Estimate:
    low, high = unbounded_interval(counts, clusters)
    return Estimate(fmean(counts), (max(low, 0.0), high))


def paired_difference(
    first: Sequence[float], second: Sequence[float], clusters: Sequence[Hashable]
) -> Estimate:
    return Estimate(fmean(second) - fmean(first), difference_interval(first, second, clusters))


def sign_flip_test(differences: Sequence[float], flips: int = _SIGN_FLIPS) -> float:
    """The two-sided p-value, if each difference was as likely to have the other sign.

    It is exact where they are few, or all of one size, which is McNemar's test. Otherwise it is sampled.
    """
    from scipy import stats

    values = np.array([difference for difference in differences if difference])
    if len(values) < 2:
        return 1.0
    if np.allclose(abs(values), abs(values[0]), atol=0):
        return float(stats.binomtest(int((values > 0).sum()), len(values)).pvalue)
    options = {"permutation_type": "samples", "n_resamples": flips, "batch": 500}
    return float(stats.permutation_test((values,), np.sum, random_state=0, **options).pvalue)


def weighted_sum(estimates: Sequence[Estimate], weights: Sequence[float]) -> Estimate:
    """Of independent means, with weights that sum to 1. Each side's margins add in squares (MOVER)."""
    mean = fmean([estimate.mean for estimate in estimates], weights)
    below, above = (
        math.hypot(*(w * (e.ci95[side] - e.mean) for e, w in zip(estimates, weights, strict=True)))
        for side in (0, 1)
    )
    return Estimate(mean, (mean - below, mean + above))


def _are_shares(values: Sequence[float]) -> bool:
    return min(values) >= -_ROUNDING and max(values) <= 1 + _ROUNDING


def _errors(values: Sequence[float], clusters: Sequence[Hashable]) -> list[float]:
    """How far each cluster pulls the mean, by the jackknife, or a large one would hide its own pull."""
    mean = fmean(values)
    totals = _totals([value - mean for value in values], clusters)
    sizes, scale = Counter(clusters), 1 - 1 / len(totals)
    return [scale * total / max(len(values) - sizes[cluster], 1) for cluster, total in totals.items()]


def _totals(values: Sequence[float], clusters: Sequence[Hashable]) -> dict[Hashable, float]:
    totals = defaultdict[Hashable, float](float)
    for value, cluster in zip(values, clusters, strict=True):
        totals[cluster] += value
    return totals


def _even_clusters(clusters: Sequence[Hashable]) -> float:
    """How many clusters of one size these are worth (Kish)."""
    return len(clusters) ** 2 / sum(size**2 for size in Counter(clusters).values())


def _student(freedom: float) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(freedom, 0.975))


def _wilson(share: float, count: float, quantile: float) -> Bounds:
    centre = share + quantile**2 / (2 * count)
    margin = quantile * math.sqrt(share * (1 - share) / count + quantile**2 / (4 * count**2))
    scale = 1 + quantile**2 / count
    return max(0.0, (centre - margin) / scale), min(1.0, (centre + margin) / scale)
