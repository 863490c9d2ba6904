"""GRPO: advantages within a group, a clipped loss on each token, and one update.

The defaults are Dr. GRPO (arXiv:2503.20783): no division by a group's spread or by a reply's length.
"""

import functools
import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from spicegym.agents.learners.advantages import Advantage, centred, turn_advantages
from spicegym.agents.learners.learner import Learner, Metrics
from spicegym.episode import Episode, Group, scored
from spicegym.errors import InputError
from spicegym.llm.local.loading import open_tokenizer
from spicegym.llm.local.model import LocalModel
from spicegym.llm.local.scoring import score
from spicegym.model import Model, Tokens

Loss = Callable[[Tensor, Tensor, float], Tensor]
ByReply = list[list[float]]
"""A value for each reply of each of a group's episodes."""


def clipped_loss(logprobs: Tensor, old_logprobs: Tensor, advantage: float, clip: float = 0.2) -> Tensor:
    """PPO's clipped surrogate, negated."""
    ratio = (logprobs - old_logprobs).exp()
    return -torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)


def importance_weights(logprobs: Tensor, sampled_logprobs: Tensor, cap: float) -> Tensor:
    """Corrects each token for having been drawn by other weights. The cap trades a bias for less variance."""
    return (logprobs - sampled_logprobs).exp().clamp_max(cap)


def kl_penalty(logprobs: Tensor, reference_logprobs: Tensor) -> Tensor:
    """GRPO's estimate of the KL divergence from the reference, which is never negative."""
    difference = reference_logprobs - logprobs
    return difference.expm1() - difference


@dataclass
class _Row:
    """One reply to train on."""

    tokens: Tokens
    advantage: float
    length: int
    """What its summed loss is divided by."""
    old_logprobs: Tensor | None = None
    importance: Tensor | float = 1.0
    reference_logprobs: Tensor | None = None
    teacher_logprobs: Tensor | None = None
    clipped: float = 0
    """How many of its tokens were, in the latest update."""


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
    With a `teacher`, each token's advantage gains its log-probability under that model less the policy's,
    which is on-policy distillation. `loss` then gets a tensor of advantages.
    A token that other weights drew is weighted by its probability ratio, up to `importance_cap`.
    """

    def __init__(
        self,
        model: Model,
        *,
        learning_rate: float = 1e-5,
        transform: Callable[[Group], Sequence[float]] = _rewards,
        advantage: Advantage = centred,
        loss: Loss = clipped_loss,
        length_scale: int | None = 512,
        step_rewards: Callable[[Group], Sequence[Sequence[float]]] = _step_rewards,
        step_weight: float = 0.0,
        kl_weight: float = 0.0,
        reference: str | os.PathLike[str] | None = None,
        teacher: str | os.PathLike[str] | None = None,
        updates_per_step: int = 1,
        importance_cap: float = 2.0,
        max_grad_norm: float = 1.0,
        micro_batch_tokens: int | None = None,
    ) -> None:
        frozen_copies = bool(kl_weight) + (teacher is not None)
        super().__init__(model, learning_rate, max_grad_norm, micro_batch_tokens, frozen_copies)
        self._transform, self._advantage, self._loss = transform, advantage, loss
        self._length_scale = length_scale
        self._step_rewards, self._step_weight = step_rewards, step_weight
        self._kl_weight, self._reference_source = kl_weight, reference
        self._updates_per_step = updates_per_step
        self._importance_cap = importance_cap
        self._teacher = None if teacher is None else self.model.frozen(os.fspath(teacher))
        if self._teacher and not _vocabulary(self.model) <= _vocabulary(self._teacher):
            raise InputError(
                f"The teacher {teacher} scores the policy's own tokens, so it needs the same tokenizer. "
                "To learn from any model's text, use sft."
            )

    def _learn(self, groups: Sequence[Group]) -> Metrics:
        """Episodes that failed, or that another model played, take no part, not even in a baseline."""
        own = [kept for group in groups if (kept := list(filter(self._played_by_model, scored(group))))]
        if not own and any(scored(group) for group in groups):
            through_agent = any(episode.program for group in groups for episode in group)
            raise InputError(
                "This learner's model played none of these episodes. Give the Runner that model"
                + (", and have the agent call it at OPENAI_BASE_URL." if through_agent else ".")
            )
        rows_by_group = list(map(self._rows, own, self._advantages(own)))
        rows = [row for group_rows in rows_by_group for row in group_rows]
        samples, episodes, version = [row.tokens for row in rows], sum(map(len, own)), self.model.version
        if self._kl_weight:
            for index, logprobs in self._score_own_share(self._reference, samples):
                rows[index].reference_logprobs = logprobs
        if self._teacher:
            for index, logprobs in self._score_own_share(self._teacher, samples):
                rows[index].teacher_logprobs = logprobs
        sums = defaultdict[str, float](float)

        def loss_of(index: int, logprobs: Tensor) -> Tensor:
            row = rows[index]
            return self._token_losses(row, logprobs, version, sums).sum() / (episodes * row.length)

        updates = []
        for _ in range(self._updates_per_step):
            updates.append(self._descend(samples, loss_of))
            sums["clipped"] += sum(row.clipped for row in rows)
        tokens, shares = sum(len(sample.reply) for sample in samples), self.model.world.each(lambda: sums)

        def mean(name: str) -> float:
            return sum(share[name] for share in shares) / max(1, tokens)

        return {
            **updates[-1],
            "trained_tokens": tokens,
            "skipped_groups": sum(not group_rows for group_rows in rows_by_group),
            "clip_share": mean("clipped") / self._updates_per_step,
            "logprob_gap": mean("gap") if rows else self._gap(own),
            "staleness": max((version - (e.version or 0) for group in own for e in group), default=0),
            **({"teacher_kl": mean("teacher_kl")} if self._teacher else {}),
        }

    def _token_losses(self, row: _Row, logprobs: Tensor, version: int, sums: dict[str, float]) -> Tensor:
        """The loss of each of a reply's tokens. What the metrics need is added to `sums`."""
        if row.old_logprobs is None:
            row.old_logprobs, sampled = logprobs.detach(), logprobs.new_tensor(row.tokens.logprobs)
            sums["gap"] += (row.old_logprobs - sampled).abs().sum().item()
            # With the same weights and code, a difference is only rounding.
            if row.tokens.version != version or not self.model.sampler.is_exact:
                row.importance = importance_weights(row.old_logprobs, sampled, self._importance_cap)
            if row.teacher_logprobs is not None:
                sums["teacher_kl"] += (row.old_logprobs - row.teacher_logprobs).sum().item()
        advantage: Any = row.advantage
        if row.teacher_logprobs is not None:
            advantage = advantage + row.teacher_logprobs - row.old_logprobs
        losses = self._loss(logprobs, row.old_logprobs, advantage)
        if not (isinstance(losses, Tensor) and losses.requires_grad and losses.shape == logprobs.shape):
            raise InputError("loss must return a tensor with a loss for each token, computed from logprobs.")
        # Whatever the loss, a token is clipped if it has an advantage and yet no gradient.
        (gradient,) = torch.autograd.grad(losses.sum(), logprobs, retain_graph=True)
        row.clipped = ((gradient == 0) & (advantage != 0)).sum().item()
        losses = row.importance * losses
        if row.reference_logprobs is not None:
            losses = losses + self._kl_weight * kl_penalty(logprobs, row.reference_logprobs)
        return losses

    @torch.no_grad()
    def _gap(self, groups: Sequence[Group]) -> float:
        """For a step with nothing to train on, from one reply."""
        tokens = groups[0][0].samples[0] if groups else None
        if tokens is None:
            return math.nan
        (logprobs,) = score(self.model.network, [tokens])
        return (logprobs - logprobs.new_tensor(tokens.logprobs)).abs().mean().item()

    def _played_by_model(self, episode: Episode) -> bool:
        samplers = {reply.tokens and reply.tokens.sampler for _, reply in episode.replies}
        return samplers == {self.model.identity}

    def _advantages(self, groups: Sequence[Group]) -> list[ByReply]:
        """A reply has the advantage of the turn that it led to."""
        found = []
        for group in groups:
            by_episode = self._checked_advantages(self._transform(group), len(group))
            by_turn = turn_advantages(by_episode, self._step_rewards(group), self._step_weight)
            found.append(
                [[own[turn] for turn, _ in e.replies] for e, own in zip(group, by_turn, strict=True)]
            )
        return found

    def _checked_advantages(self, rewards: Sequence[float], count: int) -> list[float]:
        given = self._advantage(list(rewards))
        advantages = [float(value) for value in given] if isinstance(given, Iterable) else []
        if len(advantages) != count or not all(map(math.isfinite, advantages)):
            raise InputError(f"Expected {count} finite advantages, one a reward, but got {given!r:.200}.")
        return advantages

    def _rows(self, group: Group, advantages: ByReply) -> list[_Row]:
        """The replies whose loss has a gradient."""
        return [
            _Row(tokens, advantage, self._length_scale or episode.sampled_tokens)
            for episode, own in zip(group, advantages, strict=True)
            for tokens, advantage in zip(episode.samples, own, strict=True)
            if advantage or self._kl_weight or self._teacher
        ]

    @functools.cached_property
    def _reference(self) -> LocalModel:
        return self.model.frozen(os.fspath(self._reference_source or self.model.source))

    @torch.no_grad()
    def _score_own_share(self, model: LocalModel, samples: Sequence[Tokens]) -> list[tuple[int, Tensor]]:
        """A frozen model's log-probabilities, for those of `samples` that this process trains on."""

        def run(batch: list[int]) -> list[tuple[int, Tensor]]:
            scores = score(model.network, [samples[index] for index in batch]) if batch else []
            return list(zip(batch, scores, strict=True))

        return [each for found in self._in_passes([[sample] for sample in samples], run) for each in found]


def _vocabulary(model: LocalModel) -> set[tuple[str, int]]:
    return set(open_tokenizer(model.source).get_vocab().items())
