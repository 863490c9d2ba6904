"""A transformers token classifier as a finder of people's names."""

import functools

import torch
from transformers import AutoModelForTokenClassification

from spicegym.llm.local.loading import open_module, open_tokenizer
from spicegym.model import as_utf8

_MOST_TOKENS, _OVERLAP = 256, 32
_REMEMBERED_TEXTS = 20_000


class NameFinder:
    def __init__(self, name: str) -> None:
        self._module = open_module(name, "fp32", AutoModelForTokenClassification)
        self._tokenizer = open_tokenizer(name)
        self._remembered = functools.lru_cache(_REMEMBERED_TEXTS)(self._names)

    def __call__(self, text: str) -> frozenset[str]:
        """Each word of a name, from anywhere in a text of any length."""
        return self._remembered(as_utf8(text))

    @torch.inference_mode()
    def _names(self, text: str) -> frozenset[str]:
        options = {"max_length": _MOST_TOKENS, "stride": _OVERLAP, "return_overflowing_tokens": True}
        windows, found = self._tokenizer(text, truncation=True, **options), set()
        for window, ids in enumerate(windows["input_ids"]):
            labels = self._module(torch.tensor([ids])).logits[0].argmax(-1).tolist()
            for word, label in zip(windows.word_ids(window), labels, strict=True):
                if word is not None and self._module.config.id2label[label].endswith("PER"):
                    found.add(text[slice(*windows.word_to_chars(window, word))])
        return frozenset(found)
