"""Models without weights: a Python function, and the environment's own expert."""

import functools
import inspect
import os
from collections.abc import Awaitable, Callable

from spicegym.concurrency import Worker
from spicegym.errors import InfrastructureError, InputError, SpicegymError
from spicegym.model import Message, Model, Reply, Request


class FunctionModel(Model):
    """A function from chat messages to a string. Plain ones are called in turn, `async` ones at once."""

    def __init__(self, function: Callable[[list[Message]], str | Awaitable[str]]) -> None:
        self._function = function
        # A thread keeps a slow function off the event loop. A forked child needs one of its own.
        self._worker = functools.cache(lambda process: Worker())
        self.name = getattr(function, "__name__", type(function).__name__)

    async def reply(self, request: Request) -> Reply:
        call = functools.partial(self._function, request.chat_with_images())
        try:
            result = await self._worker(os.getpid()).call(call)
            text = await result if inspect.isawaitable(result) else result
        except SpicegymError:
            raise
        except Exception as error:
            raise InfrastructureError(f"The model {self.name} raised {error!r}") from error
        if not isinstance(text, str):
            raise InputError(f"The model {self.name} must return a string, not {type(text).__name__}.")
        return Reply(request.sampling.until_stop(text))

    def __reduce__(self) -> tuple[type, tuple[object]]:
        return FunctionModel, (self._function,)


class Expert(Model):
    """Plays `expert_action()`. It is scripted: a check of the environment, not a model's result."""

    name = "expert"

    async def reply(self, request: Request) -> Reply:
        if request.expert is None:
            raise InputError("'expert' can only play an environment's own agent, and needs expert_action().")
        return Reply(request.expert())
