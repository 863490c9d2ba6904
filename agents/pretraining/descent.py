"""AdamW on any tensors, for a loss that is not one on replies."""

import math
from collections.abc import Iterable, Mapping

import torch
from torch import Tensor

from spicegym.agents.learners.learner import Metrics, load_moments, moments_of
from spicegym.errors import InfrastructureError

_LEAST_WARM_UP = 10


def cosine_rate(step: int, steps: int) -> float:
    """The share of the peak learning rate: a short warm-up, then a cosine down to a tenth."""
    warm_up = max(_LEAST_WARM_UP, steps // 300)
    return min((step + 1) / warm_up, 0.55 + 0.45 * math.cos(math.pi * step / max(1, steps - 1)))


class Descent:
    def __init__(
        self, tensors: Mapping[str, Tensor], learning_rate: float, max_grad_norm: float, decay: float = 0.0
    ) -> None:
        """`decay` is the weight decay of matrices."""
        self._tensors, self._peak, self._max_grad_norm = dict(tensors), learning_rate, max_grad_norm
        groups = [
            {"params": [tensor for tensor in tensors.values() if tensor.dim() > 1], "weight_decay": decay},
            {"params": [tensor for tensor in tensors.values() if tensor.dim() <= 1], "weight_decay": 0.0},
        ]
        self._optimizer = torch.optim.AdamW(groups, lr=learning_rate, betas=(0.9, 0.95), fused=True)

    def step(self, passes: Iterable[Mapping[str, Tensor]], rate: float = 1.0) -> Metrics:
        """Descend on the sum of each pass's "loss". Their other entries are only added up, as metrics."""
        totals: Metrics = {}
        try:
            for parts in passes:
                parts["loss"].backward()
                totals |= {name: totals.get(name, 0.0) + part.item() for name, part in parts.items()}
            norm = torch.nn.utils.clip_grad_norm_(self._tensors.values(), self._max_grad_norm).item()
            if not math.isfinite(norm):
                raise InfrastructureError(f"The gradient's norm is {norm}. Lower the learning rate.")
            for group in self._optimizer.param_groups:
                group["lr"] = rate * self._peak
            self._optimizer.step()
        finally:
            self._optimizer.zero_grad()
        return totals | {"grad_norm": norm}

    def optimizer_state(self) -> dict[str, Tensor]:
        return moments_of(self._optimizer, self._tensors)

    def load_optimizer_state(self, tensors: Mapping[str, Tensor]) -> None:
        load_moments(self._optimizer, self._tensors, tensors)

    def free_memory(self) -> None:
        self._optimizer.state.clear()
