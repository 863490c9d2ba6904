"""Entailment models: whether one text follows from another."""

import os
from collections.abc import Callable
from numbers import Real
from typing import NamedTuple

import numpy as np

from spicegym.errors import InfrastructureError, InputError
from spicegym.llm.hub import ask, open_model, require_torch
from spicegym.llm.specs import function_or_spec, is_server

DEFAULT = "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli"
_DOUBTS = {"This is a myth.": 0.15, "This is hearsay.": 0.5}


class Inference(NamedTuple):
    """Probabilities, which sum to 1."""

    entailment: float
    neutral: float
    contradiction: float


class Entailment:
    def __init__(self, name: str, function: Callable[[str, str], object]) -> None:
        self.name, self._function = name, function

    async def infer(self, premise: str, hypothesis: str) -> Inference:
        """All of both texts is read, so the work grows with their lengths: bound what a policy wrote."""
        verdict = await ask(f"The entailment model {self.name}", self._function, premise, hypothesis)
        if (inference := _as_inference(verdict)) is None:
            raise InfrastructureError(
                f"The entailment model {self.name} must give a probability, True or False, an Inference or "
                f"one of {', '.join(Inference._fields)}, not {verdict!r:.60}."
            )
        return inference

    async def is_hearsay(self, text: str) -> bool:
        """A text that only quotes a claim, as "It is a legend that…" does, still seems to entail it."""
        return any([(await self.infer(text, doubt)).entailment > bar for doubt, bar in _DOUBTS.items()])


EntailmentSource = str | os.PathLike[str] | Entailment | Callable[[str, str], object]


def load_entailment(spec: EntailmentSource = DEFAULT, argument: str = "entailment") -> Entailment:
    """Open a Hugging Face name or folder, a function of premise and hypothesis, or `file.py:function`.

    The default model is downloaded and opened on first use, and any other at once, so that a wrong name is
    refused early. `argument` is what messages call the spec.
    """
    if isinstance(spec, Entailment):
        return spec
    source = function_or_spec(os.fspath(spec)) if isinstance(spec, str | os.PathLike) else spec
    if callable(source) and not hasattr(source, "state_dict"):
        return Entailment(getattr(source, "__name__", type(source).__name__), source)
    if not isinstance(source, str) or is_server(source):
        raise InputError(
            f"{argument} must be a Hugging Face name, a folder or a function of premise and hypothesis."
        )
    require_torch("An entailment model", f"{argument}= a function of premise and hypothesis")
    kind = "spicegym.llm.local.entailment:EntailmentClassifier"
    return Entailment(source, open_model(kind, argument, source, DEFAULT))


def _as_inference(verdict: object) -> Inference | None:
    if isinstance(verdict, str) and verdict in Inference._fields:
        return Inference(*(float(verdict == label) for label in Inference._fields))
    if isinstance(verdict, Real | np.bool_):
        verdict = Inference(float(verdict), 1 - float(verdict), 0.0)
    return verdict if isinstance(verdict, Inference) and all(0 <= p <= 1 for p in verdict) else None
