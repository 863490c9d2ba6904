"""From a spec, a function or a model object to a model, and the models that have no weights."""

import contextlib
import functools
import inspect
import json
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeGuard

from spicegym.concurrency import Worker
from spicegym.dialects.reading import read_message, split_thoughts, with_call_ids
from spicegym.errors import InfrastructureError, InputError, SpicegymError, require_extra, unknown_name
from spicegym.factory import import_named
from spicegym.llm.remote.addresses import SERVERS, Address
from spicegym.llm.settings import TrainableSettings
from spicegym.model import Model, Reply, Request, Sampling
from spicegym.settings import SamplingSettings


def is_function(source: object) -> TypeGuard[Callable[..., Any]]:
    """A torch module can be called too, but not with text."""
    return callable(source) and not hasattr(source, "state_dict")


def name_of(function: Callable[..., Any]) -> str:
    return getattr(function, "__name__", type(function).__name__)


@contextlib.contextmanager
def blaming(subject: str) -> Iterator[None]:
    """Whatever a model or a user's function raises is no fault of the policy's."""
    try:
        yield
    except SpicegymError:
        raise
    except Exception as error:
        raise InfrastructureError(f"{subject} raised {error!r}") from error


class FunctionModel(Model):
    """A function from chat messages to a string or an assistant message.

    It gets `tools=` if it has that parameter. Plain ones are called in turn, `async` ones at once.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._takes_tools = function, False
        with contextlib.suppress(ValueError):  # Some built-in functions have no signature.
            self._takes_tools = "tools" in inspect.signature(function).parameters
        # A thread keeps a slow function off the event loop. A forked child needs one of its own.
        self._worker = functools.cache(lambda process: Worker())
        self.name = name_of(function)

    async def reply(self, request: Request) -> Reply:
        request = request.with_tools_once(self._takes_tools)
        tools = {"tools": list(request.tools)} if self._takes_tools else {}
        call = functools.partial(self._function, request.chat_with_images(), **tools)
        with blaming(f"The model {self.name}"):
            result = await self._worker(os.getpid()).call(call)
            said = await result if inspect.isawaitable(result) else result
        reply = self._read(request.sampling.until_stop(said) if isinstance(said, str) else said)
        return with_call_ids(replace(reply, text=request.sampling.until_stop(reply.text)), request.seed)

    def _read(self, said: Any) -> Reply:
        """Calls that are written in the text stay there, for the environment to read."""
        message = {"content": said} if isinstance(said, str) else said
        message = message.model_dump() if hasattr(message, "model_dump") else message  # As an SDK gives it.
        if not (isinstance(message, Mapping) and message.keys() & {"content", "tool_calls"}):
            raise InputError(
                f"The model {self.name} must return a string or an assistant message, not {said!r:.60}."
            )
        try:
            reply = read_message(message)
        except (TypeError, AttributeError) as error:
            raise InputError(f"The model {self.name} gave a message that cannot be read: {error}.") from None
        if message.get("content") is None and not reply.with_thinking:
            raise InfrastructureError(f"The model {self.name} gave a message with no content.")
        return replace(reply, cut_off=split_thoughts(reply.written or "").is_unfinished)

    def __reduce__(self) -> tuple[Any, ...]:
        return FunctionModel, (self._function,), {"sampling": self.sampling}


class Expert(Model):
    """Plays `expert_action()`. It is scripted: a check of the environment, not a model's result."""

    name = "expert"

    async def reply(self, request: Request) -> Reply:
        if request.expert is None:
            raise InputError("'expert' can only play an environment's own agent, and needs expert_action().")
        return Reply(request.expert())


class Role(Model):
    """A model that others may share, with sampling settings of this role's own."""

    def __init__(self, model: Model, sampling: Sampling) -> None:
        self._model, self.name, self.sampling = model, model.name, sampling
        self.trained_on = model.trained_on

    async def reply(self, request: Request) -> Reply:
        return await self._model.reply(request)

    def close(self) -> None:
        self._model.close()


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
    found: ModelSource = import_named(spec, "function", lambda it: callable(it) or isinstance(it, Model))
    if isinstance(found, type):
        raise InputError(f"{spec} is a class. Name a function from chat messages to a string.")
    return found
