"""The agent that is measured."""

import functools
import os
from collections.abc import Sequence
from pathlib import Path

from spicegym import agents
from spicegym.benchmarks.evaluation.plan import EvalSettings
from spicegym.benchmarks.evaluation.replies import Key, SavedReply
from spicegym.episodes import Episode
from spicegym.errors import InputError, unknown_name
from spicegym.factory import _import
from spicegym.llm.settings import ModelSettings
from spicegym.llm.simple import Expert
from spicegym.llm.specs import ModelSource, is_server, load
from spicegym.model import Model
from spicegym.runs import anchored


class Agent:
    """Its weights are loaded only when there is something left to play."""

    inherited: Sequence[SavedReply] = ()
    """Another run's replies, which need not be asked for again."""

    def __init__(self, source: ModelSource, settings: EvalSettings) -> None:
        self._settings = settings
        spec = os.fspath(source) if isinstance(source, os.PathLike) else source
        if isinstance(spec, str) and not is_server(spec):
            self.name: str = spec if spec == Expert.name else anchored(spec)
            self._source = _function_or_spec(spec)
        else:
            self._source = load(spec, **settings.part(ModelSettings))
            self.name = self._source.name

    @functools.cached_property
    def model(self) -> Model:
        settings = self._settings.part(ModelSettings)
        critic = self._settings.critic and agents.Critic(self._settings.critic, **settings)
        model = load(self._source, **settings)
        return agents.BestOfN(model, critic, self._settings.best_of) if critic else model

    def as_config(self) -> dict[str, str]:
        return {"model": self.name}

    def amend(self, key: Key, episode: Episode) -> None:
        """Add what only the agent knows to an episode that has just ended."""


def _function_or_spec(spec: str) -> ModelSource:
    """What `file.py:function` or `module:function` names. No name on the Hub has a colon."""
    if spec.lower().endswith(".py"):
        raise InputError(f"Name the function too, as in {spec}:reply.")
    where, colon, name = spec.rpartition(":")
    if not colon or Path(spec).expanduser().exists():
        return spec
    is_module = all(part.isidentifier() for part in where.split("."))
    if not (name.isidentifier() and (is_module or where.lower().endswith(".py"))):
        # The spec is not quoted, in case it is an address with a key in it.
        raise InputError(
            "A model is a Hugging Face name, a folder, sglang:URL, vllm:URL, openai:MODEL@URL, "
            "file.py:function or expert."
        )
    module = _import(where)
    found: ModelSource | None = getattr(module, name, None)
    if isinstance(found, type):
        raise InputError(f"{spec} is a class. Name a function from chat messages to a string.")
    if not (callable(found) or isinstance(found, Model)):
        functions = (key for key, value in vars(module).items() if callable(value) and key[0] != "_")
        raise unknown_name(f"function in {where}", name, functions)
    return found
