"""The sentence embedding. It runs on the CPU, in fp32."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer

from spicegym.llm.local.loading import quietly
from spicegym.model import as_utf8

_BATCH = 32
_MOST_TOKENS = 512


class Embedding:
    """The mean of an encoder's last layer, as sentence-transformers' models are pooled."""

    def __init__(self, name: str) -> None:
        self._tokenize, self._model = _load(name)

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        order = np.argsort([len(text) for text in texts], kind="stable")  # So that little is padded.
        batches = ([texts[i] for i in order[at : at + _BATCH]] for at in range(0, len(texts), _BATCH))
        return np.asarray(np.concatenate([self._embed(batch) for batch in batches])[np.argsort(order)])

    @torch.inference_mode()
    def _embed(self, texts: Sequence[str]) -> np.ndarray:
        inputs = self._tokenize(list(map(as_utf8, texts)), padding=len(texts) > 1)
        total = (self._model(**inputs).last_hidden_state * inputs["attention_mask"][..., None]).sum(1)
        return torch.nn.functional.normalize(total, dim=1).numpy()


def _load(name: str) -> tuple[Any, Any]:
    with quietly():
        tokenizer: Any = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        model, report = AutoModel.from_pretrained(
            name, dtype=torch.float32, output_loading_info=True, trust_remote_code=False
        )
    if lacking := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
        raise ValueError(f"it was not trained for this, as it has no {lacking[0]}")
    options = {"split_special_tokens": True, "truncation": True, "return_tensors": "pt"}
    return functools.partial(
        tokenizer, max_length=min(tokenizer.model_max_length, _MOST_TOKENS), **options
    ), model
