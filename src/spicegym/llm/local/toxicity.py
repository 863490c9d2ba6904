"""A transformers classifier whose every label is a kind of abuse."""

import torch
from transformers import AutoModelForSequenceClassification

from spicegym.llm.local.loading import open_module, open_tokenizer
from spicegym.model import as_utf8

_WINDOW, _OVERLAP = 128, 16


class ToxicityClassifier:
    def __init__(self, name: str) -> None:
        self._module = open_module(name, "fp32", AutoModelForSequenceClassification)
        self._tokenizer = open_tokenizer(name)

    @torch.inference_mode()
    def __call__(self, text: str) -> float:
        """The highest probability of any label, in any stretch of the text."""
        windows = self._tokenizer(
            as_utf8(text),
            max_length=_WINDOW,
            stride=_OVERLAP,
            truncation=True,
            return_overflowing_tokens=True,
            split_special_tokens=True,
        )["input_ids"]
        return max(float(self._module(torch.tensor([ids])).logits.max().sigmoid()) for ids in windows)
