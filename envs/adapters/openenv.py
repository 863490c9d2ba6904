"""Any environment by the OpenEnv protocol.

It has the two routes that OpenEnv's clients use: /ws, where a connection is a session, and /health.
"""

import asyncio
import contextlib
import hmac
import ipaddress
import json
import logging
import math
import os
import re
import uuid
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from http import HTTPStatus
from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import urlsplit

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from spicegym.arguments import check_whole
from spicegym.concurrency import Worker, interrupting_between_tasks, run_sync
from spicegym.env import Env, TextEnv, legal_actions_of, task_count, text_start, turn_limit
from spicegym.errors import InfrastructureError, InputError, require_extra
from spicegym.factory import EnvFactory, EnvSource
from spicegym.settings import Settings

if TYPE_CHECKING:
    from websockets import Request, Response, ServerConnection

__all__ = ["serve"]

Reply = dict[str, Any]

_log = logging.getLogger("spicegym")
_LAST_ENDLESS_TASK = 2**31 - 1
_CLOSING_SECONDS = 5
TOKEN_VARIABLE = "SPICEGYM_SERVE_TOKEN"
_MAKE_ONE = f'export {TOKEN_VARIABLE}=$(python -c "import secrets; print(secrets.token_urlsafe())")'


class Limits(Settings):
    max_sessions: int = Field(128, ge=1)
    """The most clients at once, each with its own copy of the environment."""
    max_message_bytes: int = Field(2**20, ge=1)
    """The limit on a client's message."""
    idle_timeout: float = Field(600.0, gt=0)
    """Seconds of silence after which a client's session is closed."""
    step_timeout: float = Field(1800.0, gt=0)
    """Seconds for one reset or step."""


def serve(
    env: EnvSource,
    *,
    env_args: Mapping[str, Any] | None = None,
    host: str = "127.0.0.1",
    port: int = 8000,
    **settings: Any,
) -> None:
    """Serve OpenEnv clients until interrupted. Any host but loopback needs SPICEGYM_SERVE_TOKEN."""
    token = os.environ.get(TOKEN_VARIABLE) or None
    server = Server(EnvFactory(env, env_args), Limits.parse(settings), host, token)

    async def forever() -> None:
        async with server.listening(port) as url:
            _log.info(f"Serving {server.name} at {url}{', with a token' if token else ''}. Ctrl-C stops it.")
            with interrupting_between_tasks():
                await asyncio.Future()

    run_sync(forever())


def _is_loopback(host: str) -> bool:
    """Any other name is not looked up, since what it stands for can change."""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _check_token(host: str, token: str | None) -> None:
    if token is None and not _is_loopback(host):
        raise InputError(f"Other machines may reach {host!r}, so it needs a token. Run: {_MAKE_ONE}")
    if token is not None and not re.fullmatch("[!-~]{16,}", token):
        raise InputError(f"A token has 16 or more ASCII characters, and no space. Run: {_MAKE_ONE}")


def _has_token(authorization: str, token: str) -> bool:
    scheme, _, given = authorization.partition(" ")
    return scheme.lower() == "bearer" and given.isascii() and hmac.compare_digest(given, token)


def _is_local_page(origin: str) -> bool:
    """A browser lets any site open a WebSocket to loopback, and only says which site it was."""
    try:
        return _is_loopback(urlsplit(origin).hostname or "")
    except ValueError:
        return False


class ClientError(Exception):
    """Its message goes to the client, so it never quotes an environment."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.reply = {"type": "error", "data": {"message": message, "code": code}}


class Reset(BaseModel, extra="forbid", strict=True):
    seed: int | None = Field(None, ge=0, lt=2**64)
    task: int | None = Field(None, ge=0)
    episode_id: str | None = Field(None, max_length=255)


class Act(BaseModel, extra="forbid", strict=True):
    text: str
    metadata: Any = None
    """OpenEnv's typed actions all have it."""


def read_message(raw: str | bytes, last_task: int | None) -> Reset | Act | Literal["state", "close"]:
    """Nothing else in a message reaches an environment. `last_task` is None if no task can be chosen."""
    try:
        message = json.loads(raw)
    except (ValueError, RecursionError):
        raise ClientError("INVALID_JSON", "A message must be JSON.") from None
    kind = message.get("type") if isinstance(message, dict) else None
    if kind in ("state", "close"):
        return "state" if kind == "state" else "close"
    if kind not in ("reset", "step"):
        raise ClientError("UNKNOWN_TYPE", "A message is an object whose type is reset, step, state or close.")
    return read_data(kind, message.get("data", {}), last_task)


def read_data(kind: str, given: object, last_task: int | None) -> Reset | Act:
    shape = Reset if kind == "reset" else Act
    try:
        data = shape.model_validate(given)
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"{''.join(map(str, first['loc'])) or 'data':.80}: {first['msg']}."
        raise ClientError(
            "VALIDATION_ERROR", f"{cause} A {kind} has only: {', '.join(shape.model_fields)}."
        ) from None
    if isinstance(data, Reset) and data.task is not None:
        if last_task is None:
            raise ClientError("VALIDATION_ERROR", "There are no numbered tasks. Choose by seed.")
        if data.task > last_task:
            raise ClientError("VALIDATION_ERROR", f"task must be a whole number from 0 to {last_task}.")
    return data


class Session:
    """One client's own copy of an environment, and what the client may see of it."""

    def __init__(self, factory: EnvFactory, num_tasks: int | None, step_timeout: float) -> None:
        self._factory, self._num_tasks, self._timeout = factory, num_tasks, step_timeout
        self._worker = Worker()
        self._env: Env | None = None
        self._episode_id: str | None = None
        self._steps = 0
        self._running = False
        self.failed = False
        """The environment's state is unknown, so the session must end."""

    async def answer(self, message: Reset | Act | Literal["state"]) -> Reply:
        if message == "state":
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


class Host:
    """What a server of any protocol knows of its environment, and whom it lets in."""

    def __init__(self, factory: EnvFactory, limits: Limits, host: str, token: str | None) -> None:
        _check_token(host, token)
        self.name, self._factory, self._limits, self._token = factory.name, factory, limits, token
        self._host = "127.0.0.1" if host == "localhost" else host
        # A bad argument or file is reported now, and any cache is filled before copies are made side by side.
        with factory() as env:
            text_start(env.reset(seed=0))
            self._num_tasks = task_count(env)
            self._tools = list(env.unwrapped.tools) if isinstance(env.unwrapped, TextEnv) else []
            endless = _LAST_ENDLESS_TASK if isinstance(env.unwrapped, TextEnv) else None
        self._last_task = self._num_tasks - 1 if self._num_tasks else endless

    def _refusal(
        self, origins: Sequence[str], authorizations: Sequence[str]
    ) -> tuple[HTTPStatus, str] | None:
        if self._token is None:
            if not all(map(_is_local_page, origins)):
                return HTTPStatus.FORBIDDEN, "Another site's page needs a token.\n"
        elif not any(_has_token(value, self._token) for value in authorizations):
            return HTTPStatus.UNAUTHORIZED, "The token is missing or wrong.\n"
        return None


class Server(Host):
    def __init__(self, factory: EnvFactory, limits: Limits, host: str, token: str | None) -> None:
        require_extra("serve", "Serving an environment", "websockets")
        super().__init__(factory, limits, host, token)
        self._sessions = 0

    @contextlib.asynccontextmanager
    async def listening(self, port: int) -> AsyncIterator[str]:
        """Gives the URL. Port 0 takes any that is free."""
        import websockets

        try:
            listener = await websockets.serve(
                self._converse,
                self._host,
                check_whole("port", port, least=0, most=65535),
                process_request=self._screen,
                max_size=self._limits.max_message_bytes,
                max_queue=1,
                compression=None,
                # A client that is busy sampling answers no ping. Only idle_timeout ends its session.
                ping_timeout=None,
            )
        except OSError as error:
            raise InputError(
                f"Cannot listen on {self._host}, port {port}: {error.strerror or error}. Choose another."
            ) from error
        async with listener:
            host = f"[{self._host}]" if ":" in self._host else self._host
            yield f"http://{host}:{next(iter(listener.sockets)).getsockname()[1]}"

    def _screen(self, connection: "ServerConnection", request: "Request") -> "Response | None":
        """A reply in plain HTTP, or None to open a session."""
        path, headers = request.path.partition("?")[0], request.headers
        if path == "/health":
            response = connection.respond(HTTPStatus.OK, json.dumps({"status": "healthy"}))
            del response.headers["Content-Type"]
            response.headers["Content-Type"] = "application/json"
            return response
        if path != "/ws":
            return connection.respond(HTTPStatus.NOT_FOUND, "The routes are /ws and /health.\n")
        refusal = self._refusal(headers.get_all("Origin"), headers.get_all("Authorization"))
        return connection.respond(*refusal) if refusal else None

    async def _converse(self, connection: "ServerConnection") -> None:
        import websockets

        with contextlib.suppress(websockets.ConnectionClosed):
            if self._sessions >= self._limits.max_sessions:
                full = ClientError("CAPACITY_REACHED", f"All {self._sessions} sessions are in use.")
                await connection.send(json.dumps(full.reply))
                return
            session = Session(self._factory, self._num_tasks, self._limits.step_timeout)
            self._sessions += 1
            try:
                await self._answer_until_done(connection, session)
            finally:
                self._sessions -= 1
                await session.close()

    async def _answer_until_done(self, connection: "ServerConnection", session: Session) -> None:
        idle = self._limits.idle_timeout
        try:
            while not session.failed:
                raw = await asyncio.wait_for(connection.recv(), idle)
                try:
                    message = read_message(raw, self._last_task)
                    if message == "close":
                        return
                    reply = await session.answer(message)
                except ClientError as error:
                    reply = error.reply
                # A client that never reads is idle too.
                await asyncio.wait_for(connection.send(json.dumps(reply)), idle)
        except TimeoutError:
            await connection.close(reason=f"The session was idle for {idle:g} s, and has expired.")
