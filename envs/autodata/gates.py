"""When the solvers' scores are far enough apart. Each attempt scores from 0 to 1."""

from collections.abc import Callable, Sequence
from math import prod
from statistics import fmean
from typing import NamedTuple

Scores = Sequence[float]

_FALSE_ACCEPTS = 0.05
_LEAD_SOUGHT = 0.9
_HOPELESS = 0.05
_MOST_PAIRS = 40


class Rule(NamedTuple):
    attempts: int
    weak_fails: Callable[[Scores], bool]
    """Asked first, so that the strong solver is spared a task that is already lost."""
    strong_passes: Callable[[Scores, Scores], bool]


def _mean(scores: Scores) -> float:
    return round(fmean(scores), 9)


def _is_far_ahead(weak: Scores, strong: Scores) -> bool:
    return round(fmean(strong) - fmean(weak), 9) >= 0.2  # In floats, 0.7 - 0.5 is less than 0.2.


RULES = {
    "majority": Rule(4, lambda weak: _mean(weak) <= 0.25, lambda weak, strong: _mean(strong) >= 0.75),
    "rubric-a": Rule(
        3,
        lambda weak: _mean(weak) <= 0.65 and max(weak) <= 0.75 and min(weak) > 0,
        lambda weak, strong: 0.6 <= _mean(strong) < 0.95 and min(strong) > 0 and _is_far_ahead(weak, strong),
    ),
    "rubric-b": Rule(
        3,
        lambda weak: _mean(weak) < 0.5,
        lambda weak, strong: _mean(strong) >= 0.65 and _is_far_ahead(weak, strong),
    ),
}


def is_gap_real(weak: Scores, strong: Scores, trial: int) -> bool | None:
    """Wald's sequential sign test on pairs of fresh attempts. None while it needs more of them.

    Equal solvers are as likely to lose a pair as to win it. An episode's `trial`-th test gets
    1 / (trial * (trial + 1)) of the allowed false accepts, so no number of rounds adds up to more.
    """
    leads = (ours > theirs for theirs, ours in zip(weak, strong, strict=True) if ours != theirs)
    odds = prod(2 * (_LEAD_SOUGHT if is_ahead else 1 - _LEAD_SOUGHT) for is_ahead in leads)
    if odds >= trial * (trial + 1) / _FALSE_ACCEPTS:
        return True
    return False if odds <= _HOPELESS or len(weak) >= _MOST_PAIRS else None
