"""From a group of scored episodes to pairs of a chosen and a rejected one."""

import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from random import Random

from spicegym.episode import Episode, Group
from spicegym.seeds import derive_seed

Pair = tuple[Episode, Episode]
Pairing = Callable[[Group], Sequence[Pair]]
# Sums of step rewards can differ by rounding alone.
_ROUNDING = 1e-9


def success_pairs(group: Group) -> list[Pair]:
    """The first episode that succeeded, against each that scored less."""
    chosen = next((episode for episode in group if episode.success), None)
    return _apart(((chosen, other) for other in group), 0.0) if chosen else []


def brevity_pairs(group: Group) -> list[Pair]:
    """The success with the fewest turns, against each episode that scored less or took longer to succeed."""
    successes = sorted((episode for episode in group if episode.success), key=lambda e: len(e.turns))
    longer = [(successes[0], other) for other in successes if len(other.turns) > len(successes[0].turns)]
    return success_pairs(successes[:1] + group) + longer


def margin_pairs(group: Group, margin: float = 0.0) -> list[Pair]:
    """Any two episodes whose rewards differ, by at least `margin`."""
    return _apart(itertools.permutations(group, 2), margin)


def best_and_worst(group: Group) -> list[Pair]:
    """One pair. Among equals it takes the first, which is as good as a random one."""
    reward = operator.attrgetter("reward")
    return _apart([(max(group, key=reward), min(group, key=reward))], 0.0) if group else []


def drawn_pairs(
    group: Group, count: int, best: int, seed: int, margin: float = 0.0, floor: float | None = None
) -> list[Pair]:
    """`count` draws of one of the `best` episodes and one of the worse half. Close pairs are dropped.

    No episode with a reward under `floor` is chosen.
    """
    ranked, half = sorted(group, key=lambda episode: -episode.reward), len(group) // 2
    good = [episode for episode in ranked[: min(best, half)] if floor is None or episode.reward >= floor]
    if not good:
        return []
    dice = Random(derive_seed(seed, group[0].group))
    drawn = [(dice.choice(good), dice.choice(ranked[-half:])) for _ in range(count)]
    return _apart(drawn, margin)


def _apart(pairs: Iterable[Pair], margin: float) -> list[Pair]:
    least = max(margin - _ROUNDING, _ROUNDING)
    return [(chosen, rejected) for chosen, rejected in pairs if chosen.reward - rejected.reward >= least]
