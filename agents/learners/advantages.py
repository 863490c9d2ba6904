"""From a group's rewards to advantages."""

import math
from collections.abc import Callable, Sequence
from statistics import fmean

Advantage = Callable[[list[float]], Sequence[float]]


def centred(rewards: Sequence[float]) -> list[float]:
    """Dr. GRPO: each reward less the group's mean."""
    # Sums of step rewards can differ by rounding alone, which must not become a gradient.
    if math.isclose(min(rewards), max(rewards), rel_tol=1e-12, abs_tol=1e-12):
        return [0.0] * len(rewards)
    mean = fmean(rewards)
    return [reward - mean for reward in rewards]


def normalised(rewards: Sequence[float]) -> list[float]:
    """GRPO: centred, then divided by the group's (population) standard deviation."""
    deviations = centred(rewards)
    spread = math.sqrt(fmean(deviation**2 for deviation in deviations))
    return [deviation / spread for deviation in deviations] if spread else deviations


def turn_advantages(
    episode_advantages: Sequence[float], step_rewards: Sequence[Sequence[float]], step_weight: float
) -> list[list[float]]:
    """Each turn gets its episode's advantage, plus `step_weight` times its reward less the mean step's."""
    own = iter(centred([reward for rewards in step_rewards for reward in rewards]))
    return [
        [advantage + step_weight * next(own) for _ in rewards]
        for advantage, rewards in zip(episode_advantages, step_rewards, strict=True)
    ]
