"""A transformers model, run on tokens packed into one row where its architecture allows.

Packing plugs into transformers' attention interface. The rest of a transformer treats each token alone, so
it needs nothing else but positions.
"""

import functools
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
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
# The unfused form keeps every score for the backward pass, so it is only for short contexts.
_MAX_UNFUSED_KEYS = 768
# While nodes see no more keys than this on average, all their masks are held at once.
KEYS_HELD = 2048

_log = logging.getLogger("spicegym")
_PACKABLE_LAYERS = {"full_attention", "sliding_attention"}
# With these, a token's rotation depends on the longest sequence in its batch.
_BATCH_DEPENDENT_ROPE = ("dynamic", "longrope")


@dataclass(frozen=True)
class Kernels:
    """How a kind of device attends best. `make gpu-check` measures `masked_cost`."""

    block_nodes: int
    shortest_causal: float
    """The shortest sequence that is worth a call of the causal kernel."""
    masked_cost: float
    """The time for a query and a key under a mask, over that in the causal kernel."""
    causal_tokens: int = 0
    """How many tokens of several branches may share a call. On a GPU, a call costs more than a short one."""


KERNELS = {"cpu": Kernels(128, 2560, 1.6), "cuda": Kernels(1024, 256, 3.0, 16_384)}
# Elsewhere the causal kernel may keep every score.
_ONLY_MASKED = Kernels(128, np.inf, 1.0)


class Layout(Protocol):
    """Knows which packed tokens may see which."""

    def attend(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        """Inputs are [heads, tokens, width]; the result is [tokens, heads, width]."""


class Network:
    def __init__(self, module: Any, share_prefixes: bool = True) -> None:
        # cuDNN's attention compiles a plan for each new shape, and ours seldom repeat.
        torch.backends.cuda.enable_cudnn_sdp(False)
        # Dropout would make the learner's probabilities differ from the sampler's.
        self.module = module.eval()
        self.config = module.config.get_text_config()
        self.device: torch.device = module.device
        self.shares_prefixes = share_prefixes and self._try_packing()
        if share_prefixes and not self.shares_prefixes:
            _log.info("%s cannot share prompts between samples; using the plain pass.", type(module).__name__)
        self.has_separate_head = self.shares_prefixes or self._try_separate_head()
        """Whether `logits` of the last layer's states are the model's own."""

    def hidden(self, tokens: np.ndarray | Tensor, positions: np.ndarray | Tensor, layout: Layout) -> Tensor:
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

    def plain_hidden(self, sequence: tuple[int, ...]) -> Tensor:
        ids = torch.tensor([sequence], device=self.device)
        states: Tensor = self.module.base_model(ids, use_cache=False).last_hidden_state[0]
        return states

    @torch.no_grad()
    def _try_separate_head(self) -> bool:
        probe = (5, 6, 7, 8)
        try:
            return torch.equal(
                self.logits(self.plain_hidden(probe)).float(), self.plain_logits(probe).float()
            )
        except Exception as error:  # As in `_try_packing`.
            _log.debug("The head cannot be run alone: %r", error)
            return False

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
        # Past the control tokens, on which a trained model can blow bf16's rounding up beyond any tolerance.
        first = max(5, self.config.vocab_size // 32)
        ids = tuple(range(first, first + 11))
        decoy, probe = ids[:8], ids[:2] + ids[8:]
        tree = PrefixTree([decoy, probe])
        expected = self.plain_logits(probe).float()
        try:
            self.module.set_attn_implementation(_IMPLEMENTATION)
            packed = self.logits(self.tree_hidden(tree)[tree.paths[1]]).float()
            # Whatever the rounding, a branch must not feel the tokens of the branch beside it.
            other = PrefixTree([(*decoy[:2], *reversed(decoy[2:])), probe])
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


@dataclass
class _Piece:
    """Nodes that attend in one call, and the nodes that any of them sees."""

    nodes: Tensor
    seen: Tensor
    sequences: int = 0
    """For the causal kernel: how many whole sequences `seen` is, all padded to one length."""
    places: Tensor | None = None
    """Where `nodes` stand in those."""
    mask: Tensor | None = None


class TreeLayout:
    """Each node of a prefix tree sees its ancestors, in memory that is linear in the nodes.

    A long branch that shares little goes to the causal kernel, as the plain sequence that it ends, in a
    batch with its neighbours. Other nodes are taken in blocks, under a mask. In depth-first order, a block
    needs only itself and its first node's ancestors, so the cost does not grow with the rest of the tree.
    """

    def __init__(self, tree: PrefixTree, device: torch.device, asking: np.ndarray | None = None) -> None:
        """Keys are every node's. Queries are too, unless `asking` lists theirs."""
        self._tree = tree
        self._asking = np.arange(len(tree)) if asking is None else asking
        self._tensor = functools.partial(torch.as_tensor, device=device)
        self._ends, self._positions = self._tensor(tree.ends), self._tensor(tree.positions)
        self._kernels = KERNELS.get(device.type, _ONLY_MASKED)
        self._pieces: dict[int | None, list[_Piece]] = {}

    def attend(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        if window not in self._pieces:
            self._pieces[window] = self._cut(window, query.dtype, query.shape[-1] == value.shape[-1])
        pieces = self._pieces[window]

        def attend_to(piece: _Piece, queries: Tensor, key: Tensor, value: Tensor) -> Tensor:
            keys, values, mask = (
                key.index_select(1, piece.seen),
                value.index_select(1, piece.seen),
                piece.mask,
            )
            if piece.places is not None:
                return _attend_causally(queries, keys, values, piece.sequences, piece.places, scale)
            mask = self._mask(piece, window, queries.dtype) if mask is None else mask
            return _kernel(queries[None], keys[None], values[None], mask, scale)[0]

        def attend_sparingly(piece: _Piece, *inputs: Tensor) -> Tensor:
            if piece.sequences and 4 * len(piece.seen) <= 5 * len(piece.nodes):
                return attend_to(piece, *inputs)
            return _recomputed(functools.partial(attend_to, piece), *inputs)

        def joined(attend: Callable[..., Tensor], query: Tensor, key: Tensor, value: Tensor) -> Tensor:
            parts = zip(pieces, query.split([len(piece.nodes) for piece in pieces], 1), strict=True)
            return torch.cat([attend(piece, queries, key, value).transpose(0, 1) for piece, queries in parts])

        # Each piece's own copy of its keys would otherwise be kept for the backward pass, in every layer.
        if all(piece.mask is not None for piece in pieces):
            return _recomputed(functools.partial(joined, attend_to), query, key, value)
        return joined(attend_sparingly, query, key, value)

    def _cut(self, window: int | None, dtype: torch.dtype, can_fuse: bool) -> list[_Piece]:
        longest_causal = (window or np.inf) if can_fuse else 0
        pieces = list(self._branches_and_blocks(window, longest_causal))
        masked = [piece for piece in pieces if not piece.sequences]
        if sum(len(piece.nodes) * len(piece.seen) for piece in masked) <= KEYS_HELD * len(self._asking):
            for piece in masked:
                piece.mask = self._mask(piece, window, dtype)
        return pieces

    def _branches_and_blocks(self, window: int | None, longest_causal: float) -> Iterator[_Piece]:
        nodes, positions, kernels = self._asking, self._tree.positions, self._kernels

        def suits_causal(branch: np.ndarray) -> bool:
            own, length = len(branch), int(positions[branch[-1]]) + 1
            masked = kernels.masked_cost * own * (2 * length - own + kernels.block_nodes)
            return kernels.shortest_causal <= length <= longest_causal and length**2 <= masked

        forks = np.flatnonzero((np.diff(nodes) != 1) | (np.diff(positions[nodes]) != 1)) + 1
        for is_causal, alike in groupby(np.split(nodes, forks), suits_causal):
            if is_causal:
                yield from map(self._side_by_side, self._batches(alike))
                continue
            rest = np.concatenate(list(alike))
            for block in np.split(rest, range(kernels.block_nodes, len(rest), kernels.block_nodes)):
                yield _Piece(self._tensor(block), self._tensor(self._seen_by(block, window)))

    def _batches(self, branches: Iterable[np.ndarray]) -> Iterator[list[np.ndarray]]:
        """Each is at most half padding, and takes no more memory than one branch of this tree could."""
        most, batch = min(self._kernels.causal_tokens, len(self._tree)), list[np.ndarray]()
        for branch in branches:
            lengths = [self._tree.positions[each[-1]] + 1 for each in (*batch, branch)]
            if batch and len(lengths) * max(lengths) > min(most, 2 * sum(lengths)):
                yield batch
                batch = []
            batch.append(branch)
        yield batch

    def _side_by_side(self, branches: Sequence[np.ndarray]) -> _Piece:
        sequences = [self._seen_by(branch, None) for branch in branches]
        width = max(map(len, sequences))
        # Padding comes last, where no node sees it, so any keys will do.
        seen = np.concatenate([np.resize(sequence, width) for sequence in sequences])
        places = np.concatenate([row * width + self._tree.positions[own] for row, own in enumerate(branches)])
        nodes = np.concatenate(branches)
        return _Piece(self._tensor(nodes), self._tensor(seen), len(branches), self._tensor(places))

    def _seen_by(self, nodes: np.ndarray, window: int | None) -> np.ndarray:
        ends, positions = self._tree.ends, self._tree.positions
        seen = np.flatnonzero(ends[: nodes[-1] + 1] > nodes[0])
        seen = seen[nodes[np.searchsorted(nodes, seen)] < ends[seen]]
        return seen[positions[nodes].min() - positions[seen] < window] if window else seen

    def _mask(self, piece: _Piece, window: int | None, dtype: torch.dtype) -> Tensor:
        nodes, seen = piece.nodes[:, None], piece.seen
        visible = (seen <= nodes) & (nodes < self._ends[seen])
        if window:
            visible &= self._positions[nodes] - window < self._positions[seen]
        return additive_mask(visible, dtype)


def _attend_causally(
    query: Tensor, key: Tensor, value: Tensor, sequences: int, places: Tensor, scale: float | None
) -> Tensor:
    padded = query.new_zeros(len(query), *key.shape[1:])
    padded[:, places] = query
    query, key, value = (
        torch.unflatten(each, 1, (sequences, -1)).transpose(0, 1) for each in (padded, key, value)
    )
    attended = _kernel(query, key, value, None, scale).transpose(0, 1).flatten(1, 2)
    return attended.index_select(1, places)


def _recomputed(attend: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
    if not torch.is_grad_enabled():
        return attend(*inputs)
    output: Tensor = checkpoint(attend, *inputs, use_reentrant=False, preserve_rng_state=False)
    return output


def additive_mask(visible: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.zeros_like(visible, dtype=dtype).masked_fill_(~visible, torch.finfo(dtype).min / 2)


def _kernel(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float | None) -> Tensor:
    """Attention on [batch, heads, tokens, width], where heads may share a key head. No mask is causal."""
    is_short = key.shape[2] <= _MAX_UNFUSED_KEYS
    if mask is not None and is_short and query.is_cpu and query.dtype == torch.bfloat16:
        # On a CPU, plain bf16 products are over twice as fast as the fused kernel.
        grouped = torch.unflatten(query, 1, (key.shape[1], -1)) * (scale or query.shape[-1] ** -0.5)
        scores = torch.unflatten(grouped.flatten(2, 3) @ key.mT, 2, grouped.shape[2:4]) + mask
        return (scores.softmax(-1).flatten(2, 3) @ value).reshape(*query.shape[:3], -1)
    if not query.is_cpu:
        # The one CUDA kernel that takes a mask, or fp32, does not take grouped heads.
        repeats = query.shape[1] // key.shape[1]
        key, value = key.repeat_interleave(repeats, 1), value.repeat_interleave(repeats, 1)
    return scaled_dot_product_attention(
        query, key, value, mask, is_causal=mask is None, scale=scale, enable_gqa=query.is_cpu
    )


AttentionInterface.register(_IMPLEMENTATION, _attention)
AttentionMaskInterface.register(_IMPLEMENTATION, sdpa_mask)
