"""What all learners share: one optimiser step on a loss that is a sum over replies."""

import gc
import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import torch
from torch import Tensor
from torch.optim import Optimizer

from spicegym.episode import Group, keys_of, refuse_held_out
from spicegym.errors import InfrastructureError, InputError
from spicegym.llm.local.layers import recomputing_cheap_results
from spicegym.llm.local.loading import is_out_of_memory, keep_freed_memory, return_freed_memory
from spicegym.llm.local.model import LocalModel
from spicegym.llm.local.scoring import Bundle, micro_batches, score
from spicegym.model import Model, Tokens

Metrics = dict[str, float]
_BatchLosses = Callable[[Sequence[int], Sequence[Sequence[Tensor]]], list[Tensor]]
_FILLER = Tokens((0,), (0,), (), 1.0, 0, "")
_log = logging.getLogger("spicegym")
T = TypeVar("T")


class Learner(ABC):
    def __init__(
        self,
        model: Model,
        learning_rate: float,
        max_grad_norm: float,
        micro_batch_tokens: int | None,
        frozen_copies: int = 0,
    ) -> None:
        if not isinstance(model, LocalModel):
            raise InputError("Only a model with weights can learn: use spicegym.llm.load(name or folder).")
        self.model = model
        self._max_grad_norm = max_grad_norm
        plan = model.plan_training(frozen_copies)
        # The first divides the work among the processes. The second shrinks in one that runs out of memory.
        self._agreed_tokens = self._micro_batch_tokens = micro_batch_tokens or plan.pass_tokens
        self._offloads = plan.offloads
        self._parameters = model.weights.tensors
        self.optimizer = torch.optim.AdamW(
            self._parameters.values(), lr=learning_rate, betas=(0.9, 0.99), weight_decay=0.0, fused=True
        )
        self._keeps_gradients = model.device.type == "cpu"
        if self._keeps_gradients:
            keep_freed_memory()
        self._set_memory_aside()

    @property
    def learning_rate(self) -> float:
        """AdamW's, which may be set between steps."""
        return float(self.optimizer.param_groups[0]["lr"])

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        self.optimizer.param_groups[0]["lr"] = rate

    def step(self, groups: Sequence[Group]) -> Metrics:
        """Learn from these groups of episodes, and return the step's metrics. Held-out ones are refused."""
        episodes = [episode for group in groups for episode in group]
        refuse_held_out((episode.split for episode in episodes), "These episodes", allow_all=True)
        self.model.trained_on |= keys_of(episodes)
        with self.model.learning():
            return self._learn(groups)

    @abstractmethod
    def _learn(self, groups: Sequence[Group]) -> Metrics: ...

    def optimizer_state(self) -> dict[str, Tensor]:
        """The optimiser's tensors, for a checkpoint."""
        return moments_of(self.optimizer, self._parameters, self.model.weights.whole)

    def load_optimizer_state(self, tensors: Mapping[str, Tensor]) -> None:
        """Go on from an `optimizer_state`."""
        load_moments(self.optimizer, self._parameters, tensors, self.model.weights.own_part, self._host)

    def free_memory(self) -> None:
        """Drop the optimiser's state and the gradients, after this learner's last step."""
        self.optimizer.state.clear()
        self.optimizer.zero_grad()
        return_freed_memory()

    @property
    def _host(self) -> str | None:
        """Where the optimiser's state waits, if not beside its parameter."""
        return "cpu" if self._offloads else None

    def _set_memory_aside(self) -> None:
        """What outlives a pass is allocated first. Among a pass's tensors it would fragment the heap."""
        for parameter in self._parameters.values():
            if self._keeps_gradients and parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
            device = self._host or parameter.device
            moments = {name: torch.zeros_like(parameter, device=device) for name in ("exp_avg", "exp_avg_sq")}
            self.optimizer.state[parameter] = {
                "step": torch.zeros((), dtype=torch.float32, device=device),
                **moments,
            }

    def _own_batches(self, bundles: Sequence[Bundle]) -> list[list[int]]:
        """This process's passes. All make as many, as FSDP needs, so some may be empty."""
        world, network, budget = self.model.world, self.model.network, self._agreed_tokens
        batches = micro_batches(network, bundles, budget)
        while len(batches) < min(world.size, len(bundles)) and budget:
            budget //= 2
            batches = micro_batches(network, bundles, budget)
        batches += [[]] * (-len(batches) % world.size)
        own = batches[world.rank :: world.size]
        if self._micro_batch_tokens == self._agreed_tokens:
            return own
        indices = [index for batch in own for index in batch]
        smaller = micro_batches(network, [bundles[index] for index in indices], self._micro_batch_tokens)
        return [[indices[place] for place in batch] for batch in smaller]

    def _in_passes(self, bundles: Sequence[Bundle], run: Callable[[list[int]], T]) -> list[T]:
        """`run` on each of this process's passes. If memory runs out, they all begin again with less."""
        while True:
            try:
                return list(map(run, self._own_batches(bundles)))
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                cause = str(error)
            gc.collect()  # Only out here can the failed pass's tensors go, and what it added to gradients.
            self.optimizer.zero_grad(set_to_none=not self._keeps_gradients)
            if self.model.world.shards_weights:  # The others are waiting inside their own passes.
                raise InfrastructureError(
                    f"Memory ran out under FSDP. Resume with a lower memory_gb. {cause}"
                )
            if not (saving := self._save_memory(bundles)):
                raise InfrastructureError(
                    f"Memory ran out on the smallest pass. Lower max_context, or set lora_rank. {cause}"
                )
            _log.warning(f"Memory ran out. The step begins again, {saving}.")

    def _save_memory(self, bundles: Sequence[Bundle]) -> str | None:
        """Take up the cheapest saving that is left, and name it."""
        failed = self._own_batches(bundles)
        longest = max(len(sample.prompt) + len(sample.reply) for bundle in bundles for sample in bundle)
        while self._micro_batch_tokens > longest:
            self._micro_batch_tokens = max(self._micro_batch_tokens // 2, longest)
            if self._own_batches(bundles) != failed:
                return f"in passes of {self._micro_batch_tokens:,} tokens"
        if self.model.checkpointing.limit(lambda _: 0):
            return "with gradient checkpointing"
        if self.model.memory.on_gpu and not self._offloads:
            self._offloads = True
            for parameter in self._parameters.values():
                self._move_state(parameter, "cpu")
            return "with the optimiser's state offloaded"
        return None

    def _update(self) -> None:
        if not self._offloads:
            self.optimizer.step()
            return
        (group,) = self.optimizer.param_groups
        parameters = group["params"]
        try:
            for parameter in parameters:
                group["params"] = [parameter]
                self._move_state(parameter, parameter.device)
                self.optimizer.step()
                self._move_state(parameter, "cpu")
        finally:
            group["params"] = parameters

    def _move_state(self, parameter: Tensor, device: torch.device | str) -> None:
        state = self.optimizer.state[parameter]
        state.update({part: tensor.to(device) for part, tensor in state.items()})

    def _descend(self, samples: Sequence[Tokens], loss_of: Callable[[int, Tensor], Tensor]) -> Metrics:
        """`loss_of(index, logprobs)` is one sample's share of the loss, so batching cannot change the sum."""
        return self._descend_on_bundles(
            [[sample] for sample in samples],
            lambda batch, logprobs: [loss_of(i, own) for i, (own,) in zip(batch, logprobs, strict=True)],
        )

    def _descend_on_bundles(self, bundles: Sequence[Bundle], losses_of: _BatchLosses) -> Metrics:
        """For a loss on several samples at once.

        `losses_of(indices, logprobs)` is called for each pass, and for an index again if memory runs out.
        """
        if not bundles:
            return {"loss": 0.0, "grad_norm": 0.0}

        def run(batch: Sequence[int]) -> float:
            samples = [sample for index in batch for sample in bundles[index]]
            with recomputing_cheap_results():
                scores = iter(score(self.model.network, samples or [_FILLER]))
            logprobs = [[next(scores) for _ in bundles[index]] for index in batch]
            loss = torch.stack(losses_of(batch, logprobs)).sum() if batch else 0 * next(scores).sum()
            loss.backward()
            return loss.item()

        try:
            total = sum(self._in_passes(bundles, run))
            norm = self.model.weights.join_gradients()
            if not math.isfinite(norm):
                raise InfrastructureError(
                    f"The gradient's norm is {norm} and the loss {total}; the weights were left as they were."
                )
            if norm > self._max_grad_norm:
                parameters = self._parameters.values()
                torch.nn.utils.clip_grads_with_norm_(parameters, self._max_grad_norm, torch.tensor(norm))
            self._update()
        finally:
            self.optimizer.zero_grad(set_to_none=not self._keeps_gradients)
        self.model.weights.publish()
        self.model.version += 1
        return {"loss": sum(self.model.world.each(lambda: total)), "grad_norm": norm}


Reshape = Callable[[str, Tensor], Tensor]
"""Between one process's part of a named parameter's state and the whole of it."""


def _unsharded(name: str, tensor: Tensor) -> Tensor:
    return tensor


def moments_of(
    optimizer: Optimizer, parameters: Mapping[str, Tensor], whole: Reshape = _unsharded
) -> dict[str, Tensor]:
    """An optimiser's state as a checkpoint holds it: a tensor for each `PART/PARAMETER`."""
    return {
        f"{part}/{name}": whole(name, tensor)
        for name, parameter in parameters.items()
        for part, tensor in optimizer.state.get(parameter, {}).items()
    }


def load_moments(
    optimizer: Optimizer,
    parameters: Mapping[str, Tensor],
    saved: Mapping[str, Tensor],
    own_part: Reshape = _unsharded,
    device: str | None = None,
) -> None:
    for key, tensor in saved.items():
        part, _, name = key.partition("/")
        parameter = parameters[name]
        optimizer.state[parameter][part] = own_part(name, tensor).to(device or parameter.device, copy=True)
