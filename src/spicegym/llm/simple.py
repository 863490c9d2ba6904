"""Models without weights: a Python function, the environment's own expert, and a second role's settings."""

import contextlib
import functools
import inspect
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, TypeGuard

from spicegym.concurrency import Worker
from spicegym.dialects.reading import read_message, split_thoughts, with_call_ids
from spicegym.errors import InfrastructureError, InputError, SpicegymError
from spicegym.model import Model, Reply, Request, Sampling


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
