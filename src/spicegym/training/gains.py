"""What one stage of a run gained over another, on the same held-out tasks."""

from collections.abc import Callable, Mapping
from statistics import fmean

from spicegym.episode import Episode, clusters_of, scored
from spicegym.intervals import Estimate, interval, paired_difference
from spicegym.training.loop import Training

Measure = Callable[[Episode], float | None]
"""None for an episode that lacks it."""


def add_means(training: Training, name: str, measure: Measure) -> None:
    """A result for each of the run's held-out measurements."""
    for label in training.position.evaluations:
        if episodes := [episode for episode in _counted(training, label) if measure(episode) is not None]:
            values = [measure(episode) or 0.0 for episode in episodes]
            training.add_result(
                f"{name}, {label}", Estimate(fmean(values), interval(values, clusters_of(episodes)))
            )


def add_gains(training: Training, how: str, first: str, last: str, measures: Mapping[str, Measure]) -> None:
    """Each measure's paired difference between two measurements, as in "success gained by self-play"."""
    before = {(episode.task, episode.seed): episode for episode in _counted(training, first)}
    pairs = [(was, now) for now in _counted(training, last) if (was := before.get((now.task, now.seed)))]
    for name, measure in measures.items():
        if own := [pair for pair in pairs if None not in map(measure, pair)]:
            earlier, later = ([measure(pair[side]) or 0.0 for pair in own] for side in (0, 1))
            clusters = clusters_of([now for _, now in own])
            training.add_result(f"{name} gained {how}", paired_difference(earlier, later, clusters))


def _counted(training: Training, label: str) -> list[Episode]:
    return training.never_trained_on(scored(training.tested(label)))
