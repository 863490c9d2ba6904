"""A transformers sequence classifier as an entailment model."""

import functools
from collections.abc import Callable

import torch
from transformers import AutoModelForSequenceClassification

from spicegym.llm.entailment import Inference
from spicegym.llm.local.loading import open_beside_others, open_tokenizer
from spicegym.model import as_utf8

_MOST_TOKENS = 512
_REMEMBERED_PAIRS = 20_000


class EntailmentClassifier:
    """It reads one pair at a time, on the CPU, so that a verdict does not depend on what else is asked."""

    def __init__(self, name: str) -> None:
        self._module = open_beside_others(name, AutoModelForSequenceClassification)
        self._tokenizer, config = open_tokenizer(name), self._module.config
        self._labels = [config.id2label[index].lower() for index in range(config.num_labels)]
        if "entailment" not in self._labels:
            raise ValueError(f"its labels are {', '.join(self._labels)}, and none is 'entailment'")
        positions = getattr(config, "max_position_embeddings", _MOST_TOKENS)
        self._context = min(self._tokenizer.model_max_length, positions, _MOST_TOKENS)
        self._remembered = functools.lru_cache(_REMEMBERED_PAIRS)(self._infer)
        _project_positions_once(self._module)

    def __call__(self, premise: str, hypothesis: str) -> Inference:
        return self._remembered(as_utf8(premise), as_utf8(hypothesis))

    def _infer(self, premise: str, hypothesis: str) -> Inference:
        """Each part of a long hypothesis must follow, from whichever window of the premise says most."""
        verdicts = []
        for part, length in self._windows(hypothesis, self._context // 2):
            # The margin is for separators, and for words that a cut makes longer.
            windows = self._windows(premise, self._context - length - 16)
            verdicts.append(min((self._read(text, part) for text, _ in windows), key=lambda v: v.neutral))
        return _inference(min(v.entailment for v in verdicts), max(v.contradiction for v in verdicts))

    def _windows(self, text: str, size: int) -> list[tuple[str, int]]:
        """Overlapping stretches of at most `size` tokens, each with its length."""
        options = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
        spans = self._tokenizer(text, return_offsets_mapping=True, **options)["offset_mapping"]
        if len(spans) <= size:
            return [(text, len(spans))]
        starts = [*range(0, len(spans) - size, size * 2 // 3), len(spans) - size]
        return [(text[spans[start][0] : spans[start + size - 1][1]], size) for start in starts]

    @torch.inference_mode()
    def _read(self, premise: str, hypothesis: str) -> Inference:
        # A separator that the policy writes out stays text, so a claim cannot bring its own evidence.
        inputs = self._tokenizer(premise, hypothesis or " ", split_special_tokens=True, return_tensors="pt")
        logits = self._module(**inputs).logits[0].float()
        found = dict(zip(self._labels, logits.softmax(0).tolist(), strict=True))
        return _inference(found["entailment"], found.get("contradiction", 0.0))


def _inference(entailment: float, contradiction: float) -> Inference:
    return Inference(entailment, max(0.0, 1 - entailment - contradiction), contradiction)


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
