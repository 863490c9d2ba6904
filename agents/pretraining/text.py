"""Plain text for a language model to learn from, and to be measured on."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

from spicegym.corpus import Passage
from spicegym.intervals import Estimate, unbounded_interval
from spicegym.model import as_utf8
from spicegym.seeds import derive_seed

CONTEXT = 1024
_PADDING = -100


@dataclass(frozen=True)
class Batch:
    """Passages side by side. Padding is on the right, where a causal model needs no mask for it."""

    rows: list[int]
    """Each row's place among the passages that were asked for."""
    inputs: Tensor
    real: Tensor
    targets: Tensor
    """The next token at each real place."""

    def losses(self, logits: Tensor) -> Tensor:
        return cross_entropy(logits[self.real].float(), self.targets, reduction="none")


class Text:
    """Each passage is one sequence, which opens with the token that ends a text."""

    def __init__(
        self,
        passages: Sequence[Passage],
        tokenizer: Any,
        device: torch.device,
        budget: int,
        context: int = CONTEXT,
    ) -> None:
        """`budget` is about how many tokens go in one pass, and `context` the most of a passage."""
        self._context = context
        self.passages, self.tokenizer, self._device, self._budget = passages, tokenizer, device, budget

    def draw(self, step: int, count: int, seed: int) -> list[Batch]:
        return list(self._batches(self.passages_for(step, count, seed)))

    def passages_for(self, step: int, count: int, seed: int) -> list[Passage]:
        """Each epoch takes all of them, in an order of its own."""
        places = (divmod(number, len(self.passages)) for number in range(step * count, (step + 1) * count))
        numbers = [_order(len(self.passages), seed, epoch)[place] for epoch, place in places]
        return [self.passages[number] for number in numbers]

    def in_order(self) -> Iterator[Batch]:
        return self._batches(self.passages)

    @torch.no_grad()
    def bits(self, module: Any) -> list[tuple[float, int]]:
        """For each passage, the bits that `module` needs for it, and its bytes."""
        found = {}
        for batch in self.in_order():
            lengths = batch.real.sum(dim=1).tolist()
            losses = batch.losses(module(batch.inputs, use_cache=False).logits).split(lengths)
            for row, loss, ids in zip(batch.rows, losses, batch.targets.split(lengths), strict=True):
                read = self.tokenizer.decode(ids, clean_up_tokenization_spaces=False)
                found[row] = loss.sum().item() / math.log(2), len(read.encode())
        return [found[row] for row in range(len(found))]

    def bits_by_frequency(self, vocabulary: int) -> list[float]:
        """For each passage, the bits that it takes to know only how common each token is in all of them."""
        ids = {
            row: own
            for batch in self.in_order()
            for row, own in zip(batch.rows, batch.targets.split(batch.real.sum(dim=1).tolist()), strict=True)
        }
        counts = torch.cat(list(ids.values())).bincount(minlength=vocabulary) + 1
        return [-(counts[ids[row]] / counts.sum()).log2().sum().item() for row in range(len(ids))]

    def per_byte(self, bits: Sequence[tuple[float, int]]) -> Estimate:
        """All bits over all bytes. The interval is the delta method's, clustered by document."""
        size = fmean(count for _, count in bits)
        ratio = fmean(total for total, _ in bits) / size
        values = [ratio + (total - ratio * count) / size for total, count in bits]
        return Estimate(ratio, unbounded_interval(values, [passage.document for passage in self.passages]))

    def _batches(self, passages: Sequence[Passage]) -> Iterator[Batch]:
        options = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
        encoded = self.tokenizer([as_utf8(passage.text) for passage in passages], **options)["input_ids"]
        sequences = [torch.tensor([self.tokenizer.eos_token_id, *ids[: self._context]]) for ids in encoded]
        waiting = sorted(range(len(sequences)), key=lambda row: -len(sequences[row]))
        while waiting:
            count = max(1, self._budget // len(sequences[waiting[0]]))
            rows, waiting = waiting[:count], waiting[count:]
            ids = pad_sequence([sequences[row] for row in rows], True, _PADDING).to(self._device)
            real = ids[:, 1:] != _PADDING
            yield Batch(rows, ids[:, :-1].clamp_min(0), real, ids[:, 1:][real])


def spread(passages: Sequence[Passage], count: int) -> list[Passage]:
    """At most `count` of them, evenly spaced."""
    count = min(count, len(passages))
    return [passages[number * len(passages) // count] for number in range(count)]


@functools.lru_cache(maxsize=2)
def _order(count: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng(derive_seed(seed, epoch)).permutation(count)
