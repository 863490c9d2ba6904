"""Changes to a model's layers that save memory, and leave its results alone."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer

from spicegym.errors import InputError

# Numbers in the inputs of the layers that keep their activations, which are about 15 times as many.
_KEPT_ON_CPU = 6_000_000


def recompute_in_backward(module: Any, *, always: bool) -> None:
    """Gradient checkpointing: `always`, or else on a CPU in as many layers as a large pass needs.

    transformers' own needs training mode, which would switch dropout on.
    """
    if always or module.device.type == "cpu":
        layers = _layers(module, "gradient_checkpointing") if always else _marked_layers(module)
        for from_last, layer in enumerate(reversed(layers), 1):
            limit = 0 if always else _KEPT_ON_CPU // from_last
            layer.forward = functools.partial(_checkpointed, layer.forward, limit)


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


def _checkpointed(forward: Callable[..., Any], limit: int, /, *arguments: Any, **keywords: Any) -> Any:
    states = arguments[0] if arguments else keywords["hidden_states"]
    if not torch.is_grad_enabled() or states.numel() <= limit:
        return forward(*arguments, **keywords)
    return checkpoint(functools.partial(forward, **keywords), *arguments, use_reentrant=False)
