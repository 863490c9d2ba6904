"""Entailment models: whether one text follows from another."""

import functools
import os
from collections.abc import Callable
from numbers import Real
from typing import NamedTuple

import numpy as np

from spicegym.errors import InfrastructureError, InputError, SpicegymError
from spicegym.llm.hub import on_worker, open_shared, require_torch, worker
from spicegym.llm.specs import function_or_spec, is_server

DEFAULT = "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli"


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
        try:
            verdict = await worker().call(functools.partial(self._function, premise, hypothesis))
        except SpicegymError:
            raise
        except Exception as error:
            raise InfrastructureError(f"The entailment model {self.name} raised {error!r}") from error
        if (inference := _as_inference(verdict)) is None:
            raise InfrastructureError(
                f"The entailment model {self.name} must give a probability, True or False, an Inference or "
                f"one of {', '.join(Inference._fields)}, not {verdict!r:.60}."
            )
        return inference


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
    if source == DEFAULT:
        return Entailment(source, lambda premise, hypothesis: _open_default(argument)(premise, hypothesis))
    return Entailment(source, on_worker(lambda: _open(source, argument)))


def _open(name: str, argument: str) -> Callable[[str, str], Inference]:
    from spicegym.llm.local.entailment import EntailmentClassifier

    return open_shared(EntailmentClassifier, argument, name)


def _open_default(argument: str) -> Callable[[str, str], Inference]:
    try:
        return _open(DEFAULT, argument)
    except InputError as error:
        raise InfrastructureError(f"{error} Without a network, pass a folder that holds it.") from error


def _as_inference(verdict: object) -> Inference | None:
    if isinstance(verdict, str) and verdict in Inference._fields:
        return Inference(*(float(verdict == label) for label in Inference._fields))
    if isinstance(verdict, Real | np.bool_):
        verdict = Inference(float(verdict), 1 - float(verdict), 0.0)
    return verdict if isinstance(verdict, Inference) and all(0 <= p <= 1 for p in verdict) else None
