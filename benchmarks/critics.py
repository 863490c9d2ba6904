"""How good a critic is."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from spicegym.agents.learners.critic import Critic
from spicegym.agents.learners.pairs import Pairing
from spicegym.episode import Group, clusters_of
from spicegym.intervals import interval


def order_of_pairs(critic: Critic, groups: Sequence[Group], pairs: Pairing) -> dict[str, Any] | None:
    """How often the chosen episode has the higher sum of advantages. A tie counts half."""
    marks, tasks, winners = [], [], []
    for task, group in enumerate(groups):
        if not (own_pairs := pairs(group)):
            continue
        total = {id(episode): sum(own) for episode, own in zip(group, critic.score(group), strict=True)}
        for chosen, rejected in own_pairs:
            gap = total[id(chosen)] - total[id(rejected)]
            marks.append(float(gap > 0) if gap else 0.5)
            tasks.append(task)
            winners.append(chosen)
    if not marks:
        return None
    return {
        "in_order": fmean(marks),
        "ci95": interval(marks, clusters_of(winners)),
        "pairs": len(marks),
        "tasks": len(set(tasks)),
    }
