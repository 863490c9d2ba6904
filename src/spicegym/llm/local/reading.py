"""A transformers question-answering model as a reading model."""

import functools
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch
from transformers import AutoModelForQuestionAnswering

from spicegym.llm.local.loading import choose_precision, open_module, open_tokenizer
from spicegym.llm.reading import NO_ANSWER
from spicegym.model import as_utf8

_MOST_TOKENS = 384
"""Readers are trained on this many, and find nothing further in."""
_LONGEST_SPAN, _SPANS_KEPT = 30, 20
_REMEMBERED_PAIRS = 10_000


class SpanReader:
    """It reads one pair at a time, on the CPU, so that an answer does not depend on what else is asked."""

    def __init__(self, name: str) -> None:
        precision = choose_precision("auto", torch.device("cpu"))
        self._module = open_module(name, precision, AutoModelForQuestionAnswering)
        self._tokenizer = open_tokenizer(name)
        self._context = min(self._tokenizer.model_max_length, _MOST_TOKENS)
        self._remembered = functools.lru_cache(_REMEMBERED_PAIRS)(self._answers)

    def __call__(self, question: str, passage: str) -> Mapping[str, float]:
        return self._remembered(as_utf8(question), as_utf8(passage))

    def _answers(self, question: str, passage: str) -> dict[str, float]:
        """A long passage is read in overlapping windows, and the one that is surest of an answer counts."""
        asked = self._offsets(question)
        if not asked or len(asked) > self._context // 2:
            return {NO_ANSWER: 1.0}
        spans, size = self._offsets(passage), self._context - len(asked) - 16  # Separators take room too.
        starts = [*range(0, len(spans) - size, size * 3 // 4), max(0, len(spans) - size)] if spans else []
        windows = (passage[spans[start][0] : spans[start : start + size][-1][1]] for start in starts)
        readings = (self._read(question, window) for window in windows)
        return min(readings, key=lambda found: found.get(NO_ANSWER, 0.0), default={NO_ANSWER: 1.0})

    def _offsets(self, text: str) -> list[tuple[int, int]]:
        return list(self._encode(text, add_special_tokens=False)["offset_mapping"])

    def _encode(self, *texts: str, **options: Any) -> Any:
        # A separator that the policy writes out stays text, so a question cannot bring its own passage.
        options |= {"return_offsets_mapping": True, "split_special_tokens": True, "verbose": False}
        return self._tokenizer(*texts, **options)

    @torch.inference_mode()
    def _read(self, question: str, passage: str) -> dict[str, float]:
        inputs = self._encode(question, passage, return_tensors="pt")
        offsets = inputs.pop("offset_mapping")[0].tolist()
        output = self._module(**inputs)
        inside = torch.tensor([part == 1 for part in inputs.sequence_ids()])
        allowed = torch.outer(inside, inside).triu().tril(_LONGEST_SPAN)
        allowed[0, 0] = True  # The first token stands for "no answer".
        logits = output.start_logits[0, :, None].float() + output.end_logits[0].float()
        chances, cells = logits.masked_fill(~allowed, -torch.inf).flatten().softmax(0).topk(_SPANS_KEPT)
        found = defaultdict[str, float](float)
        for chance, cell in zip(chances.tolist(), cells.tolist(), strict=True):
            first, last = divmod(cell, len(offsets))
            found[passage[offsets[first][0] : offsets[last][1]].strip() if cell else NO_ANSWER] += chance
        return dict(found)
