"""A transformers causal model as a reader of text."""

import bisect
import functools
import itertools

import torch

from spicegym.llm.local.loading import open_beside_others, open_tokenizer
from spicegym.model import as_utf8

_MOST_TOKENS = 1024
_REMEMBERED_TEXTS = 10_000


class CausalReader:
    """It reads one text at a time, on the CPU, so that a result does not depend on what else is asked."""

    def __init__(self, name: str) -> None:
        self._module = open_beside_others(name)
        self._tokenizer = open_tokenizer(name)
        positions = getattr(self._module.config, "max_position_embeddings", _MOST_TOKENS)
        self._stride = min(positions, _MOST_TOKENS) // 2
        self._remembered = functools.lru_cache(_REMEMBERED_TEXTS)(self._surprisals)

    def __call__(self, context: str, parts: tuple[str, ...]) -> tuple[float, ...]:
        return self._remembered(as_utf8(context), tuple(map(as_utf8, parts)))

    @torch.inference_mode()
    def _surprisals(self, context: str, parts: tuple[str, ...]) -> tuple[float, ...]:
        options = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
        opening = self._tokenizer(context or "\n", **options)["input_ids"]
        text = self._tokenizer("".join(parts), return_offsets_mapping=True, **options)
        ids, by_token = torch.tensor(opening + text["input_ids"]), list[float]()
        for start in range(len(opening), len(ids), self._stride):
            targets = ids[start : start + self._stride]
            shown = ids[None, max(0, start - self._stride) : start + len(targets) - 1]
            logits = self._module(shown, logits_to_keep=len(targets), use_cache=False).logits[0].float()
            by_token += torch.nn.functional.cross_entropy(logits, targets, reduction="none").tolist()
        ends, totals = list(itertools.accumulate(map(len, parts))), [0.0] * len(parts)
        for (_, end), nats in zip(text["offset_mapping"], by_token, strict=True):
            totals[bisect.bisect_left(ends, end)] += nats
        return tuple(totals)
