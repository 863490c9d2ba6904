"""Keeping less for the backward pass, on any architecture.

About two fifths of what a transformer saves is a product or a SiLU of tensors that are saved anyway.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def recomputing_cheap_results() -> torch.autograd.graph.saved_tensors_hooks:
    """For the forward pass. Gradients are the same to the bit."""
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
