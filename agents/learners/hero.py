"""HERO (arXiv:2510.07242), as a transform of a group's rewards for GRPO."""

from collections.abc import Sequence
from statistics import fmean, pstdev
from typing import TYPE_CHECKING, Any, cast

from spicegym.concurrency import gather, run_sync
from spicegym.episode import Episode, Group, scored
from spicegym.errors import InputError
from spicegym.llm.small_models import Scorer, ScorerSource, load_scorer
from spicegym.rewards.formulas import banded, spread_weight

if TYPE_CHECKING:
    from spicegym.agents.learners.critic import Critic

SCORE = "dense_score"
_MOMENTUM = 0.9


class Hero:
    """An episode's `success` picks its band, and `reward_model` orders the episodes inside each band.

    Use it with centred advantages: dividing by a group's spread would cancel `alpha` and the weight.
    """

    def __init__(
        self,
        reward_model: "ScorerSource | Critic",
        *,
        alpha: float = 0.1,
        beta: float = 0.1,
        weights: tuple[float, float] = (0.5, 2.0),
        steepness: float = 5.0,
    ) -> None:
        if not (min(alpha, beta) >= 0 and alpha + beta < 1):
            raise InputError("alpha and beta must be 0 or more, and sum to under 1 so that right wins.")
        if not 0 < weights[0] <= weights[1]:
            raise InputError(f"HERO's weights must be above 0, the lower one first, not {weights}.")
        is_critic = hasattr(reward_model, "score_replies")  # Importing its class would load torch.
        self._scorer = cast("Critic", reward_model) if is_critic else load_scorer(cast(Any, reward_model))
        self._bands, self._weighting = (alpha, beta), (*weights, steepness)
        self.usual_spread: float | None = None
        """The running mean of the groups' spreads. Keep it with a checkpoint."""

    def observe(self, groups: Sequence[Group]) -> None:
        """Score a step's episodes in one batch, and move the running mean once."""
        kept = [episodes for group in groups if (episodes := scored(group))]
        for group, scores in zip(kept, self.scores(kept), strict=True):
            for episode, score in zip(group, scores, strict=True):
                episode.info[SCORE] = score
        if kept:
            spread = fmean(map(_spread, kept))
            before = spread if self.usual_spread is None else self.usual_spread
            self.usual_spread = _MOMENTUM * before + (1 - _MOMENTUM) * spread

    def __call__(self, group: Group) -> list[float]:
        if self.usual_spread is None or not all(SCORE in episode.info for episode in group):
            self.observe([group])
        weight = spread_weight(_spread(group), self.usual_spread or 0.0, *self._weighting)
        scores = [episode.info[SCORE] for episode in group]
        return [weight * reward for reward in banded([e.success for e in group], scores, *self._bands)]

    def scores(self, groups: Sequence[Group]) -> list[list[float]]:
        """The reward model's, from one batch."""
        episodes = [episode for group in groups for episode in group]
        if isinstance(self._scorer, Scorer):
            found = iter(run_sync(gather(self._scorer.score(*_exchange(episode)) for episode in episodes)))
        else:
            found = iter([sum(turns) for turns in self._scorer.score(episodes)])
        return [[next(found) for _ in group] for group in groups]


def _exchange(episode: Episode) -> tuple[str, str]:
    return episode.turns[0].observation, "\n".join(turn.action for turn in episode.turns)


def _spread(group: Group) -> float:
    return float(pstdev(episode.info[SCORE] for episode in group))
