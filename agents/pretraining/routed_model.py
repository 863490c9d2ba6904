"""A language model with a pool of experts. A conversation gets those of the task that it resembles."""

import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from spicegym.agents.learners.learner import Metrics
from spicegym.agents.learners.sft import SFT
from spicegym.agents.learners.turns import turn_tokens
from spicegym.agents.pretraining.experts import ExpertPool
from spicegym.episode import Episode, Group
from spicegym.errors import InputError
from spicegym.llm.chat import ChatFormat
from spicegym.llm.local.layers import speed_up_on_cpu
from spicegym.llm.local.loading import open_module, save_backbone
from spicegym.llm.local.model import LocalModel
from spicegym.llm.local.network import Network
from spicegym.llm.local.prefix_tree import Ids
from spicegym.llm.local.sampler import Draft, Drawn, InProcess, Sampler
from spicegym.llm.local.scoring import Bundle, micro_batches, score
from spicegym.llm.local.weights import MasterWeights
from spicegym.llm.settings import TrainableSettings
from spicegym.model import Request


class RoutedModel(LocalModel):
    """Opens the model folder of an `igsp` run. `settings` are a model's, such as `precision`.

    With `task`, a name or a place from 0, every conversation gets that task's experts.
    """

    def __init__(self, name: str | os.PathLike[str], task: str | int | None = None, **settings: Any) -> None:
        parsed = TrainableSettings.parse(settings)
        if parsed.lora_rank or parsed.sampler != "local":
            raise InputError("Routed experts run in process and are not LoRA: drop lora_rank and sampler.")
        super().__init__(os.fspath(name), parsed)
        self.pool.read(self.name)
        self.task = None if task is None else self.pool.number_of(task)

    @functools.cached_property
    def weights(self) -> MasterWeights:
        return _PoolWeights(self)

    @torch.no_grad()
    def feature(self, text: str) -> Tensor:
        """The mean of its tokens' embeddings, which costs no pass through the model."""
        ids = torch.tensor(self.chat.reply_ids(text), device=self.device)
        mean: Tensor = self.network.module.get_input_embeddings()(ids).float().mean(dim=0)
        return mean

    def route(self, prompt: str) -> int | None:
        """The task of a conversation that opens so, or None for the bare backbone."""
        return self.pool.nearest(self.feature(prompt)) if self.task is None else self.task

    @torch.no_grad()
    def use_on(self, task: int, episodes: Sequence[Episode], budget: int) -> dict[str, Tensor]:
        """Each router's mean probabilities on these episodes."""
        samples = [tokens for episode in episodes for tokens in turn_tokens(self, episode)]
        total: dict[str, Tensor] = {}
        for batch in micro_batches(self.network, [[sample] for sample in samples], budget):
            with self.pool.using(task), self.pool.watching() as use:
                score(self.network, [samples[index] for index in batch])
            total = {layer: total.get(layer, 0) + use[layer] * len(batch) / len(samples) for layer in use}
        return total

    def export(self, masters: Mapping[str, Tensor], folder: Path) -> None:
        """The backbone as it was, with the experts in a file beside it."""
        save_backbone(open_module(self.source, "fp32", without_experts=True), folder)
        self._tokenizer.save_pretrained(folder)
        self.pool.write(masters, folder)

    def _open_network(self, settings: TrainableSettings) -> Network:
        module = open_module(self.name, self.precision, without_experts=True).to(self.device)
        speed_up_on_cpu(module)
        self.pool = ExpertPool(module, settings.lora_modules)
        return Network(module, settings.share_prefixes)

    def _open_sampler(self, settings: TrainableSettings) -> Sampler:
        return _Routing(self)


class ExpertSFT(SFT):
    """Trains the tensors that the pool has unfrozen for `task`. `penalty` weighs its candidates' cost."""

    def __init__(self, model: RoutedModel, task: int, penalty: float, **options: Any) -> None:
        model.weights = _PoolWeights(model)
        super().__init__(model, **options)
        self._pool, self._task, self._penalty = model.pool, task, penalty

    def _learn(self, groups: Sequence[Group]) -> Metrics:
        with self._pool.using(self._task):
            return super()._learn(groups)

    def _descend_on_bundles(
        self, bundles: Sequence[Bundle], losses_of: Callable[..., list[Tensor]]
    ) -> Metrics:
        if not self._penalty:
            return super()._descend_on_bundles(bundles, losses_of)
        costs: list[float] = []

        def with_penalty(batch: Sequence[int], logprobs: object) -> list[Tensor]:
            cost = self._penalty * self._pool.penalty(self._task, use) * len(batch) / len(bundles)
            costs.append(cost.item())
            return [*losses_of(batch, logprobs), cost]

        with self._pool.watching() as use:
            return super()._descend_on_bundles(bundles, with_penalty) | {"penalty": sum(costs)}


class _PoolWeights(MasterWeights):
    """A learner changes the unfrozen tensors, and a checkpoint holds the whole pool."""

    def __init__(self, model: RoutedModel) -> None:
        super().__init__(model.pool, model.source, None, model.world)
        self._pool = model.pool

    def state(self) -> dict[str, Tensor]:
        return self._pool.state()

    def load(self, tensors: Mapping[str, Tensor]) -> None:
        self._pool.load(tensors)


class _Routing(Sampler):
    """A sampler for each task, since two tasks cannot share a pass or a prompt's cache."""

    def __init__(self, model: RoutedModel) -> None:
        self._model, self._samplers, self._version = model, dict[int | None, _OfTask](), 0

    async def draw(self, request: Request, prompt: Ids) -> Drawn:
        model = self._model
        task = model.route(request.messages[0]["content"])
        if task not in self._samplers:
            self._samplers[task] = _OfTask(model.network, model.chat, model.pool, task)
            self._samplers[task].update(model.weights, self._version)
        return await self._samplers[task].draw(request, prompt)

    def make_room(self) -> bool:
        for sampler in self._samplers.values():
            sampler.make_room()
        return False

    def update(self, weights: MasterWeights, version: int) -> None:
        self.make_room()
        self._samplers, self._version = {}, version


class _OfTask(InProcess):
    def __init__(self, network: Network, chat: ChatFormat, pool: ExpertPool, task: int | None) -> None:
        super().__init__(network, chat)
        self._pool, self._task = pool, task

    def _sample(self, drafts: list[Draft]) -> Iterator[list[tuple[int, int]]]:
        tokens = super()._sample(drafts)
        while True:
            # The tasks' samplers take turns, a token at a time.
            with self._pool.using(self._task):
                finished = next(tokens, None)
            if finished is None:
                return
            yield finished
