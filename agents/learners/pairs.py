"""From a group of scored episodes to pairs of a chosen and a rejected one."""

import itertools
from collections.abc import Callable, Sequence
from random import Random

from spicegym.episodes import Episode, Group
from spicegym.seeds import derive_seed

Pair = tuple[Episode, Episode]
Pairing = Callable[[Group], Sequence[Pair]]
# Sums of step rewards can differ by rounding alone.
_ROUNDING = 1e-9


def success_pairs(group: Group) -> list[Pair]:
    """The first episode that succeeded, against each that scored less."""
    chosen = next((episode for episode in group if episode.success), None)
    return [(chosen, other) for other in group if chosen and chosen.reward - other.reward > _ROUNDING]


def margin_pairs(group: Group, margin: float = 0.0) -> list[Pair]:
    """Any two episodes whose rewards differ, by at least `margin`."""
    least = max(margin - _ROUNDING, _ROUNDING)
    return [(a, b) for a, b in itertools.permutations(group, 2) if a.reward - b.reward >= least]


def drawn_pairs(group: Group, count: int, best: int, seed: int) -> list[Pair]:
    """`count` draws of one episode from the `best` few and one from the worse half. A tie is dropped."""
    ranked, half = sorted(group, key=lambda episode: -episode.reward), len(group) // 2
    if not half:
        return []
    dice = Random(derive_seed(seed, group[0].group))
    drawn = [(dice.choice(ranked[: min(best, half)]), dice.choice(ranked[-half:])) for _ in range(count)]
    return [(chosen, other) for chosen, other in drawn if chosen.reward - other.reward > _ROUNDING]
