"""From a group of scored episodes to pairs of a chosen and a rejected one."""

import itertools
from collections.abc import Callable, Iterable, Sequence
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
    return _apart(((chosen, other) for other in group), 0.0) if chosen else []


def margin_pairs(group: Group, margin: float = 0.0) -> list[Pair]:
    """Any two episodes whose rewards differ, by at least `margin`."""
    return _apart(itertools.permutations(group, 2), margin)


def drawn_pairs(group: Group, count: int, best: int, seed: int, margin: float = 0.0) -> list[Pair]:
    """`count` draws of one of the `best` episodes and one of the worse half. Close pairs are dropped."""
    ranked, half = sorted(group, key=lambda episode: -episode.reward), len(group) // 2
    if not half:
        return []
    dice = Random(derive_seed(seed, group[0].group))
    drawn = [(dice.choice(ranked[: min(best, half)]), dice.choice(ranked[-half:])) for _ in range(count)]
    return _apart(drawn, margin)


def by_opening(group: Group) -> list[Group]:
    """Sets whose replies open with the same token. DPO on such a pair has no gradient at that token."""
    alike: dict[object, Group] = {}
    for episode in group:
        turn = episode.turns[0]
        alike.setdefault(turn.tokens.reply[0] if turn.tokens else turn.action[:1], []).append(episode)
    return list(alike.values())


def _apart(pairs: Iterable[Pair], margin: float) -> list[Pair]:
    least = max(margin - _ROUNDING, _ROUNDING)
    return [(chosen, rejected) for chosen, rejected in pairs if chosen.reward - rejected.reward >= least]
