"""Confidence intervals for means over episodes."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from statistics import fmean

_Z = 1.959963984540054


def interval(values: Sequence[float], clusters: Sequence[Hashable]) -> tuple[float, float]:
    """A 95% interval for the mean. Values in one cluster, such as one task's episodes, are not independent.

    Values from 0 to 1 get Wilson's interval, which stays sensible at 0% and 100%; others get Student's.
    """
    mean, count = fmean(values), len(values)
    residuals = defaultdict[Hashable, float](float)
    for value, cluster in zip(values, clusters, strict=True):
        residuals[cluster] += value - mean
    groups = len(residuals)
    variance = sum(total**2 for total in residuals.values()) / count**2
    if min(values) >= 0 and max(values) <= 1:
        # How many independent coin tosses would be as precise.
        effective = mean * (1 - mean) / variance if variance > 1e-18 else groups
        return _wilson(mean, min(effective, count) if set(values) <= {0, 1} else effective)
    if groups == 1:
        return -math.inf, math.inf
    from scipy.special import stdtrit

    margin = float(stdtrit(groups - 1, 0.975)) * math.sqrt(variance * groups / (groups - 1))
    return mean - margin, mean + margin


def _wilson(share: float, count: float) -> tuple[float, float]:
    centre = share + _Z**2 / (2 * count)
    margin = _Z * math.sqrt(share * (1 - share) / count + _Z**2 / (4 * count**2))
    scale = 1 + _Z**2 / count
    return min(share, max(0.0, (centre - margin) / scale)), max(share, min(1.0, (centre + margin) / scale))
