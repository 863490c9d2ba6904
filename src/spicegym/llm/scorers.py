"""Reward models: anything that gives a reply one number."""

import functools
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from numbers import Real
from typing import Any

from spicegym.concurrency import Worker
from spicegym.errors import InfrastructureError, InputError, SpicegymError, require_extra
from spicegym.llm.settings import ModelSettings
from spicegym.llm.specs import function_or_spec, is_server


class Scorer(ABC):
    """Calls that are awaited together may be batched."""

    name: str

    async def score(self, prompt: str, reply: str) -> float:
        """Higher is better. The scale is the scorer's own."""
        value = await self._score(prompt, reply)
        if not math.isfinite(value):
            raise InfrastructureError(f"The reward model {self.name} gave the score {value}.")
        return value

    @abstractmethod
    async def _score(self, prompt: str, reply: str) -> float: ...


ScorerSource = str | os.PathLike[str] | Scorer | Callable[[str, str], float]


def load_scorer(spec: ScorerSource, **settings: Any) -> Scorer:
    """Open a sequence classifier's name or folder, a function of prompt and reply, or `file.py:function`."""
    if isinstance(spec, Scorer):
        return spec
    if is_server(spec):
        raise InputError("A reward model runs in process. To ask a server, pass a function that calls it.")
    source = function_or_spec(os.fspath(spec)) if isinstance(spec, str | os.PathLike) else spec
    if isinstance(source, str):
        require_extra("train", "Running a reward model", "torch", "transformers")
        from spicegym.llm.local.classifier import Classifier

        return Classifier(source, ModelSettings.parse(settings))
    if not callable(source) or hasattr(source, "state_dict"):
        raise InputError(f"A reward model is a name, a folder or a function, not a {type(source).__name__}.")
    return _Function(source)


class _Function(Scorer):
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._worker = function, Worker()
        self.name = getattr(function, "__name__", type(function).__name__)

    async def _score(self, prompt: str, reply: str) -> float:
        try:
            value = await self._worker.call(functools.partial(self._function, prompt, reply))
        except SpicegymError:
            raise
        except Exception as error:
            raise InfrastructureError(f"The reward model {self.name} raised {error!r}") from error
        if not isinstance(value, Real):
            raise InputError(f"The reward model {self.name} must return a number, not {value!r:.60}.")
        return float(value)
