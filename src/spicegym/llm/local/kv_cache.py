"""The key-value caches for sampling, with which no token of a prompt is computed twice.

`EarlierTurns` keeps the prompts that later turns may extend, a `Prefill` computes what it lacks, and in the
`LaneCache` the samples of one prompt share one copy of it.
"""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention

from spicegym.llm.local.network import Network, TreeLayout, additive_mask
from spicegym.llm.local.prefix_tree import Ids, PrefixTree, shared_length

# Nothing says when a conversation has ended, so what no request is waiting for is kept only up to this.
_MAX_IDLE_BYTES = 2**30

MAX_SEATS = 8
_STEPS_AHEAD, _STEPS_A_SHAPE = 16, 96


@dataclass
class KVBudget:
    """How many tokens' keys and values a sampler may hold."""

    tokens: int
    is_given: bool = False
    """Whether a user set it. If not, a reply that is drawn alone may go over it."""

    @property
    def for_earlier_turns(self) -> int:
        return self.tokens // 4


def with_spare(slots: int, seats: int) -> int:
    """The most that a lane holds once it has used so many."""
    return slots + max(_STEPS_AHEAD * seats, slots // 8)


@dataclass(eq=False)
class _Kept:
    """One batch's prompts."""

    paths: dict[Ids, np.ndarray]
    tokens: int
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
        if self._sources:
            for index, fresh in enumerate((key, value)):
                parts[index] = whole = fresh.new_empty(len(fresh), len(self.tree), fresh.shape[2])
                for kept, there, here in self._sources:
                    whole[:, here] = kept.layers[layer][index][:, there]
                whole[:, self.fresh] = fresh
        if self.kept:
            self.kept.layers[layer] = parts
        return parts


class EarlierTurns:
    """Keys and values of earlier batches' prompts. They hold for one version of the weights."""

    def __init__(self, budget: KVBudget) -> None:
        self._budget = budget
        self._kept: list[_Kept] = []
        self._awaited: set[Ids] = set()

    @property
    def tokens(self) -> int:
        return sum(kept.tokens for kept in self._kept)

    def clear(self) -> None:
        self._kept = []

    def expect(self, earlier: Iterable[Ids]) -> None:
        """The next batches will extend these prompts, so none of them gives way to another.

        Conversations take turns, so the oldest prompt is needed soonest. To drop it first would lose all.
        """
        self._awaited = set(earlier)
        idle = self._idle()
        while sum(kept.size for kept in idle) > _MAX_IDLE_BYTES:
            self._kept.remove(idle.pop(0))

    def prefill(self, prompts: Sequence[Ids], earlier: Sequence[Ids], device: torch.device) -> Prefill:
        """`earlier` has each prompt's forerunner, which is empty on a first turn.

        A batch of first turns is not kept, so that this costs one-turn tasks nothing.
        """
        tree = PrefixTree(prompts)
        if not any(earlier):
            return Prefill(tree, device)
        has_room = self._free(len(tree))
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
        keep = _Kept(dict(zip(prompts, tree.paths, strict=True)), len(tree)) if has_room else None
        return Prefill(tree, device, sources, keep)

    def keep(self, prefill: Prefill) -> None:
        """Call this once the pass has run to its end."""
        if prefill.kept:
            self._kept.append(prefill.kept)

    def _idle(self) -> list[_Kept]:
        return [kept for kept in self._kept if self._awaited.isdisjoint(kept.paths)]

    def _free(self, tokens: int) -> bool:
        """Make room for so many, if dropping idle batches can."""
        idle, room = self._idle(), self._budget.for_earlier_turns - tokens
        if self.tokens - sum(kept.tokens for kept in idle) > room:
            return False
        while self.tokens > room:
            self._kept.remove(idle.pop(0))
        return True


class LaneCache:
    """A lane holds one prompt, then the tokens of up to `MAX_SEATS` samples, interleaved step by step.

    It is the layout of the prefill's pass. Call `fitting` and `advance` for each further one.
    """

    def __init__(self, prefill: Prefill, device: torch.device, room: float, *, keeps_shapes: bool) -> None:
        """It holds at most `room` tokens. If it `keeps_shapes`, one `Step` serves until the lanes move."""
        lanes: list[np.ndarray] = []
        places: list[tuple[int, int]] = []
        for row, path in enumerate(prefill.tree.paths):
            joins = row > 0 and path[-1] == lanes[-1][-1] and places[-1][1] + 1 < MAX_SEATS
            if not joins:
                lanes.append(path)
            places.append((len(lanes) - 1, places[-1][1] + 1 if joins else 0))
        self._lane_of, self._seat_of = np.array(places).T
        self._seats = int(self._seat_of.max()) + 1
        self._tensor = functools.partial(torch.as_tensor, device=device)
        self._room, self._keeps_shapes = room, keeps_shapes

        self._prefill: Prefill | None = prefill
        self._lengths = np.array([len(path) for path in lanes])
        self._used = self._slots = self._first_drawn = max(map(len, lanes))
        self._prompt_nodes = self._tensor(np.stack([np.pad(p, (0, self._used - len(p))) for p in lanes]))
        self.stored: dict[int, list[Tensor]] = {}
        self._step: Step | None = None

    def attend(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        assert self._prefill
        key, value = self._prefill.complete(layer, key, value)
        self.stored[layer] = [part[:, self._prompt_nodes].transpose(0, 1) for part in (key, value)]
        return self._prefill.layout.attend(layer, query, key, value, scale, window)

    def fitting(self, rows: list[int]) -> list[int]:
        """Those of `rows` whose next tokens it has room for. The others lose their lanes."""
        slots = self._slots_for(self._used + self._seats)
        if len(self._lengths) * slots <= self._room:
            return rows
        lanes = np.unique(self._lane_of[rows])[: int(self._room // slots)]
        rows = [row for row in rows if self._lane_of[row] in lanes]
        self._keep_lanes(lanes)
        return rows

    def advance(self, rows: Sequence[int], tokens: Sequence[int]) -> "Step":
        """The pass that reads one more token from each of `rows`. They are its first rows."""
        self._prefill = None
        worth_a_copy = len(self._lengths) // 8 if self._keeps_shapes else len(self._lengths) * 2 // 3
        if len(live := np.unique(self._lane_of[rows])) <= worth_a_copy:
            self._keep_lanes(live)
        lanes, seats = self._lane_of[rows], self._seat_of[rows]
        positions = self._lengths[lanes] + (self._used - self._first_drawn) // self._seats
        by_row = np.stack([np.array(tokens), positions, lanes, seats, self._used + seats])
        self._used += self._seats
        if self._used > self._slots:
            self._grow()
        if self._step and self._keeps_shapes:
            # Rows that have left repeat the last one, and so write nothing that it does not.
            spare = self._step.by_row.shape[1] - len(rows)
            self._step.by_row.copy_(torch.from_numpy(np.pad(by_row, ((0, 0), (0, spare)), "edge")))
        else:
            width = self._slots if self._keeps_shapes else self._used
            inputs = self._tensor(by_row), self._tensor(self._lengths)
            self._step = Step(*inputs, self.stored, self._seats, self._first_drawn, width)
        return self._step

    def _slots_for(self, used: int) -> int:
        return self._slots if used <= self._slots else self._slots + with_spare(used, self._seats) - used

    def _grow(self) -> None:
        slots = self._slots_for(self._used)
        if self._keeps_shapes:  # Each new shape must be recorded.
            ahead = max(_STEPS_A_SHAPE * self._seats, self._slots // 4)
            slots = max(slots, int(min(self._slots + ahead, self._room / len(self._lengths))) // 16 * 16)
        for stored in self.stored.values():
            stored[:] = [pad(part, (0, 0, 0, slots - self._slots)).contiguous() for part in stored]
        self._slots, self._step = slots, None

    def _keep_lanes(self, live: np.ndarray) -> None:
        kept = self._tensor(live)
        for stored in self.stored.values():
            stored[:] = [part[kept] for part in stored]
        self._lengths, self._step = self._lengths[live], None
        self._lane_of = np.searchsorted(live, self._lane_of)


@dataclass(eq=False)
class Step:
    """The layout of a pass over one token a row. It reads nothing from the host, so a GPU can replay it."""

    by_row: Tensor
    """Tokens, positions, lanes, seats and slots."""
    prompt_lengths: Tensor
    stored: dict[int, list[Tensor]]
    seats: int
    first_drawn: int
    """The slot after the longest prompt."""
    width: int
    """The slots that are read."""
    masks: dict[int | None, Tensor] = field(default_factory=dict)

    def run(self, network: Network) -> Tensor:
        self.masks.clear()
        return network.hidden(self.by_row[0], self.by_row[1], self)

    def attend(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        _, _, lanes, seats, slots = self.by_row
        for part, new in zip(self.stored[layer], (key, value), strict=True):
            part[lanes, :, slots] = new.transpose(0, 1)
        keys, values = (part[:, :, : self.width] for part in self.stored[layer])
        heads, rows, width = query.shape
        key_heads, repeats = len(key), heads // len(key)
        # Heads that share a key head line up as extra queries, so each key is read once.
        queries = query.new_zeros(len(keys), key_heads, self.seats, repeats, width)
        queries[lanes, :, seats] = query.transpose(0, 1).unflatten(1, (key_heads, -1))
        if window not in self.masks:
            self.masks[window] = self._mask(window, query.dtype).repeat_interleave(repeats, 1)[:, None]
        output = scaled_dot_product_attention(
            queries.flatten(2, 3), keys, values, self.masks[window], scale=scale
        )
        return torch.unflatten(output, 2, (self.seats, repeats))[lanes, :, seats].reshape(rows, heads, -1)

    def _mask(self, window: int | None, dtype: torch.dtype) -> Tensor:
        """Of [lanes, seats, slots]."""
        slots, lengths = (
            torch.arange(self.width, device=self.by_row.device),
            self.prompt_lengths[:, None, None],
        )
        drawn, now = slots - self.first_drawn, (self.by_row[-1, 0] - self.first_drawn) // self.seats
        is_own = (drawn >= 0) & (drawn % self.seats == slots[: self.seats, None])
        age = torch.where(drawn < 0, lengths + now - slots, now - drawn // self.seats)
        visible = (slots < lengths) | (is_own & (age >= 0))
        return additive_mask(visible & (age < window) if window else visible, dtype)
