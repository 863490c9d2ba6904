"""A transformers model, run on tokens packed into one row where its architecture allows.

Packing plugs into transformers' attention interface. The rest of a transformer treats each token alone, so
it needs nothing else but positions.
"""

import logging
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

_IMPLEMENTATION = "spicegym_packed"
_BLOCK_NODES = 128
# The unfused form keeps every score for the backward pass, so it is only for short contexts.
_MAX_UNFUSED_KEYS = 768

_log = logging.getLogger("spicegym")
_PACKABLE_LAYERS = {"full_attention", "sliding_attention"}
# With these, a token's rotation depends on the longest sequence in its batch.
_BATCH_DEPENDENT_ROPE = ("dynamic", "longrope")


class Layout(Protocol):
    """Knows which packed tokens may see which."""

    def attend(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        """Inputs are [heads, tokens, width]; the result is [tokens, heads, width]."""


class Network:
    def __init__(self, module: Any, share_prefixes: bool = True) -> None:
        # Dropout would make the learner's probabilities differ from the sampler's.
        self.module = module.eval()
        self.config = module.config.get_text_config()
        self.device: torch.device = module.device
        self.shares_prefixes = share_prefixes and self._try_packing()
        if share_prefixes and not self.shares_prefixes:
            _log.info("%s cannot share prompts between samples; using the plain pass.", type(module).__name__)

    def hidden(self, tokens: np.ndarray, positions: np.ndarray, layout: Layout) -> Tensor:
        """The last layer's state for each packed token."""
        output = self.module.base_model(
            input_ids=torch.as_tensor(tokens, device=self.device)[None],
            position_ids=torch.as_tensor(positions, device=self.device)[None],
            # Any four-dimensional mask stops transformers from building a quadratic one.
            attention_mask=torch.ones(1, 1, 1, 1, dtype=torch.bool, device=self.device),
            use_cache=False,
            packed_layout=layout,
        )
        states: Tensor = output.last_hidden_state[0]
        return states

    def tree_hidden(self, tree: PrefixTree) -> Tensor:
        return self.hidden(tree.tokens, tree.positions, TreeLayout(tree, self.device))

    def logits(self, hidden: Tensor) -> Tensor:
        """In the network's own precision."""
        logits: Tensor = self.module.get_output_embeddings()(hidden)
        if scale := getattr(self.config, "logit_scale", None):
            logits = logits * scale
        if divisor := getattr(self.config, "logits_scaling", None):
            logits = logits / divisor
        if cap := getattr(self.config, "final_logit_softcapping", None):
            logits = torch.tanh(logits / cap) * cap
        return logits

    def plain_logits(self, sequence: tuple[int, ...]) -> Tensor:
        """Logits at every position of one sequence, by the model's own forward pass."""
        logits: Tensor = self.module(torch.tensor([sequence], device=self.device), use_cache=False).logits[0]
        return logits

    @torch.no_grad()
    def _try_packing(self) -> bool:
        """Switch to packed attention if that gives the model's own results on a small tree."""
        layers = set(getattr(self.config, "layer_types", None) or ())
        rope = str(getattr(self.config, "rope_parameters", ""))
        if not layers <= _PACKABLE_LAYERS or any(kind in rope for kind in _BATCH_DEPENDENT_ROPE):
            return False
        original = self.module.config._attn_implementation
        if original != "sdpa" or not self.module._can_set_attn_implementation():
            return False
        decoy, probe = (5, 6, 7, 8, 9, 10, 11, 12), (5, 6, 13, 14, 15)
        tree = PrefixTree([decoy, probe])
        expected = self.plain_logits(probe).float()
        try:
            self.module.set_attn_implementation(_IMPLEMENTATION)
            packed = self.logits(self.tree_hidden(tree)[tree.paths[1]]).float()
            # Whatever the rounding, a branch must not feel the tokens of the branch beside it.
            other = PrefixTree([(5, 6, *reversed(decoy[2:])), probe])
            beside_other = self.logits(self.tree_hidden(other)[other.paths[1]]).float()
            isolated = torch.allclose(packed, beside_other, atol=1e-4)
            tolerance = 1e-3 if self.module.dtype == torch.float32 else 0.1
            if isolated and (packed - expected).norm() <= tolerance * expected.norm():
                return True
        except Exception as error:  # Each architecture fails in its own way; all of them mean no.
            _log.debug("The packed pass failed: %r", error)
        self.module.set_attn_implementation(original)
        return False


class _UnsupportedAttentionError(Exception):
    """This architecture's attention does something that the packed form does not."""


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
        raise _UnsupportedAttentionError
    if "sliding_window" not in options and getattr(module.config, "sliding_window", None):
        raise _UnsupportedAttentionError  # Its window lives only in the mask that we replace.
    scale, window = options.get("scaling"), options.get("sliding_window")
    return packed_layout.attend(id(module), query[0], key[0], value[0], scale, window)[None], None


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
                outputs.append(_masked_attention(queries[None], keys[None], values[None], mask, scale)[0])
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


def additive_mask(visible: np.ndarray, dtype: torch.dtype, device: torch.device) -> Tensor:
    blocked = torch.as_tensor(~visible, device=device)
    return torch.zeros_like(blocked, dtype=dtype).masked_fill(blocked, torch.finfo(dtype).min / 2)


def _masked_attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float | None) -> Tensor:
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


AttentionInterface.register(_IMPLEMENTATION, _attention)
AttentionMaskInterface.register(_IMPLEMENTATION, sdpa_mask)
