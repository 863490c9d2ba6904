"""Attention for tokens packed into one row, plugged into transformers' attention interface.

The rest of a transformer treats each token alone, so packing needs nothing else but positions.
"""

from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from spicegym.llm.local.prefix_tree import PrefixTree

IMPLEMENTATION = "spicegym_packed"
_BLOCK_NODES = 128
# The unfused form keeps every score for the backward pass, so it is only for short contexts.
_MAX_UNFUSED_KEYS = 768


class UnsupportedAttentionError(Exception):
    """This architecture's attention does something that the packed form does not."""


class Layout(Protocol):
    """Knows which packed tokens may see which."""

    def attend(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        """Inputs are [heads, tokens, width]; the result is [tokens, heads, width]."""


def additive_mask(visible: np.ndarray, dtype: torch.dtype, device: torch.device) -> Tensor:
    blocked = torch.as_tensor(~visible, device=device)
    return torch.zeros_like(blocked, dtype=dtype).masked_fill(blocked, torch.finfo(dtype).min / 2)


def masked_attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float | None) -> Tensor:
    """Attention on [batch, heads, tokens, width], where several query heads may share a key head."""
    if query.is_cpu and query.dtype == torch.bfloat16 and key.shape[2] <= _MAX_UNFUSED_KEYS:
        # On a CPU, plain bf16 products are over twice as fast as the fused kernel.
        grouped = torch.unflatten(query, 1, (key.shape[1], -1)) * (scale or query.shape[-1] ** -0.5)
        scores = torch.unflatten(grouped.flatten(2, 3) @ key.mT, 2, grouped.shape[2:4]) + mask
        return (scores.softmax(-1).flatten(2, 3) @ value).reshape(*query.shape[:3], -1)
    if query.is_cpu:
        return scaled_dot_product_attention(query, key, value, mask, scale=scale, enable_gqa=True)
    # CUDA's fused kernels take a mask or grouped heads, not both.
    repeats = query.shape[1] // key.shape[1]
    key, value = key.repeat_interleave(repeats, 1), value.repeat_interleave(repeats, 1)
    return scaled_dot_product_attention(query, key, value, mask, scale=scale)


class TreeLayout:
    """Each node of a prefix tree sees its ancestors.

    Nodes are taken in blocks. In depth-first order, a block needs only itself and the ancestors of
    its first node, so the cost does not grow with the rest of the tree.
    """

    def __init__(self, tree: PrefixTree, device: torch.device, asking: np.ndarray | None = None) -> None:
        """Keys are every node's. Queries are too, unless `asking` lists theirs."""
        self._tree = tree
        self._asking = np.arange(len(tree)) if asking is None else asking
        self._device = device
        self._blocks: dict[int | None, list[tuple[Tensor, Tensor]]] = {}

    def attend(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        if window not in self._blocks:
            blocks = np.split(self._asking, range(_BLOCK_NODES, len(self._asking), _BLOCK_NODES))
            self._blocks[window] = [self._block(nodes, window, query.dtype) for nodes in blocks]

        def attend_by_block(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
            outputs = []
            for queries, (seen, mask) in zip(query.split(_BLOCK_NODES, 1), self._blocks[window], strict=True):
                keys, values = key.index_select(1, seen), value.index_select(1, seen)
                outputs.append(masked_attention(queries[None], keys[None], values[None], mask, scale)[0])
            return torch.cat([output.transpose(0, 1) for output in outputs])

        if not torch.is_grad_enabled():
            return attend_by_block(query, key, value)
        # Each block's own copy of its keys would otherwise be kept for the backward pass, in every layer.
        output: Tensor = checkpoint(
            attend_by_block, query, key, value, use_reentrant=False, preserve_rng_state=False
        )
        return output

    def _block(self, nodes: np.ndarray, window: int | None, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """The nodes that a block can see, and which of its own nodes sees which."""
        ends, positions = self._tree.ends, self._tree.positions
        seen = np.flatnonzero(ends[: nodes[-1] + 1] > nodes[0])
        mask = (seen <= nodes[:, None]) & (nodes[:, None] < ends[seen])
        if window:
            mask &= positions[nodes, None] - positions[seen] < window
        used = mask.any(axis=0)
        seen, mask = seen[used], np.ascontiguousarray(mask[:, used])
        return torch.as_tensor(seen, device=self._device), additive_mask(mask, dtype, self._device)


def _attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    packed_layout: Layout | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    if packed_layout is None:
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)
    if any(options.get(extra) is not None for extra in ("softcap", "s_aux", "position_bias")):
        raise UnsupportedAttentionError
    if "sliding_window" not in options and getattr(module.config, "sliding_window", None):
        raise UnsupportedAttentionError  # Its window lives only in the mask that we replace.
    scale, window = options.get("scaling"), options.get("sliding_window")
    return packed_layout.attend(id(module), query[0], key[0], value[0], scale, window)[None], None


AttentionInterface.register(IMPLEMENTATION, _attention)
AttentionMaskInterface.register(IMPLEMENTATION, sdpa_mask)
