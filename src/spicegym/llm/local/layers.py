"""Changes to a model's layers that save time or memory.

In order: faster layers for a CPU, less kept for the backward pass, and weights spread over processes.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer

from spicegym.errors import InputError

# Numbers in the inputs of the layers that keep their activations, which are about 15 times as many.
# In fp32, computing them again takes several times as long.
_KEPT_ON_CPU = {torch.bfloat16: 6_000_000, torch.float32: 10_000_000}

_TYPICAL_ROWS = 16
_MAX_PACKED_BYTES = 2**30
_GRADIENTS_AT_ONCE, _PACKED_AT_ONCE = 2**21, 2**22
_BITS_PAST_FP16 = 2**13 - 1
_DITHER_STRIDES = 6185, 4669  # Those of the R2 sequence, which covers a matrix evenly.
# What oneDNN needs of the processor, for each type of weight.
_INSTRUCTIONS = {torch.float32: "avx2", torch.bfloat16: "avx512_bf16"}


def speed_up_on_cpu(module: Any) -> None:
    """There, repacking weights and touching new pages cost as much as arithmetic."""
    if module.device.type != "cpu":
        return
    for layer in module.modules():
        if type(layer) is torch.nn.Linear:
            layer.__class__ = _Linear
        elif type(layer) is torch.nn.Embedding and not (layer.max_norm or layer.scale_grad_by_freq):
            layer.__class__ = _Embedding


class _Linear(torch.nn.Linear):
    packed: Callable[[Tensor], Tensor] | None = None

    def forward(self, input: Tensor) -> Tensor:
        output: Tensor
        if _has_room_for_gradient(self.weight):
            output = _Product.apply(input, self.weight)  # type: ignore[no-untyped-call]
        elif torch.is_inference_mode_enabled() and self.packed:
            output = self.packed(input)
        else:
            return super().forward(input)
        return output if self.bias is None else output + self.bias


class _Product(torch.autograd.Function):
    """A linear layer whose backward pass adds to the weight's gradient in place."""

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


def _total_gradient(weight: Tensor) -> Any:
    """What a learner has set aside, if anything, for a backward pass to add to in place."""
    return getattr(weight, "master", weight).grad


def _has_room_for_gradient(weight: Tensor) -> bool:
    return torch.is_grad_enabled() and weight.requires_grad and _total_gradient(weight) is not None


class PackedWeights:
    """Copies in a kernel's own layout, for sampling. Without them it repacks the weights for every token.

    A token's time goes mostly to reading them, so where it `may_round`, fp32 is stored as fp16.
    The arithmetic stays fp32.
    """

    def __init__(self, module: Any, may_round: bool) -> None:
        can_pack = torch.backends.mkldnn.is_available() and torch.cpu.get_capabilities().get(
            _INSTRUCTIONS.get(module.dtype, "")
        )
        halves = may_round and module.dtype == torch.float32
        self._pack = _packed_in_fp16 if halves else _packed
        self._layers: list[_Linear] = []
        room = _MAX_PACKED_BYTES * (2 if halves else 1)
        for layer in module.modules() if can_pack else ():
            if isinstance(layer, _Linear) and (room := room - layer.weight.nbytes) >= 0:
                self._layers.append(layer)
        self.are_rounded = halves and bool(self._layers)

    @torch.no_grad()
    def make(self) -> None:
        for layer in self._layers:
            if layer.packed is None:
                layer.packed = self._pack(layer.weight)

    def drop(self) -> None:
        for layer in self._layers:
            layer.packed = None


def _packed(weight: Tensor) -> Callable[[Tensor], Tensor]:
    copy = torch.ops.mkldnn._reorder_linear_weight(weight, _TYPICAL_ROWS)
    return lambda input: torch.ops.mkldnn._linear_pointwise(input, copy, None, "none", [], "")


def _packed_in_fp16(weight: Tensor) -> Callable[[Tensor], Tensor]:
    # A head goes in parts, which fit the memory that the learner's pass has freed.
    parts = weight.split(max(1, _PACKED_AT_ONCE // weight.shape[1]))
    copies = [torch.ops.quantized.linear_prepack_fp16(dithered_to_fp16(part)) for part in parts]

    def product(input: Tensor) -> Tensor:
        outputs: list[Tensor] = [torch.ops.quantized.linear_dynamic_fp16(input, copy) for copy in copies]
        return torch.cat(outputs, -1) if len(outputs) > 1 else outputs[0]

    return product


def dithered_to_fp16(weight: Tensor) -> Tensor:
    """An fp32 matrix with fp16's digits, rounded up or down so that it is right on average.

    A published weight has few digits, so rounding to the nearest would undo every small update of it.
    """
    rows, columns = (torch.arange(size, dtype=torch.int32) for size in weight.shape)
    dither = (rows[:, None] * _DITHER_STRIDES[0] + columns * _DITHER_STRIDES[1]).bitwise_and_(_BITS_PAST_FP16)
    return dither.add_(weight.view(torch.int32)).bitwise_and_(~_BITS_PAST_FP16).view(torch.float32)


def recomputing_cheap_results() -> torch.autograd.graph.saved_tensors_hooks:
    """For the forward pass, on any architecture. Gradients are the same to the bit.

    About two fifths of what a transformer saves is a product or a SiLU of tensors that are saved anyway.
    """
    return torch.autograd.graph.saved_tensors_hooks(_how_to_get, lambda get: get())


def _how_to_get(tensor: Tensor) -> Callable[[], Tensor]:
    whole = tensor if tensor._base is None else tensor._base
    node: Any = whole.grad_fn
    if node and whole.is_contiguous() and tensor.is_contiguous() and tensor.numel() == whole.numel():
        if node.name() == "SiluBackward0":
            return functools.partial(_silu, node, tensor.shape)
        # A product keeps each factor only for the other's gradient.
        if node.name() == "MulBackward0" and all(source for source, _ in node.next_functions):
            return functools.partial(_product, node, tensor.shape)
    return tensor.detach().detach


def _silu(node: Any, shape: torch.Size) -> Tensor:
    return torch.nn.functional.silu(node._saved_self).reshape(shape)


def _product(node: Any, shape: torch.Size) -> Tensor:
    return torch.mul(node._saved_self, node._saved_other).reshape(shape)


class Checkpointing:
    """Layers that compute their activations again: `always`, or else as many as a large pass needs.

    transformers' own needs training mode, which would switch dropout on.
    """

    def __init__(self, module: Any, *, always: bool) -> None:
        layers = _layers(module, "gradient_checkpointing") if always else _marked_layers(module)
        self._kept_numbers = _KEPT_ON_CPU[module.dtype] if module.device.type == "cpu" else math.inf
        self._most_tokens = [0 if always else math.inf] * len(layers)
        for from_last, layer in enumerate(reversed(layers), 1):
            layer.forward = functools.partial(self._run, layer.forward, from_last)

    def limit(self, most_tokens: Callable[[int], int]) -> bool:
        """Keep the last n layers' activations only up to `most_tokens(n)`. Returns whether that is less."""
        before = self._most_tokens
        self._most_tokens = [min(tokens, most_tokens(n)) for n, tokens in enumerate(before, 1)]
        return self._most_tokens != before

    def _run(self, forward: Callable[..., Any], from_last: int, /, *arguments: Any, **keywords: Any) -> Any:
        states = arguments[0] if arguments else keywords["hidden_states"]
        fits = states.shape[:-1].numel() <= self._most_tokens[from_last - 1]
        if not torch.is_grad_enabled() or (fits and states.numel() * from_last <= self._kept_numbers):
            return forward(*arguments, **keywords)
        return checkpoint(functools.partial(forward, **keywords), *arguments, use_reentrant=False)


def shard(module: Any, device: torch.device, processes: int) -> None:
    """FSDP over the layers. The embeddings and the head stay whole, as we call the head in uneven chunks."""
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

    options: dict[str, Any] = {
        "mesh": init_device_mesh(device.type, (processes,)),
        "mp_policy": MixedPrecisionPolicy(reduce_dtype=torch.float32),
    }
    layers = _layers(module, "FSDP")
    whole = set(module.parameters()) - {parameter for layer in layers for parameter in layer.parameters()}
    for layer in layers:
        fully_shard(layer, reshard_after_forward=True, **options)
        # Each process's loss is already its share of the whole.
        layer.set_gradient_divide_factor(1.0)
        layer.set_force_sum_reduction_for_comms(True)
    fully_shard(module.base_model, ignored_params=whole, **options)


def _marked_layers(module: Any) -> list[Any]:
    return [layer for layer in module.modules() if isinstance(layer, GradientCheckpointingLayer)]


def _layers(module: Any, purpose: str) -> list[Any]:
    if not (layers := _marked_layers(module)):
        raise InputError(f"{type(module).__name__} does not mark its layers, so it cannot use {purpose}.")
    return layers
