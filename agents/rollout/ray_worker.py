"""What runs on a Ray worker: environments. Model calls go back to the driver, with its weights and keys."""

import asyncio
import contextvars
import itertools
import pickle
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from spicegym.agents.rollout.pool import Assignment, Played, Pool, portable
from spicegym.errors import SpicegymError
from spicegym.factory import EnvFactory, EnvSource
from spicegym.model import Model, Reply, Request
from spicegym.settings import PlaySettings
from spicegym.tasks.splits import as_in_format


@dataclass(frozen=True)
class Job:
    """All that a worker needs in order to play any of a runner's episodes."""

    env: EnvSource
    env_args: Mapping[str, Any]
    model: Model
    settings: PlaySettings
    run_format: int


@dataclass(frozen=True)
class Call:
    """A request for the driver's model number `model`."""

    number: int
    model: int
    request: Request


_outbox = contextvars.ContextVar[asyncio.Queue[Call | None]]("outbox")
_numbers = itertools.count()
_waiting: dict[int, asyncio.Future[Reply | SpicegymError]] = {}


class Relay(Model):
    """Stands in for one of the driver's models."""

    def __init__(self, index: int, model: Model) -> None:
        self._index, self.name, self.sampling = index, model.name, model.sampling
        self.reads_hidden = model.reads_hidden

    async def reply(self, request: Request) -> Reply:
        call = Call(next(_numbers), self._index, replace(request, expert=None))
        _waiting[call.number] = asyncio.get_running_loop().create_future()
        try:
            _outbox.get().put_nowait(call)
            answer = await _waiting[call.number]
        finally:
            del _waiting[call.number]
        if isinstance(answer, SpicegymError):
            raise answer
        return answer


class RayWorker:
    """An actor that plays many episodes at once. It holds nothing that the driver cannot send again."""

    def __init__(self) -> None:
        self._runners: dict[str, tuple[bytes, Pool, Model]] = {}

    async def play(
        self, runner: str, job: bytes, assignment: Assignment
    ) -> AsyncIterator[Call | Played | SpicegymError]:
        """The episode's model calls as they come, and last its result."""
        outbox = asyncio.Queue[Call | None]()
        context = contextvars.copy_context()
        context.run(_outbox.set, outbox)
        episode = asyncio.create_task(self._play(runner, job, assignment), context=context)
        episode.add_done_callback(lambda _: outbox.put_nowait(None))
        try:
            while call := await outbox.get():
                yield call
            yield episode.result()
        finally:
            episode.cancel()

    async def answer(self, number: int, answer: Reply | SpicegymError) -> None:
        if number in _waiting and not _waiting[number].done():
            _waiting[number].set_result(answer)

    async def forget(self, runner: str) -> None:
        if known := self._runners.pop(runner, None):
            known[1].close()

    async def _play(self, runner: str, job: bytes, assignment: Assignment) -> Played | SpicegymError:
        try:
            if runner not in self._runners or self._runners[runner][0] != job:
                await self.forget(runner)
                opened: Job = pickle.loads(job)  # From the driver, never from a model or a sandbox.
                with as_in_format(opened.run_format):
                    pool = Pool(EnvFactory(opened.env, opened.env_args), opened.settings)
                self._runners[runner] = job, pool, opened.model
            _, pool, model = self._runners[runner]
            episode, cause = await pool.play(assignment, model)
        except SpicegymError as error:
            return error
        return episode, cause and portable(cause)
