"""Episodes on a Ray cluster. Each is one call to one worker, so a lost worker costs its episodes a retry.

Workers run only environments. Model calls go back to the driver, which has the weights and the keys.
"""

import asyncio
import contextvars
import functools
import itertools
import logging
import os
import pickle
import threading
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from spicegym.agents.rollout.play import Assignment, Played, Pool, failed, portable
from spicegym.errors import InfrastructureError, InputError, SpicegymError
from spicegym.factory import EnvFactory, EnvSource
from spicegym.llm.specs import Expert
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


_log = logging.getLogger("spicegym")
_MAX_LOSSES = 3
_CALLS_AT_ONCE = 100_000
_joining = threading.Lock()


class Workers:
    """One for each of the cluster's CPUs, shared by a process's runners."""

    def __init__(self) -> None:
        self.busy: dict[Any, int] = {}
        self._successors: dict[Any, Any] = {}
        for node in ray.nodes():
            for _ in range(int(node["Resources"].get("CPU", 0)) if node["Alive"] else 0):
                # A soft wish could put every worker on one node. One that has no place counts as lost.
                self._start(NodeAffinitySchedulingStrategy(node["NodeID"], soft=False))
        if not self.busy:
            raise InputError("The Ray cluster has no node with a CPU.")

    def least_busy(self) -> Any:
        return min(self.busy, key=self.busy.__getitem__)

    def replace(self, worker: Any) -> Any:
        """A new worker for a lost one's episodes. The others on its node may be dead too, and look idle."""
        if self.busy.pop(worker, None) is not None:
            _log.warning("A Ray worker was lost. Its episodes are played again.")
            ray.kill(worker)
            self._successors[worker] = self._start("SPREAD")
        while worker in self._successors:
            worker = self._successors[worker]
        return worker

    def _start(self, place: Any) -> Any:
        # It reserves no CPU, so that a replacement finds room on the nodes that are left.
        actor: Any = ray.remote(RayWorker)
        options = {"num_cpus": 0, "max_concurrency": _CALLS_AT_ONCE, "scheduling_strategy": place}
        worker = actor.options(**options).remote()
        self.busy[worker] = 0
        return worker


class Cluster:
    """One runner's use of the cluster at `settings.ray`."""

    def __init__(self, factory: EnvFactory, settings: PlaySettings) -> None:
        self._factory, self._settings = factory, settings
        self._name = uuid.uuid4().hex
        with _joining:
            _connect(str(settings.ray))
            self._workers = _workers_of(ray.get_runtime_context().get_job_id())

    def player(self, model: Model) -> Callable[[Assignment], Awaitable[Played]]:
        """Plays with the environment's arguments as they are now."""
        models = [model, *(value for value in self._factory.arguments.values() if isinstance(value, Model))]
        relays = {
            id(own): own if isinstance(own, Expert) else Relay(index, own) for index, own in enumerate(models)
        }
        arguments = {key: relays.get(id(value), value) for key, value in self._factory.arguments.items()}
        try:
            job = ray.cloudpickle.dumps(
                Job(
                    self._factory.source,
                    arguments,
                    relays[id(model)],
                    self._settings,
                    self._factory.run_format,
                )
            )
        except Exception as error:  # Each object that cannot be pickled fails in its own way.
            raise InputError(f"The environment or an argument cannot be sent to Ray: {error}") from error
        return functools.partial(self._play, ray.put(job), models)

    def close(self) -> None:
        for worker in self._workers.busy if ray.is_initialized() else ():
            worker.forget.remote(self._name)

    async def _play(self, job: Any, models: list[Model], assignment: Assignment) -> Played:
        successor = self._workers.least_busy()
        for _ in range(_MAX_LOSSES):
            worker = successor
            self._workers.busy[worker] += 1
            try:
                return await self._play_on(worker, job, models, assignment)
            except RayTaskError as error:
                cause = str(error).strip().splitlines()[-1]
                raise InfrastructureError(f"A Ray worker failed. Does it have this code? {cause}") from error
            except RayError:
                successor = self._workers.replace(worker)
            finally:
                if worker in self._workers.busy:
                    self._workers.busy[worker] -= 1
        return failed(
            assignment.blank(), InfrastructureError(f"{_MAX_LOSSES} Ray workers were lost under it.")
        )

    async def _play_on(self, worker: Any, job: Any, models: list[Model], assignment: Assignment) -> Played:
        async def relay(call: Call) -> None:
            try:
                answer: Reply | SpicegymError = await models[call.model].reply(call.request)
            except Exception as error:
                answer = portable(error)
            worker.answer.remote(call.number, answer)

        messages = worker.play.remote(self._name, job, assignment)
        relaying: list[asyncio.Task[None]] = []
        try:
            while isinstance(message := await (await anext(messages)), Call):
                relaying.append(asyncio.create_task(relay(message)))
        except asyncio.CancelledError:
            ray.cancel(messages)
            raise
        finally:
            for task in relaying:
                task.cancel()
        if isinstance(message, SpicegymError):
            raise message
        played: Played = message
        return played


def _connect(address: str) -> None:
    if ray.is_initialized():
        return
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    options: dict[str, Any] = {"include_dashboard": False} if address == "local" else {}
    try:
        ray.init(address, logging_level=logging.WARNING, **options)
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise InfrastructureError(f"Cannot join the Ray cluster at {address}: {error}") from error


@functools.lru_cache(maxsize=1)
def _workers_of(ray_job: str) -> Workers:
    return Workers()
