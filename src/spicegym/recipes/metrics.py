"""What a step's episodes add to its line of metrics.jsonl."""

import math
from collections.abc import Sequence
from statistics import fmean

from spicegym.agents.learners.learner import Metrics
from spicegym.envs.composed.judged import TRUE_REWARD
from spicegym.episode import Episode, grouped_by, scored


def measure(episodes: Sequence[Episode]) -> Metrics:
    kept = scored(list(episodes))
    # Roles are paid on different scales, so the means are for the role that the runner played.
    own = [episode for episode in kept if episode.role == kept[0].role]
    by_environment = {
        f"{key}/{name}": value
        for name, part in grouped_by(own, "environment").items()
        for key, value in _means(part).items()
    }
    return {
        **_means(own),
        **by_environment,
        "episodes": len(episodes),
        "errors": len(episodes) - len(kept),
        "cut_off": sum(episode.cut_off for episode in kept),
        "sampled_tokens": sum(episode.sampled_tokens for episode in episodes),
    }


def _means(episodes: Sequence[Episode]) -> Metrics:
    true_rewards = [episode.info[TRUE_REWARD] for episode in episodes if TRUE_REWARD in episode.info]
    return {
        "mean_reward": fmean([episode.reward for episode in episodes] or [math.nan]),
        "success_rate": fmean([episode.success for episode in episodes] or [math.nan]),
        **({TRUE_REWARD: fmean(true_rewards)} if true_rewards else {}),
    }
