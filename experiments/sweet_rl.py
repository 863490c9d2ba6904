"""SWEET-RL against multi-turn DPO and rejection fine-tuning: `python -m experiments.sweet_rl FOLDER`.

All learn from the same episodes of level 1. A baseline runs for as many steps as the policy, and then for as
long as all of SWEET-RL took, which may be too long for it. The method must beat both.
"""

import itertools
import sys
from collections.abc import Sequence
from pathlib import Path

from experiments.arms import Arms, seconds_of, settings_of, steps_in
from experiments.tables import print_table
from spicegym.agents import Critic, Runner
from spicegym.agents.learners.pairs import margin_pairs
from spicegym.episode import Episode, Group, clusters_of, scored
from spicegym.intervals import Estimate, rate_of
from spicegym.runs.folder import INITIAL_MODEL

# At SWEET-RL's own settings, DPO falls below its start.
BASELINES = {"rft": {}, "dpo": {"prefer_short": False, "learning_rate": 5e-6}}
_EPISODES_FOR_A_CRITICS_TASK = 8


def order_of_turns(critic: Critic, groups: Sequence[Group]) -> Estimate:
    """How often it rates an action that led to more above one that ended an episode with less.

    The two answer the same observations, so lengths and earlier turns tell nothing. A tie counts half.
    """
    marks, marked = [], []
    for group in groups:
        pairs = [(better, worse) for better, worse in margin_pairs(group) if _lasts_until(better, worse)]
        rated = dict(zip(map(id, group), critic.score(group), strict=True)) if pairs else {}
        for better, worse in pairs:
            gap = rated[id(better)][len(worse.turns) - 1] - rated[id(worse)][-1]
            marks.append(float(gap > 0) if gap else 0.5)
            marked.append(worse)
    return rate_of(marks, clusters_of(marked))


def _lasts_until(episode: Episode, other: Episode) -> bool:
    """Whether it saw all that the other did."""
    both = itertools.zip_longest(episode.turns[: len(other.turns)], other.turns)
    return all(own and own.observation == seen.observation for own, seen in both)


def critics_accuracy(arms: Arms, run: Path) -> Estimate:
    settings, held_out = settings_of(run), arms.env_args | {"split": arms.split}
    sampling = {key: settings[key] for key in ("max_new_tokens", "temperature")}
    tasks = max(1, (arms.episodes or 0) // _EPISODES_FOR_A_CRITICS_TASK)
    with Runner(arms.env, str(run / INITIAL_MODEL), env_args=held_out, **sampling) as runner:
        groups = runner.collect(tasks, settings["group_size"])
    return order_of_turns(Critic(run), list(map(scored, groups)))


def main(arguments: Sequence[str]) -> None:
    arms = Arms.parse(arguments, __doc__, "sweet-rl", "ColBench-Backend-v0", 1000, level=1)
    method = arms.trained("sweet-rl")
    runs, start, budget = [method], method / INITIAL_MODEL, seconds_of(method, "critic", "rank", "policy")
    for name, own in BASELINES.items():
        settings = {"method": name, "episodes_from": str(method), **own}
        brief = arms.trained(name, start, **settings)
        steps = steps_in(budget, brief, "policy")
        runs += [brief, arms.trained(f"{name}-as-long", start, **settings, steps=steps)]
    print_table(arms.rows([*(run / "model" for run in runs), start]))
    print(f"\nTurns of {arms.split} that the critic orders: {critics_accuracy(arms, method).written('.1%')}")


if __name__ == "__main__":
    main(sys.argv[1:])
