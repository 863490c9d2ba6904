"""Faster layers for a CPU, where repacking weights and touching new pages cost as much as arithmetic."""

from typing import Any

import torch
from torch import Tensor

_TYPICAL_ROWS = 16
_MAX_PACKED_BYTES = 2**30
_GRADIENTS_AT_ONCE = 2**21
# What oneDNN needs of the processor, for each type of weight.
_INSTRUCTIONS = {torch.float32: "avx2", torch.bfloat16: "avx512_bf16"}


def speed_up_on_cpu(module: Any) -> None:
    for layer in module.modules() if module.device.type == "cpu" else ():
        if type(layer) is torch.nn.Linear:
            layer.__class__ = _Linear
        elif type(layer) is torch.nn.Embedding and not (layer.max_norm or layer.scale_grad_by_freq):
            layer.__class__ = _Embedding


class PackedWeights:
    """Copies in oneDNN's own layout, for sampling. Without them it repacks the weights for every token."""

    def __init__(self, module: Any) -> None:
        can_pack = torch.backends.mkldnn.is_available() and torch.cpu.get_capabilities().get(
            _INSTRUCTIONS.get(module.dtype, "")
        )
        self._layers: list[_Linear] = []
        room = _MAX_PACKED_BYTES
        for layer in module.modules() if can_pack else ():
            if isinstance(layer, _Linear) and (room := room - layer.weight.nbytes) >= 0:
                self._layers.append(layer)

    @torch.no_grad()
    def make(self) -> None:
        for layer in self._layers:
            if layer.packed is None:
                layer.packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight, _TYPICAL_ROWS)

    def drop(self) -> None:
        for layer in self._layers:
            layer.packed = None


def _total_gradient(weight: Tensor) -> Any:
    """What a learner has set aside, if anything, for a backward pass to add to in place."""
    return getattr(weight, "master", weight).grad


def _has_room_for_gradient(weight: Tensor) -> bool:
    return torch.is_grad_enabled() and weight.requires_grad and _total_gradient(weight) is not None


class _Linear(torch.nn.Linear):
    packed: Tensor | None = None

    def forward(self, input: Tensor) -> Tensor:
        output: Tensor
        if _has_room_for_gradient(self.weight):
            output = _Product.apply(input, self.weight)  # type: ignore[no-untyped-call]
        elif torch.is_inference_mode_enabled() and (packed := self.packed) is not None:
            output = torch.ops.mkldnn._linear_pointwise(input, packed, None, "none", [], "")
        else:
            return super().forward(input)
        return output if self.bias is None else output + self.bias


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, input: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(input)
        context.weight = weight
        return torch.nn.functional.linear(input, weight)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, None]:
        (input,), weight = context.saved_tensors, context.weight
        total, by_output, input = _total_gradient(weight), gradient.flatten(0, -2).T, input.flatten(0, -2)
        if total.dtype == input.dtype:
            total.addmm_(by_output, input)
        else:
            rows = max(1, _GRADIENTS_AT_ONCE // input.shape[1])
            for part, outputs in zip(total.split(rows), by_output.split(rows), strict=True):
                part.add_(outputs @ input)
        return gradient @ weight if context.needs_input_grad[0] else None, None


class _Embedding(torch.nn.Embedding):
    def forward(self, input: Tensor) -> Tensor:
        # A sparse gradient is added to the dense one without a second copy of the whole table.
        sparse = _has_room_for_gradient(self.weight)
        return torch.nn.functional.embedding(input, self.weight, self.padding_idx, sparse=sparse)
