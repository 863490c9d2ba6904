"""DPO (arXiv:2305.18290), on single turns or whole episodes."""

import functools
import math
import os
from collections.abc import Sequence
from statistics import fmean

import torch
from torch import Tensor

from spicegym.agents.learners.learner import Learner, Metrics
from spicegym.agents.learners.losses import preference_loss
from spicegym.agents.learners.pairs import Pairing, margin_pairs
from spicegym.agents.learners.turns import turn_tokens
from spicegym.episodes import Episode, Group, scored
from spicegym.errors import InputError
from spicegym.llm.local.model import LocalModel
from spicegym.llm.local.scoring import score_all
from spicegym.model import Model, Tokens


class DPO(Learner):
    """Moves the model towards the chosen episode of each pair, over all its turns, and away from the other.

    `pairs(group)` gives the (chosen, rejected) pairs; by default, any two whose rewards differ. `reference`
    is the name or folder of the frozen model; by default, the model as it was loaded.
    """

    def __init__(
        self,
        model: Model,
        *,
        reference: str | os.PathLike[str] | None = None,
        pairs: Pairing = margin_pairs,
        learning_rate: float = 1e-6,
        beta: float = 0.1,
        nll_weight: float = 0.01,
        max_grad_norm: float = 1.0,
        micro_batch_tokens: int = 1024,
    ) -> None:
        super().__init__(model, learning_rate, max_grad_norm, micro_batch_tokens)
        self._reference_source = self.model.source if reference is None else os.fspath(reference)
        self._pairs, self._beta, self._nll_weight = pairs, beta, nll_weight

    def _tokens(self, episode: Episode) -> list[Tokens]:
        return turn_tokens(self.model, episode)

    def _turn_value(self, logprobs: Tensor, reference_logprobs: Tensor) -> Tensor:
        return (logprobs - reference_logprobs).sum()

    def _learn(self, groups: Sequence[Group]) -> Metrics:
        episodes = [pair for group in groups for pair in self._pairs(scored(group))]
        pairs = [(self._tokens(chosen), self._tokens(rejected)) for chosen, rejected in episodes]
        pairs = [pair for pair in pairs if all(pair)]
        bundles = [chosen + rejected for chosen, rejected in pairs]
        margins: list[float] = []

        def losses_of(batch: Sequence[int], logprobs: Sequence[Sequence[Tensor]]) -> list[Tensor]:
            samples = [sample for index in batch for sample in bundles[index]]
            frozen = iter(score_all(self._reference.network, samples, self._micro_batch_tokens))
            losses = []
            for index, turns in zip(batch, logprobs, strict=True):
                values = torch.stack([self._turn_value(turn, next(frozen)) for turn in turns])
                count = len(pairs[index][0])
                chosen, rejected = values[:count].sum(), values[count:].sum()
                margins.append((chosen - rejected).item())
                likelihood = self._nll_weight * torch.cat(list(turns[:count])).mean()
                losses.append((preference_loss(chosen, rejected, self._beta) - likelihood) / len(pairs))
            return losses

        metrics = self._descend_on_bundles(bundles, losses_of)
        margins = [margin for share in self.model.world.each(lambda: margins) for margin in share]
        return metrics | {
            "trained_tokens": sum(len(sample.reply) for bundle in bundles for sample in bundle),
            "pairs": len(pairs),
            "pairs_in_order": fmean([margin > 0 for margin in margins] or [math.nan]),
        }

    @functools.cached_property
    def _reference(self) -> LocalModel:
        reference = self.model.frozen(self._reference_source)
        if reference.network.config.vocab_size != self.model.network.config.vocab_size:
            raise InputError(f"The reference {reference.name} must have the vocabulary of {self.model.name}.")
        return reference
