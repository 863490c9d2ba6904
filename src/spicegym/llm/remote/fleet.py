"""The servers that sample for one learner. No reply comes from weights that have not been checked."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

from spicegym.concurrency import finish_background, gather
from spicegym.errors import InfrastructureError, InputError
from spicegym.llm.remote.balancer import Balancer
from spicegym.llm.remote.endpoint import RefusedError
from spicegym.llm.remote.engine import AbortedError, Completion, Engine, Job, WrongWeightsError
from spicegym.model import Request
from spicegym.retries import retrying

Action = Callable[[Engine], Awaitable[None]]

_ATTEMPTS = 3
# In nats a token: well above the rounding of bf16, and well below the gap between two models.
MAX_ROUNDING = 0.15
_SMALLEST_VISIBLE_CHANGE, _MAX_SLACK = 1e-4, 1e-3


@dataclass(frozen=True)
class Weights:
    """One state of the learner."""

    version: int
    label: str
    probe_scores: Sequence[float]
    folder: str | None = None
    is_adapter: bool = False


def gap(first: Sequence[float], second: Sequence[float]) -> float:
    if len(first) != len(second):
        return float("inf")
    return fmean(abs(a - b) for a, b in zip(first, second, strict=True))


class Fleet:
    """Use it on the I/O thread. The log-probabilities of `probe` tell one set of weights from another."""

    def __init__(self, engines: Sequence[Engine], probe: Sequence[int], weights: Weights) -> None:
        self.engines, self.weights = engines, weights
        self._balancer = Balancer(engines)
        self._probe, self._first_scores = probe, weights.probe_scores
        self._rounding: dict[Engine, float] = {}
        self._last_check: dict[Engine, tuple[Sequence[float], Sequence[float]]] = {}
        self._updating = asyncio.Lock()
        self._requests: set[asyncio.Future[Completion]] = set()
        self._closed = False

    async def holds_same_model(self, engine: Engine) -> bool:
        """The first check of a server, which also measures how much it rounds."""
        scores = await engine.score(self._probe)
        if (difference := gap(scores, self.weights.probe_scores)) <= MAX_ROUNDING:
            self._rounding[engine] = difference
            self._last_check[engine] = scores, self.weights.probe_scores
        return difference <= MAX_ROUNDING

    async def generate(self, request: Request, job: Job) -> tuple[Completion, int]:
        """A reply, and the version of the weights that drew it."""
        needs_weights = False
        with self._balancer.server_for(request) as engine:
            async for attempt in retrying((AbortedError, WrongWeightsError), attempts=_ATTEMPTS):
                if needs_weights:
                    await self._restore(engine)
                with attempt:
                    try:
                        return await self._generate(engine, job)
                    except InfrastructureError as error:
                        needs_weights = isinstance(error, WrongWeightsError)
                        raise
        raise AssertionError("stamina raises the last attempt's error")

    async def update(self, weights: Weights, broadcast: Action | None = None) -> None:
        async with self._idle():
            await gather(self._install(engine, weights, broadcast) for engine in self.engines)
            self.weights = weights

    async def each(self, action: Action) -> None:
        async with self._idle():
            await asyncio.gather(*map(action, self.engines))

    async def close(self) -> None:
        self._closed = True
        for request in self._requests:
            request.cancel()
        await asyncio.gather(*self._requests, return_exceptions=True)
        await finish_background()
        for engine in self.engines:
            await engine.endpoint.close()

    async def _generate(self, engine: Engine, job: Job) -> tuple[Completion, int]:
        async with self._updating:
            if self._closed:
                raise InputError("This model has been closed.")
            version, request = self.weights.version, asyncio.ensure_future(engine.generate(job))
            self._requests.add(request)
            request.add_done_callback(self._requests.discard)
        return await request, version

    @contextlib.asynccontextmanager
    async def _idle(self) -> AsyncIterator[None]:
        """Hold back new requests and let the running ones end, so that each reply has one version."""
        async with self._updating:
            if self._requests:
                await asyncio.wait(self._requests)
            yield

    async def _restore(self, engine: Engine) -> None:
        async with self._idle():
            with contextlib.suppress(WrongWeightsError):
                if await engine.read_label() == engine.label:
                    await self._check(engine, self.weights)
                    return  # Another request came here first.
            await self._install(engine, self.weights)

    async def _install(self, engine: Engine, weights: Weights, broadcast: Action | None = None) -> None:
        if broadcast:
            await broadcast(engine)
        elif weights.folder and weights.is_adapter:
            if engine.adapter == weights.label:
                await self._drop_adapter(engine)
            await engine.load_adapter(weights.folder, weights.label)
        elif weights.folder:
            await engine.load_weights(weights.folder, weights.label)
        await self._drop_adapter(engine)
        engine.adapter = weights.label if weights.is_adapter else None
        await self._check(engine, weights)
        engine.label = await engine.read_label()

    async def _drop_adapter(self, engine: Engine) -> None:
        if engine.adapter:
            with contextlib.suppress(RefusedError):  # A restarted server does not know it.
                await engine.unload_adapter(engine.adapter)
        engine.adapter = None

    async def _check(self, engine: Engine, weights: Weights) -> None:
        """A server may report success for an update that it took in part, or not at all."""
        scores, expected = await engine.score(self._probe), weights.probe_scores
        difference = gap(scores, expected)
        # The first updates are small, so the slack starts small: a tenth of how far training has moved.
        slack = min(max(gap(expected, self._first_scores) / 10, _SMALLEST_VISIBLE_CHANGE), _MAX_SLACK)
        allowed = 4 * self._rounding[engine] + slack if engine in self._rounding else MAX_ROUNDING
        old_scores, old_expected = self._last_check.get(engine, ((), ()))
        ignored = scores == old_scores and gap(expected, old_expected) > _SMALLEST_VISIBLE_CHANGE
        if ignored or not difference <= allowed:
            engine.label = ""
            finding = "did not change" if ignored else f"are {difference:.2g} a token from the learner's"
            raise WrongWeightsError(
                f"The server at {engine.url} does not hold version {weights.version} of the weights: "
                f"its log-probabilities {finding}."
            )
        self._last_check[engine] = scores, expected
        self._rounding.setdefault(engine, difference)
