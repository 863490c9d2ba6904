"""PPO (arXiv:1707.06347): GRPO's clipped loss, with a value function for a baseline in place of a group."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from spicegym.agents.learners.advantages import gae
from spicegym.agents.learners.grpo import GRPO, ByReply
from spicegym.agents.learners.learner import Metrics
from spicegym.arguments import check_number
from spicegym.episode import Episode, Group
from spicegym.errors import InputError
from spicegym.llm.local.network import Network
from spicegym.llm.local.prefix_tree import Ids, PrefixTree
from spicegym.model import Model

_RIDGE = 0.1
_MEMORY = 0.8  # What a batch still counts for one step later, when the policy has moved on.
_SAVED_AS = "value/sums"


class ValueHead:
    """The reward to come, as a linear function of a hidden state. Ridge regression needs no learning rate."""

    def __init__(self) -> None:
        self.sums: Tensor | None = None
        """The features' products with each other and, in the last column, with the returns."""

    def __call__(self, states: Tensor) -> Tensor:
        if self.sums is None:
            return torch.zeros(len(states))
        products, with_returns = self.sums[:, :-1], self.sums[:, -1]
        weights: Tensor = torch.linalg.solve(products + _RIDGE * torch.eye(len(products)), with_returns)
        return self._features(states) @ weights

    def fit(self, states: Tensor, returns: Tensor) -> None:
        features = self._features(states)
        sums = features.T @ torch.column_stack([features, returns])
        self.sums = sums if self.sums is None else sums + _MEMORY * self.sums

    @staticmethod
    def _features(states: Tensor) -> Tensor:
        return pad(normalize(states), (0, 1), value=1.0)


class PPO(GRPO):
    """Raises the probability of replies after which things went better than expected.

    A reply is one action, and its advantage comes by GAE over its episode's replies. The value head reads the
    policy's last hidden state before the reply, and sends it no gradient. A group may be one episode.
    `options` are `GRPO`'s, but that `advantage` rescales the advantages of the whole batch.
    """

    def __init__(
        self, model: Model, *, discount: float = 1.0, gae_lambda: float = 0.95, **options: Any
    ) -> None:
        if unused := [name for name in ("transform", "step_weight") if options.get(name)]:
            raise InputError(f"PPO learns from each step's reward, so it takes no {unused[0]}.")
        self._discount = check_number("discount", discount, most=1)
        self._gae_lambda = check_number("gae_lambda", gae_lambda, most=1)
        super().__init__(model, **options)
        self._value, self._value_loss = ValueHead(), 0.0

    def optimizer_state(self) -> dict[str, Tensor]:
        """The optimiser's tensors and the value head's, for a checkpoint."""
        sums = self._value.sums
        return super().optimizer_state() | ({} if sums is None else {_SAVED_AS: sums})

    def load_optimizer_state(self, tensors: Mapping[str, Tensor]) -> None:
        """Go on from an `optimizer_state`."""
        moments = dict(tensors)
        self._value.sums = moments.pop(_SAVED_AS, None)
        super().load_optimizer_state(moments)

    def _learn(self, groups: Sequence[Group]) -> Metrics:
        self._value_loss = torch.nan
        return super()._learn(groups) | {"value_loss": self._value_loss}

    def _advantages(self, groups: Sequence[Group]) -> list[ByReply]:
        """The head is fitted only afterwards, so that no reply's baseline knows its outcome."""
        if not (episodes := [episode for group in groups for episode in group]):
            return []
        states = self._states_before(episodes)
        values, estimates = self._value(states), list[float]()
        expected = values.split([len(episode.samples) for episode in episodes])
        step_rewards = (rewards for group in groups for rewards in self._step_rewards(group))
        for episode, rewards, own in zip(episodes, step_rewards, expected, strict=True):
            estimates += gae(_by_reply(episode, rewards), own.tolist(), self._discount, self._gae_lambda)
        errors = torch.tensor(estimates)
        self._value.fit(states, values + errors)
        self._value_loss = errors.square().mean().item()
        rescaled = iter(self._checked_advantages(estimates, len(estimates)))
        return [[[next(rescaled) for _ in episode.samples] for episode in group] for group in groups]

    @torch.no_grad()
    def _states_before(self, episodes: Sequence[Episode]) -> Tensor:
        """A row for each reply. The processes share the work, and each gets all of them."""
        samples = [tokens for episode in episodes for tokens in episode.samples]

        def run(batch: list[int]) -> list[tuple[int, Tensor]]:
            # Under FSDP a process with no share must make the pass too.
            states = _last_states(self.model.network, [samples[i].prompt for i in batch] or [(0,)])
            return list(zip(batch, states.float().cpu(), strict=False))

        passes = self._in_passes([[replace(tokens, reply=tokens.reply[:1])] for tokens in samples], run)
        found = dict(itertools.chain(*itertools.chain(*self.model.world.each(lambda: passes))))
        return torch.stack([found[index] for index in range(len(samples))])


def _by_reply(episode: Episode, step_rewards: Sequence[float]) -> list[float]:
    """What was paid from each reply until the next. An agent program may make any number of calls a turn."""
    turns = [*(turn for turn, _ in episode.replies), len(step_rewards)]
    return [sum(step_rewards[start:end]) for start, end in itertools.pairwise(turns)]


def _last_states(network: Network, prompts: Sequence[Ids]) -> Tensor:
    if not network.shares_prefixes:
        return torch.stack([network.plain_hidden(prompt)[-1] for prompt in prompts])
    tree = PrefixTree(prompts)
    return network.tree_hidden(tree)[[int(path[-1]) for path in tree.paths]]
