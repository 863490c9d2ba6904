"""Keys and values of prompts that later turns may extend. They hold for one version of the weights."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from spicegym.llm.local.attention import TreeLayout
from spicegym.llm.local.prefix_tree import Ids, PrefixTree, shared_length

_MAX_BYTES = 2**30


@dataclass
class _Kept:
    """One batch's prompts."""

    paths: dict[Ids, np.ndarray]
    layers: dict[int, list[Tensor]] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return sum(part.nbytes for parts in self.layers.values() for part in parts)


class Prefill:
    """A pass over `fresh`: those nodes of a tree that no earlier pass has computed."""

    def __init__(
        self,
        tree: PrefixTree,
        device: torch.device,
        sources: Sequence[tuple[_Kept, np.ndarray, np.ndarray]] = (),
        keep: _Kept | None = None,
    ) -> None:
        """A source is an earlier batch, some of its nodes, and the nodes here that equal them."""
        is_fresh = np.ones(len(tree), dtype=bool)
        for _, _, here in sources:
            is_fresh[here] = False
        # A prompt's last state is needed, and is not kept.
        is_fresh[[path[-1] for path in tree.paths]] = True
        self.tree, self.fresh = tree, np.flatnonzero(is_fresh)
        self.layout = TreeLayout(tree, device, self.fresh)
        self._sources, self.kept = sources, keep

    def complete(self, layer: int, key: Tensor, value: Tensor) -> list[Tensor]:
        """From the fresh nodes' keys and values to every node's."""
        parts = [key, value]
        for side, fresh in enumerate(parts if self._sources else ()):
            parts[side] = whole = fresh.new_empty(len(fresh), len(self.tree), fresh.shape[2])
            for kept, there, here in self._sources:
                whole[:, here] = kept.layers[layer][side][:, there]
            whole[:, self.fresh] = fresh
        if self.kept:
            self.kept.layers[layer] = parts
        return parts


class EarlierTurns:
    def __init__(self) -> None:
        self._kept: list[_Kept] = []

    def clear(self) -> None:
        self._kept = []

    def prefill(self, prompts: Sequence[Ids], earlier: Sequence[Ids], device: torch.device) -> Prefill:
        """`earlier` has each prompt's forerunner, which is empty on a first turn.

        A batch of first turns is not kept, so that one-turn tasks pay nothing for this.
        """
        tree = PrefixTree(prompts)
        if not any(earlier):
            return Prefill(tree, device)
        sources = []
        for kept in self._kept:
            there, here = [], []
            for prompt, path, before in zip(prompts, tree.paths, earlier, strict=True):
                if before in kept.paths:
                    length = shared_length(prompt, before)
                    there.append(kept.paths[before][:length])
                    here.append(path[:length])
            if here:
                nodes, first = np.unique(np.concatenate(here), return_index=True)
                sources.append((kept, np.concatenate(there)[first], nodes))
            for before in earlier:
                kept.paths.pop(before, None)
        self._kept = [kept for kept in self._kept if kept.paths]
        while sum(kept.size for kept in self._kept) > _MAX_BYTES:
            del self._kept[0]
        return Prefill(tree, device, sources, _Kept(dict(zip(prompts, tree.paths, strict=True))))

    def keep(self, prefill: Prefill) -> None:
        """Call this once the pass has run to its end."""
        if prefill.kept:
            self._kept.append(prefill.kept)
