"""The transformers networks behind the small models: five readers of text, and a reward model."""

import bisect
import functools
import itertools
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import torch
from transformers import (
    AutoModelForQuestionAnswering,
    AutoModelForSequenceClassification,
    AutoModelForTokenClassification,
)

from spicegym.concurrency import Batcher
from spicegym.errors import InputError
from spicegym.llm.chat import ChatFormat
from spicegym.llm.local.loading import (
    choose_device,
    choose_precision,
    open_beside_others,
    open_module,
    open_tokenizer,
)
from spicegym.llm.settings import ModelSettings
from spicegym.model import as_utf8

_REMEMBERED = 20_000
_TOKENS_A_PASS = 4096
# For separators, and for words that a cut makes longer.
_MARGIN = 16
_LONGEST_SPAN, _SPANS_KEPT = 30, 20
_Inputs = dict[str, list[int]]
_Verdict = tuple[float, float, float]
"""The probabilities of entailment, neutral and contradiction."""


class _Reader:
    """It reads one input at a time, on the CPU, so that a result does not depend on what else is asked."""

    _answer: Callable[..., Any]

    def __init__(self, name: str, module: Any) -> None:
        self._module, self._tokenizer = module, open_tokenizer(name)
        self._remembered = functools.lru_cache(_REMEMBERED)(self._answer)

    @torch.inference_mode()
    def __call__(self, *texts: str) -> Any:
        return self._remembered(*map(as_utf8, texts))

    def _encode(self, *texts: str, **options: Any) -> Any:
        # A separator that the policy writes out stays text, so a claim cannot bring its own evidence.
        return self._tokenizer(*texts, split_special_tokens=True, verbose=False, **options)

    def _offsets(self, text: str) -> list[tuple[int, int]]:
        return list(
            self._encode(text, add_special_tokens=False, return_offsets_mapping=True)["offset_mapping"]
        )

    def _positions(self, most: int) -> int:
        return min(most, getattr(self._module.config, "max_position_embeddings", most))


def _stretches(text: str, offsets: list[tuple[int, int]], size: int, step: int) -> list[str]:
    """Of at most `size` tokens each. They overlap, and the last one ends where the text does."""
    starts = [*range(0, len(offsets) - size, step), max(0, len(offsets) - size)] if offsets else []
    return [text[offsets[start][0] : offsets[start : start + size][-1][1]] for start in starts]


class EntailmentClassifier(_Reader):
    def __init__(self, name: str) -> None:
        super().__init__(name, open_beside_others(name, AutoModelForSequenceClassification))
        config = self._module.config
        self._labels = [config.id2label[index].lower() for index in range(config.num_labels)]
        if "entailment" not in self._labels:
            raise ValueError(f"its labels are {', '.join(self._labels)}, and none is 'entailment'")
        self._context = min(self._tokenizer.model_max_length, self._positions(most=512))
        _project_positions_once(self._module)

    def _answer(self, premise: str, hypothesis: str) -> _Verdict:
        """Each part of a long hypothesis must follow, from whichever window of the premise says most."""
        verdicts = []
        for part, length in self._windows(hypothesis, self._context // 2):
            windows = self._windows(premise, self._context - length - _MARGIN)
            verdicts.append(min((self._read(text, part) for text, _ in windows), key=lambda v: v[1]))
        entailments, _, contradictions = zip(*verdicts, strict=True)
        return _verdict(min(entailments), max(contradictions))

    def _windows(self, text: str, size: int) -> list[tuple[str, int]]:
        """Stretches of at most `size` tokens, each with its length."""
        if len(offsets := self._offsets(text)) <= size:
            return [(text, len(offsets))]
        return [(stretch, size) for stretch in _stretches(text, offsets, size, size * 2 // 3)]

    def _read(self, premise: str, hypothesis: str) -> _Verdict:
        logits = (
            self._module(**self._encode(premise, hypothesis or " ", return_tensors="pt")).logits[0].float()
        )
        found = dict(zip(self._labels, logits.softmax(0).tolist(), strict=True))
        return _verdict(found["entailment"], found.get("contradiction", 0.0))


def _verdict(entailment: float, contradiction: float) -> _Verdict:
    return entailment, max(0.0, 1 - entailment - contradiction), contradiction


def _project_positions_once(module: torch.nn.Module) -> None:
    """DeBERTa projects its fixed table of positions anew for each text, which is half a short pair's work."""
    for layer in module.modules():
        if getattr(layer, "share_att_key", False):
            rows = 2 * getattr(layer, "pos_ebd_size", 0)
            for projection in (layer.get_submodule("query_proj"), layer.get_submodule("key_proj")):
                projection.forward = _remembering(projection.forward, rows)


def _remembering(project: Callable[[torch.Tensor], torch.Tensor], rows: int) -> Callable[..., torch.Tensor]:
    last: list[torch.Tensor] = []

    def forward(states: torch.Tensor) -> torch.Tensor:
        if states.shape[1] != rows:
            return project(states)
        if not (last and torch.equal(last[0], states)):
            last[:] = states, project(states)
        return last[1]

    return forward


class CausalReader(_Reader):
    def __init__(self, name: str) -> None:
        super().__init__(name, open_beside_others(name))
        self._stride = self._positions(most=1024) // 2

    def _answer(self, context: str, *parts: str) -> tuple[float, ...]:
        """Each part's surprisal, in nats."""
        opening = self._encode(context or "\n", add_special_tokens=False)["input_ids"]
        text = self._encode("".join(parts), add_special_tokens=False, return_offsets_mapping=True)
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


class SpanReader(_Reader):
    def __init__(self, name: str) -> None:
        super().__init__(name, open_beside_others(name, AutoModelForQuestionAnswering))
        # Readers are trained on this many tokens, and find nothing further in.
        self._context = min(self._tokenizer.model_max_length, 384)

    def _answer(self, question: str, passage: str) -> dict[str, float]:
        """Spans with their probabilities, from the window that is surest of an answer. "" is no answer."""
        asked = len(self._offsets(question))
        if not 0 < asked <= self._context // 2:
            return {"": 1.0}
        size = self._context - asked - _MARGIN
        windows = _stretches(passage, self._offsets(passage), size, size * 3 // 4)
        readings = (self._read(question, window) for window in windows)
        return min(readings, key=lambda found: found.get("", 0.0), default={"": 1.0})

    def _read(self, question: str, passage: str) -> dict[str, float]:
        inputs = self._encode(question, passage, return_offsets_mapping=True, return_tensors="pt")
        offsets = inputs.pop("offset_mapping")[0].tolist()
        output = self._module(**inputs)
        inside = torch.tensor([part == 1 for part in inputs.sequence_ids()])
        allowed = torch.outer(inside, inside).triu().tril(_LONGEST_SPAN)
        allowed[0, 0] = True  # The first token stands for "no answer".
        logits = output.start_logits[0, :, None].float() + output.end_logits[0].float()
        likeliest, cells = logits.masked_fill(~allowed, -torch.inf).flatten().softmax(0).topk(_SPANS_KEPT)
        found = defaultdict[str, float](float)
        for probability, cell in zip(likeliest.tolist(), cells.tolist(), strict=True):
            first, last = divmod(cell, len(offsets))
            found[passage[offsets[first][0] : offsets[last][1]].strip() if cell else ""] += probability
        return dict(found)


class NameFinder(_Reader):
    def __init__(self, name: str) -> None:
        super().__init__(name, open_module(name, "fp32", AutoModelForTokenClassification))

    def _answer(self, text: str) -> frozenset[str]:
        """Each word of a person's name, from anywhere in a text of any length."""
        windows = self._tokenizer(
            text, max_length=256, stride=32, truncation=True, return_overflowing_tokens=True
        )
        found = set()
        for window, ids in enumerate(windows["input_ids"]):
            labels = self._module(torch.tensor([ids])).logits[0].argmax(-1).tolist()
            for word, label in zip(windows.word_ids(window), labels, strict=True):
                if word is not None and self._module.config.id2label[label].endswith("PER"):
                    found.add(text[slice(*windows.word_to_chars(window, word))])
        return frozenset(found)


class ToxicityClassifier(_Reader):
    """Its every label is a kind of abuse."""

    def __init__(self, name: str) -> None:
        super().__init__(name, open_module(name, "fp32", AutoModelForSequenceClassification))

    def _answer(self, text: str) -> float:
        """The highest probability of any label, in any stretch of the text."""
        windows = self._encode(
            text, max_length=128, stride=16, truncation=True, return_overflowing_tokens=True
        )
        logits = (self._module(torch.tensor([ids])).logits for ids in windows["input_ids"])
        return max(float(each.max().sigmoid()) for each in logits)


class RewardClassifier:
    """A reward model. Its score is a sequence classifier's one logit, or the log-odds of its last label."""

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

    async def score(self, prompt: str, reply: str) -> float:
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
