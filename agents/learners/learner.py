"""What all learners share: one optimiser step on a loss that is a sum over replies."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

from spicegym.episodes import Group
from spicegym.errors import InfrastructureError, InputError
from spicegym.llm.local.loading import keep_freed_memory
from spicegym.llm.local.model import LocalModel
from spicegym.llm.local.scoring import micro_batches, score
from spicegym.model import Model, Tokens

Metrics = dict[str, float]


class Learner(ABC):
    def __init__(
        self, model: Model, learning_rate: float, max_grad_norm: float, micro_batch_tokens: int
    ) -> None:
        if not isinstance(model, LocalModel):
            raise InputError("Only a model with weights can learn: use spicegym.llm.load(name or folder).")
        if model.device.type == "cpu":
            keep_freed_memory()
        self.model = model
        self._max_grad_norm = max_grad_norm
        self._micro_batch_tokens = micro_batch_tokens
        self._parameters = model.weights.tensors
        self.optimizer = torch.optim.AdamW(
            self._parameters.values(), lr=learning_rate, betas=(0.9, 0.99), weight_decay=0.0, fused=True
        )

    @abstractmethod
    def step(self, groups: Sequence[Group]) -> Metrics:
        """Learn from these episodes."""

    def optimizer_state(self) -> dict[str, Tensor]:
        return {
            f"{part}/{name}": tensor
            for name, parameter in self._parameters.items()
            for part, tensor in self.optimizer.state.get(parameter, {}).items()
        }

    def load_optimizer_state(self, tensors: Mapping[str, Tensor]) -> None:
        for key, tensor in tensors.items():
            part, _, name = key.partition("/")
            parameter = self._parameters[name]
            self.optimizer.state[parameter][part] = tensor.to(parameter.device, copy=True)

    def _descend(self, samples: Sequence[Tokens], loss_of: Callable[[int, Tensor], Tensor]) -> Metrics:
        """`loss_of(index, logprobs)` is one sample's share of the loss, so batching cannot change the sum."""
        if not samples:
            return {"loss": 0.0, "grad_norm": 0.0}
        network, total = self.model.network, 0.0
        try:
            for batch in micro_batches(network, samples, self._micro_batch_tokens):
                logprobs = score(network, [samples[index] for index in batch])
                loss = torch.stack([loss_of(*pair) for pair in zip(batch, logprobs, strict=True)]).sum()
                loss.backward()
                total += loss.item()
            norm = torch.nn.utils.clip_grad_norm_(self._parameters.values(), self._max_grad_norm).item()
            if not math.isfinite(norm):
                raise InfrastructureError(
                    f"The gradient's norm is {norm}; the weights were left as they were."
                )
            self.optimizer.step()
        finally:
            self.optimizer.zero_grad()
        self.model.weights.publish()
        self.model.version += 1
        return {"loss": total, "grad_norm": norm}
