"""From a spec, a function or a model object to a model."""

import json
import os
import threading
import weakref
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from spicegym.errors import InputError, require_extra, unknown_name
from spicegym.factory import import_source
from spicegym.llm.remote.addresses import SERVERS, Address
from spicegym.llm.settings import TrainableSettings
from spicegym.llm.simple import Expert, FunctionModel, Role, is_function
from spicegym.model import Model, Sampling
from spicegym.settings import SamplingSettings

ModelSource = str | os.PathLike[str] | Model | Callable[..., Any] | Mapping[str, Any]
"""A table has `model`, which is any of the others, and that model's settings."""

_shared = weakref.WeakValueDictionary[str, Model]()
_opening = threading.Lock()


def load(spec: ModelSource, **settings: Any) -> Model:
    """Open a Hugging Face name or folder, a server's spec, `expert`, or a function from messages to a reply.

    A function may be named as `file.py:function`. `settings` are a model's, such as `precision`, `lora_rank`
    and `sampler`, or say how it replies in a second role, such as `temperature` and `max_new_tokens`.
    """
    source, opening, replying = _unpacked(spec, settings)
    model = _open(source, opening)
    if replying and model is not source:
        model.sampling = _sampling(model, replying)
        return model
    return Role(model, _sampling(model, replying)) if replying else model


def _unpacked(spec: ModelSource, settings: dict[str, Any]) -> tuple[Any, dict[str, Any], dict[str, Any]]:
    """The model, the settings for opening it, and those for its replies."""
    if isinstance(spec, Mapping):
        settings = {**settings, **spec}
        if isinstance(spec := settings.pop("model", {}), Mapping):
            raise InputError('A model with settings is a table such as {"model": SPEC, "temperature": 0.3}.')
    for key in settings.keys() - (known := {*TrainableSettings.model_fields, *SamplingSettings.model_fields}):
        raise unknown_name("setting", key, known)
    replying = {key: settings[key] for key in settings.keys() & SamplingSettings.model_fields.keys()}
    return spec, {key: value for key, value in settings.items() if key not in replying}, replying


def _sampling(model: Model, chosen: dict[str, Any]) -> Sampling:
    parsed = SamplingSettings.parse(chosen).sampling()
    changes = {key: getattr(parsed, key) for key in chosen}
    keeps_temperature = model.sampling.keeps_temperature or "temperature" in chosen
    return replace(model.sampling, **changes, keeps_temperature=keeps_temperature)


def _open(spec: Any, settings: dict[str, Any]) -> Model:
    parsed = TrainableSettings.parse(settings)
    spec = function_or_spec(spec) if isinstance(spec, str) else spec
    if isinstance(spec, Model):
        return spec
    if is_function(spec):
        return FunctionModel(spec)
    if not isinstance(spec, str | os.PathLike):
        raise InputError(f"A model is a name, a folder, 'expert' or a function, not a {type(spec).__name__}.")
    name = os.fspath(spec)
    if name == "expert":
        return Expert()
    if is_server(name):
        from spicegym.llm.remote.chat_model import ChatModel

        return ChatModel(Address.parse(name), parsed)
    require_extra("train", "Running a model in process", "torch", "transformers", "peft")
    from spicegym.llm.local.loading import EXPERTS
    from spicegym.llm.local.model import LocalModel

    if (Path(name).expanduser() / EXPERTS).exists():
        from spicegym.llm.local.experts import ModelWithExperts

        return ModelWithExperts(name, **settings)
    return LocalModel(name, parsed)


def refuse_table(agent: object) -> None:
    if isinstance(agent, Mapping):
        raise InputError("A table of settings is for a second role. The agent takes the run's own.")


def is_server(spec: object) -> bool:
    spec = spec.get("model") if isinstance(spec, Mapping) else spec
    return isinstance(spec, str) and spec.startswith(tuple(f"{kind}:" for kind in SERVERS))


def is_named_weights(spec: object) -> bool:
    """Whether it is a name that opens a model in process."""
    spec = spec.get("model") if isinstance(spec, Mapping) else spec
    return isinstance(spec, str | os.PathLike) and not is_server(spec)


def load_shared(spec: ModelSource) -> Model:
    """Like `load`, but all copies of an environment get one model, so that their calls share batches."""
    source, opening, replying = _unpacked(spec, {})
    if isinstance(source, str | os.PathLike):
        key = json.dumps([os.fspath(source), opening], sort_keys=True, default=str)
        with _opening:
            source = _shared[key] = _shared.get(key) or _open(source, opening)
    return load(source, **replying)


def function_or_spec(spec: str) -> ModelSource:
    """What `file.py:function` or `module:function` names. No name on the Hub has a colon."""
    if is_server(spec):
        return spec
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
    module = import_source(where)
    found: ModelSource | None = getattr(module, name, None)
    if isinstance(found, type):
        raise InputError(f"{spec} is a class. Name a function from chat messages to a string.")
    if not (callable(found) or isinstance(found, Model)):
        functions = (key for key, value in vars(module).items() if callable(value) and key[0] != "_")
        raise unknown_name(f"function in {where}", name, functions)
    return found
