"""Counts of claims, which show a reward that rises only because answers grow shorter."""

from collections.abc import Sequence

from spicegym.episode import Episode, clusters_of
from spicegym.intervals import Estimate, mean_count


def figures(episodes: Sequence[Episode]) -> dict[str, Estimate]:
    clusters, names = clusters_of(episodes), ("claims", "supported", "counted")
    return {name: mean_count([episode.info[name] for episode in episodes], clusters) for name in names}
