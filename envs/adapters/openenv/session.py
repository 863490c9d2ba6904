"""One client's own copy of an environment, and what the client may see of it."""

import asyncio
import contextlib
import logging
import math
import uuid
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from spicegym.concurrency import Worker
from spicegym.env import Env, TextEnv, legal_actions_of, text_start, turn_limit
from spicegym.envs.adapters.openenv.messages import Act, ClientError, Reset, State
from spicegym.errors import InfrastructureError
from spicegym.factory import EnvFactory

Reply = dict[str, Any]

_log = logging.getLogger("spicegym")
_CLOSING_SECONDS = 5


class Session:
    def __init__(self, factory: EnvFactory, num_tasks: int | None, step_timeout: float) -> None:
        self._factory, self._num_tasks, self._timeout = factory, num_tasks, step_timeout
        self._worker = Worker()
        self._env: Env | None = None
        self._episode_id: str | None = None
        self._steps = 0
        self._running = False
        self.failed = False
        """The environment's state is unknown, so the session must end."""

    async def answer(self, message: Reset | Act | State) -> Reply:
        if isinstance(message, State):
            state = {"episode_id": self._episode_id, "step_count": self._steps, "num_tasks": self._num_tasks}
            return {"type": "state", "data": state}
        if isinstance(message, Reset):
            return await self._on_own_thread(lambda: self._reset(message))
        if not self._running:
            # OpenEnv's client connects again without a word, so it may not know that its session is new.
            raise ClientError(
                "EXECUTION_ERROR", "The episode has not begun, is over or has expired. Send a reset first."
            )
        return await self._on_own_thread(lambda: self._step(message.text))

    async def close(self) -> None:
        # After a call that hangs, this one waits its turn on the thread, without us.
        closing = asyncio.wrap_future(self._worker.submit(self._close_env))
        self._worker.stop()
        await asyncio.wait([closing], timeout=_CLOSING_SECONDS)

    async def _on_own_thread(self, call: Callable[[], Reply]) -> Reply:
        try:
            async with asyncio.timeout(self._timeout):
                return await self._worker.call(call)
        except Exception as error:
            self.failed = True
            # An environment's own words may hold an answer or a path, so they stay here.
            _log.warning("The episode %r failed: %r", self._episode_id, error)
            raise ClientError(
                "EXECUTION_ERROR",
                "The environment failed or took too long, so the episode has no score. "
                "The server's log has the cause.",
            ) from None

    def _reset(self, request: Reset) -> Reply:
        self._episode_id, self._steps = request.episode_id or uuid.uuid4().hex, 0
        env = self._env = self._factory() if self._env is None else self._env
        options: dict[str, Any] = {} if request.task is None else {"options": {"task": request.task}}
        text, info = text_start(env.reset(seed=request.seed, **options))
        self._running = True
        tools = env.unwrapped.tools if isinstance(env.unwrapped, TextEnv) else ()
        return self._observation(env, text, None, info, tools=list(tools))

    def _step(self, action: str) -> Reply:
        assert self._env is not None
        text, reward, terminated, truncated, info = self._env.step(action)
        if not isinstance(text, str) or not math.isfinite(reward):
            raise InfrastructureError(f"step() gave the observation {text!r:.100} and the reward {reward}.")
        self._steps += 1
        truncated = truncated or (not terminated and self._steps >= turn_limit(self._env))
        self._running = not (terminated or truncated)
        ending = {"terminated": bool(terminated), "truncated": bool(truncated)}
        return self._observation(self._env, text, float(reward), info, **ending)

    def _observation(
        self, env: Env, text: str, reward: float | None, info: Mapping[str, Any], **more: Any
    ) -> Reply:
        observation = {
            "text": text,
            "terminated": False,
            "truncated": False,
            "legal_actions": list(legal_actions_of(env)) if self._running else [],
            "info": _public(env, info),
            **more,
        }
        data = {"observation": observation, "reward": reward, "done": not self._running}
        return {"type": "observation", "data": data}

    def _close_env(self) -> None:
        with contextlib.suppress(Exception):
            if self._env is not None:
                self._env.close()


def _public(env: Env, info: Mapping[str, Any]) -> dict[str, float]:
    """Numbers and flags. A plain environment has not promised to keep answers out, so it shows `success`."""
    keys = info.keys() if isinstance(env.unwrapped, TextEnv) else info.keys() & {"success"}
    values = {key: info[key].item() if isinstance(info[key], np.generic) else info[key] for key in keys}
    return {
        str(key): value
        for key, value in values.items()
        if isinstance(value, int | float) and math.isfinite(value)
    }
