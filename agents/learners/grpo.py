"""GRPO. The defaults are Dr. GRPO: no division by a group's spread or by a reply's length."""

import functools
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from spicegym.agents.learners.advantages import Advantage, centred, turn_advantages
from spicegym.agents.learners.learner import Learner, Metrics
from spicegym.agents.learners.losses import clipped_loss, importance_weights, kl_penalty
from spicegym.episode import Episode, Group, scored
from spicegym.errors import InputError
from spicegym.llm.local.model import LocalModel
from spicegym.llm.local.scoring import score
from spicegym.model import Model, Tokens


@dataclass
class _Row:
    """One turn to train on."""

    tokens: Tokens
    advantage: float
    length: int
    """What its summed loss is divided by."""
    old_logprobs: Tensor | None = None
    importance: Tensor | float = 1.0
    reference_logprobs: Tensor | None = None


def _rewards(group: Group) -> list[float]:
    return [episode.reward for episode in group]


def _step_rewards(group: Group) -> list[list[float]]:
    return [[turn.reward for turn in episode.turns] for episode in group]


class GRPO(Learner):
    """Raises the probability of replies that beat their group.

    `transform(group)` gives a group's rewards, `advantage(rewards)` its advantages, and
    `loss(logprobs, old_logprobs, advantage)` a reply's loss for each token. A reply's summed loss is
    divided by the constant `length_scale`, or, if that is None, by its episode's length.
    `step_rewards(group)` gives each turn's own reward, which counts by `step_weight`.
    `kl_weight` pulls towards the model named by `reference`, or else towards `model` as it was loaded.
    """

    def __init__(
        self,
        model: Model,
        *,
        learning_rate: float = 1e-5,
        transform: Callable[[Group], Sequence[float]] = _rewards,
        advantage: Advantage = centred,
        loss: Callable[[Tensor, Tensor, float], Tensor] = clipped_loss,
        length_scale: int | None = 512,
        step_rewards: Callable[[Group], Sequence[Sequence[float]]] = _step_rewards,
        step_weight: float = 0.0,
        kl_weight: float = 0.0,
        reference: str | os.PathLike[str] | None = None,
        updates_per_step: int = 1,
        importance_cap: float = 2.0,
        max_grad_norm: float = 1.0,
        micro_batch_tokens: int = 1024,
    ) -> None:
        super().__init__(model, learning_rate, max_grad_norm, micro_batch_tokens)
        self._transform, self._advantage, self._loss = transform, advantage, loss
        self._length_scale = length_scale
        self._step_rewards, self._step_weight = step_rewards, step_weight
        self._kl_weight, self._reference_source = kl_weight, reference
        self._updates_per_step = updates_per_step
        self._importance_cap = importance_cap

    def _learn(self, groups: Sequence[Group]) -> Metrics:
        """Episodes that failed, or that another model played, take no part, not even in a baseline."""
        own = [kept for group in groups if (kept := list(filter(self._played_by_model, scored(group))))]
        if not own and any(scored(group) for group in groups):
            raise InputError(
                "This learner's model played none of these episodes. Give the Runner that model."
            )
        rows_by_group = [self._rows(group) for group in own]
        rows = [row for group_rows in rows_by_group for row in group_rows]
        episodes = sum(map(len, own))
        if self._kl_weight:
            self._score_reference(rows)
        gap, version = 0.0, self.model.version

        def loss_of(index: int, logprobs: Tensor) -> Tensor:
            nonlocal gap
            row = rows[index]
            if row.old_logprobs is None:
                sampled = logprobs.new_tensor(row.tokens.logprobs)
                gap += (logprobs.detach() - sampled).abs().sum().item()
                row.old_logprobs = logprobs.detach()
                # With the same weights and code, a difference is only rounding.
                if row.tokens.version != version or self.model.sampler.is_remote:
                    row.importance = importance_weights(row.old_logprobs, sampled, self._importance_cap)
            losses = row.importance * self._loss(logprobs, row.old_logprobs, row.advantage)
            if row.reference_logprobs is not None:
                losses = losses + self._kl_weight * kl_penalty(logprobs, row.reference_logprobs)
            return losses.sum() / (episodes * row.length)

        updates = [
            self._descend([row.tokens for row in rows], loss_of) for _ in range(self._updates_per_step)
        ]
        trained_tokens = sum(len(row.tokens.reply) for row in rows)
        return {
            **updates[-1],
            "trained_tokens": trained_tokens,
            "skipped_groups": sum(not group_rows for group_rows in rows_by_group),
            "logprob_gap": sum(self.model.world.each(lambda: gap)) / trained_tokens
            if rows
            else self._gap(own),
            "staleness": max((version - (e.version or 0) for group in own for e in group), default=0),
        }

    @torch.no_grad()
    def _gap(self, groups: Sequence[Group]) -> float:
        """For a step with nothing to train on, from one reply."""
        tokens = groups[0][0].turns[0].tokens if groups else None
        if tokens is None:
            return math.nan
        (logprobs,) = score(self.model.network, [tokens])
        return (logprobs - logprobs.new_tensor(tokens.logprobs)).abs().mean().item()

    def _played_by_model(self, episode: Episode) -> bool:
        return {turn.tokens and turn.tokens.sampler for turn in episode.turns} == {self.model.identity}

    def _rows(self, group: Group) -> list[_Row]:
        """The turns whose loss has a gradient."""
        advantages = [float(value) for value in self._advantage(list(self._transform(group)))]
        if len(advantages) != len(group) or not all(map(math.isfinite, advantages)):
            raise InputError(
                f"Expected {len(group)} finite advantages, one an episode, but got {advantages}."
            )
        by_turn = turn_advantages(advantages, self._step_rewards(group), self._step_weight)
        return [
            _Row(turn.tokens, advantage, self._length_scale or episode.sampled_tokens)
            for episode, turn_values in zip(group, by_turn, strict=True)
            for turn, advantage in zip(episode.turns, turn_values, strict=True)
            if turn.tokens and (advantage or self._kl_weight)
        ]

    @functools.cached_property
    def _reference(self) -> LocalModel:
        return self.model.frozen(os.fspath(self._reference_source or self.model.source))

    @torch.no_grad()
    def _score_reference(self, rows: Sequence[_Row]) -> None:
        network, samples = self._reference.network, [row.tokens for row in rows]
        for batch in filter(None, self._own_batches([[sample] for sample in samples])):
            for index, logprobs in zip(batch, score(network, [samples[i] for i in batch]), strict=True):
                rows[index].reference_logprobs = logprobs
