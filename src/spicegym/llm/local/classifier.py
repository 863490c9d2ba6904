"""A transformers sequence classifier as a reward model."""

import os
from collections.abc import Iterator
from typing import Any

import torch
from transformers import AutoModelForSequenceClassification

from spicegym.concurrency import Batcher
from spicegym.errors import InputError
from spicegym.llm.chat import ChatFormat
from spicegym.llm.local.loading import choose_device, choose_precision, open_module, open_tokenizer
from spicegym.llm.scorers import Scorer
from spicegym.llm.settings import ModelSettings
from spicegym.model import as_utf8

_TOKENS_A_PASS = 4096
_Inputs = dict[str, list[int]]


class Classifier(Scorer):
    """The score is its one logit, or the log-odds of its last label."""

    def __init__(self, name: str, settings: ModelSettings) -> None:
        self.name = os.path.expanduser(name)  # noqa: PTH111 - a hub name is not a path
        self._device = choose_device(settings.device)
        precision = choose_precision(settings.precision, self._device)
        try:
            module = open_module(self.name, precision, AutoModelForSequenceClassification)
        except InputError as error:
            raise InputError(f"{error} A reward model must be a trained sequence classifier.") from error
        self._module, self._tokenizer = module.to(self._device), open_tokenizer(self.name)
        context = getattr(module.config, "max_position_embeddings", None) or self._tokenizer.model_max_length
        self._context: int = min(context, self._tokenizer.model_max_length)
        self._chat = ChatFormat(self._tokenizer, (), None) if self._tokenizer.chat_template else None
        self._batcher = Batcher(self._score_all)

    async def _score(self, prompt: str, reply: str) -> float:
        return await self._batcher.submit((prompt, reply))

    def _encode(self, prompt: str, reply: str) -> _Inputs:
        """Past the context the start is dropped, since a question and an answer both come last."""
        if self._chat:
            return {"input_ids": list(self._chat.exchange(prompt, reply)[-self._context :])}
        self._tokenizer.truncation_side = "left"
        options = {"truncation": True, "max_length": self._context, "split_special_tokens": True}
        return dict(self._tokenizer(as_utf8(prompt), as_utf8(reply) or " ", **options))

    @torch.no_grad()
    def _score_all(self, pairs: list[tuple[str, str]]) -> Iterator[list[tuple[int, float]]]:
        """A pass takes inputs of one length: some models have no padding token, and others misread it."""
        inputs = {pair: self._encode(*pair) for pair in dict.fromkeys(pairs)}
        by_length: dict[int, list[tuple[str, str]]] = {}
        for pair, encoded in inputs.items():
            by_length.setdefault(len(encoded["input_ids"]), []).append(pair)
        scores: dict[tuple[str, str], float] = {}
        can_batch = getattr(self._module.config, "pad_token_id", None) is not None
        for length, alike in by_length.items():
            size = max(1, _TOKENS_A_PASS // length) if can_batch else 1
            for first in range(0, len(alike), size):
                batch = alike[first : first + size]
                scores.update(zip(batch, self._forward([inputs[pair] for pair in batch]), strict=True))
        yield [(index, scores[pair]) for index, pair in enumerate(pairs)]

    def _forward(self, batch: list[_Inputs]) -> list[float]:
        tensors: dict[str, Any] = {
            key: torch.tensor([row[key] for row in batch], device=self._device) for key in batch[0]
        }
        logits = self._module(**tensors).logits.float()
        others = logits[:, :-1].logsumexp(-1) if logits.shape[1] > 1 else 0.0
        return list((logits[:, -1] - others).tolist())
