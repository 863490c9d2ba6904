"""From rewards to advantages."""

import math
from collections.abc import Callable, Sequence
from statistics import fmean

from spicegym.arguments import check_whole
from spicegym.episode import Group, scored
from spicegym.errors import InputError

Advantage = Callable[[list[float]], Sequence[float]]


def centred(rewards: Sequence[float]) -> list[float]:
    """Dr. GRPO: each reward less the group's mean."""
    # Sums of step rewards can differ by rounding alone, which must not become a gradient.
    if math.isclose(min(rewards), max(rewards), rel_tol=1e-12, abs_tol=1e-12):
        return [0.0] * len(rewards)
    mean = fmean(rewards)
    return [reward - mean for reward in rewards]


def rewards_differ(group: Group) -> bool:
    return any(centred([episode.reward for episode in scored(group)] or [0.0]))


def normalised(rewards: Sequence[float]) -> list[float]:
    """GRPO: centred, then divided by the group's (population) standard deviation."""
    deviations = centred(rewards)
    spread = math.sqrt(fmean(deviation**2 for deviation in deviations))
    return [deviation / spread for deviation in deviations] if spread else deviations


def pass_at_k(rewards: Sequence[float], k: int) -> list[float]:
    """What a reply adds to the chance that one of `k` is right (arXiv:2508.10751).

    A group that errors left with fewer than `k` replies counts as one draw of them all.
    """
    check_whole("k", k, least=1)
    if strays := [reward for reward in rewards if min(abs(reward), abs(reward - 1)) > 1e-9]:
        raise InputError(
            f"pass@k needs rewards of 0 or 1, but an episode earned {strays[0]:g}. Set pass_k=1."
        )
    count, wrong, k = len(rewards), sum(reward < 0.5 for reward in rewards), min(k, len(rewards))
    if not wrong:
        return [0.0] * count
    all_fail = math.comb(wrong, k) / math.comb(count, k)
    others_fail = math.comb(wrong - 1, k - 1) / math.comb(count - 1, k - 1)
    return [all_fail - others_fail if reward < 0.5 else all_fail for reward in rewards]


def turn_advantages(
    episode_advantages: Sequence[float], step_rewards: Sequence[Sequence[float]], step_weight: float
) -> list[list[float]]:
    """Each turn gets its episode's advantage, plus `step_weight` times its reward less the mean step's."""
    own = iter(centred([reward for rewards in step_rewards for reward in rewards]))
    return [
        [advantage + step_weight * next(own) for _ in rewards]
        for advantage, rewards in zip(episode_advantages, step_rewards, strict=True)
    ]


def gae(rewards: Sequence[float], values: Sequence[float], discount: float, gae_lambda: float) -> list[float]:
    """Generalised advantage estimation (arXiv:1506.02438). Nothing is paid after an episode's last step."""
    advantages, advantage, next_value = [], 0.0, 0.0
    for reward, value in zip(reversed(rewards), reversed(values), strict=True):
        advantage = reward + discount * next_value - value + discount * gae_lambda * advantage
        advantages.append(advantage)
        next_value = value
    return advantages[::-1]
