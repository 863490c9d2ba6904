"""One environment as a coroutine sees it, whether it is a TextEnv or any other gymnasium.Env."""

import asyncio
import functools
import inspect
import math
from collections.abc import Mapping
from typing import Any, get_args

from spicegym.concurrency import Worker
from spicegym.env import Env, Start, Step, TextEnv, split_of, text_start
from spicegym.episode import Episode, Files, within_a_turns_limits
from spicegym.errors import InfrastructureError, InputError
from spicegym.factory import EnvFactory
from spicegym.tasks import Split


class HungError(InfrastructureError):
    """An environment missed its deadline."""


class Driver:
    """Awaits an environment whose hooks are `async`, and gives any other a thread of its own."""

    def __init__(self, env: Env, worker: Worker, timeout: float, split: str | None = None) -> None:
        self.env = env
        self._split = split if split in get_args(Split) else None
        self._worker = worker
        self._timeout = timeout

    @classmethod
    async def open(cls, factory: EnvFactory, timeout: float) -> "Driver":
        worker = Worker()
        return cls(await worker.call(factory), worker, timeout, factory.arguments.get("split"))

    def optional(self, name: str, default: Any = None) -> Any:
        """An attribute of the contract, which a plain environment need not have."""
        return getattr(self.env.unwrapped, name, default)

    @property
    def tools(self) -> list[dict[str, Any]]:
        """JSON schemas. A plain environment may use the name for something else."""
        tools = self.optional("tools")
        return (
            list(tools) if isinstance(tools, list | tuple) and all(isinstance(t, dict) for t in tools) else []
        )

    @property
    def split(self) -> str | None:
        """A plain environment may take the argument and not keep it."""
        return split_of(self.env) or self._split

    def cut_short(self) -> float:
        """End the episode from outside, and return any reward that it was holding back."""
        return self.env.unwrapped.pay_out() if isinstance(self.env.unwrapped, TextEnv) else 0.0

    async def reset(self, seed: int, task: int | None, options: Mapping[str, Any]) -> Start:
        arguments: dict[str, Any] = {"seed": seed}
        if options := dict(options) | ({} if task is None else {"task": task}):
            arguments["options"] = options
        return text_start(await self._call("reset", "begin", **arguments))

    async def step(self, action: str) -> Step:
        result = await self._call("step", "respond", action)
        if not (isinstance(result, tuple) and len(result) == 5 and isinstance(result[0], str)):
            raise InputError(
                f"step() must return (text, reward, terminated, truncated, info), but gave {result!r:.100}."
            )
        observation, reward, terminated, truncated, info = result
        if not math.isfinite(reward):
            raise InfrastructureError(f"The environment gave the reward {reward}.")
        return observation, float(reward), bool(terminated), bool(truncated), dict(info)

    def take_children(self) -> list[Episode]:
        return list(self.optional("take_children", list)())

    def take_files(self) -> Files:
        return within_a_turns_limits(self.optional("take_files", dict)())

    def close(self, wait: float = 0.0) -> None:
        """Close the environment once its last call has returned."""
        self._worker.close(self.env.close, wait)

    async def _call(self, method: str, hook: str, *arguments: Any, **keywords: Any) -> Any:
        env = self.env
        overridden = getattr(type(env), method) is not getattr(TextEnv, method)
        if isinstance(env, TextEnv) and not overridden and inspect.iscoroutinefunction(getattr(env, hook)):
            call = getattr(env, f"a{method}")(*arguments, **keywords)
        else:
            call = self._worker.call(functools.partial(getattr(env, method), *arguments, **keywords))
        deadline = asyncio.timeout(self._timeout)
        try:
            async with deadline:
                return await call
        except TimeoutError:
            if not deadline.expired():
                raise
            raise HungError(f"{method}() took over {self._timeout:g} s; step_timeout sets this.") from None
