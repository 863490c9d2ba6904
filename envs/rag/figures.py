"""Precision alone is best for a model that nearly always refuses, so these come together."""

from collections.abc import Sequence
from statistics import fmean

from spicegym.episode import Episode, clusters_of
from spicegym.intervals import Estimate, interval
from spicegym.rewards.formulas import f1


def figures(episodes: Sequence[Episode]) -> dict[str, Estimate]:
    attempted = [episode for episode in episodes if not episode.info["refused"]]
    answerable = [episode for episode in episodes if episode.info["answer_present"]]
    precision, recall = _share(attempted, "correct"), _share(answerable, "correct")
    return {
        "precision": precision,
        "recall": recall,
        "f1": _f1_estimate(precision, recall),
        "false_refusals": _share(answerable, "refused"),
    }


def _share(episodes: Sequence[Episode], key: str) -> Estimate:
    if not episodes:
        return Estimate(0.0, (0.0, 1.0))
    values = [float(episode.info[key]) for episode in episodes]
    return Estimate(fmean(values), interval(values, clusters_of(episodes)))


def _f1_estimate(precision: Estimate, recall: Estimate) -> Estimate:
    """It rises with both parts, so their bounds give an interval that errs on the wide side."""
    low, high = map(f1, precision.ci95, recall.ci95)
    return Estimate(f1(precision.mean, recall.mean), (low, high))
