"""The two routes that OpenEnv's clients use: /ws, where a connection is a session, and /health."""

import asyncio
import contextlib
import json
import logging
import os
from collections.abc import AsyncIterator, Mapping
from http import HTTPStatus
from typing import TYPE_CHECKING, Any

from pydantic import Field

from spicegym.arguments import check_whole
from spicegym.concurrency import interrupting_between_tasks, run_sync
from spicegym.env import TextEnv, task_count, text_start
from spicegym.envs.adapters.openenv import access
from spicegym.envs.adapters.openenv.messages import ClientError, Close, read_message
from spicegym.envs.adapters.openenv.session import Session
from spicegym.errors import InputError, require_extra
from spicegym.factory import EnvFactory, EnvSource
from spicegym.settings import Settings

if TYPE_CHECKING:
    from websockets import Request, Response, ServerConnection

_log = logging.getLogger("spicegym")
_LAST_ENDLESS_TASK = 2**31 - 1


class Limits(Settings):
    max_sessions: int = Field(128, ge=1)
    max_message_bytes: int = Field(2**20, ge=1)
    idle_timeout: float = Field(600.0, gt=0)
    step_timeout: float = Field(1800.0, gt=0)


def serve(
    env: EnvSource,
    *,
    env_args: Mapping[str, Any] | None = None,
    host: str = "127.0.0.1",
    port: int = 8000,
    **settings: Any,
) -> None:
    """Serve until interrupted. Any host but loopback needs a token in SPICEGYM_SERVE_TOKEN."""
    token = os.environ.get(access.TOKEN_VARIABLE) or None
    server = Server(EnvFactory(env, env_args), Limits.parse(settings), host, token)

    async def forever() -> None:
        async with server.listening(port) as url:
            _log.info(f"Serving {server.name} at {url}{', with a token' if token else ''}. Ctrl-C stops it.")
            with interrupting_between_tasks():
                await asyncio.Future()

    run_sync(forever())


class Server:
    def __init__(self, factory: EnvFactory, limits: Limits, host: str, token: str | None) -> None:
        access.check_token(host, token)
        require_extra("serve", "Serving an environment", "websockets")
        self.name, self._factory, self._limits, self._token = factory.name, factory, limits, token
        self._host = "127.0.0.1" if host == "localhost" else host
        self._sessions = 0
        # A bad argument or file is reported now, and any cache is filled before copies are made side by side.
        with factory() as env:
            text_start(env.reset(seed=0))
            self._num_tasks = task_count(env)
            endless = _LAST_ENDLESS_TASK if isinstance(env.unwrapped, TextEnv) else None
        self._last_task = self._num_tasks - 1 if self._num_tasks else endless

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
        if self._token is None:
            if not all(map(access.is_local_page, headers.get_all("Origin"))):
                return connection.respond(HTTPStatus.FORBIDDEN, "Another site's page needs a token.\n")
        elif not any(access.carries(value, self._token) for value in headers.get_all("Authorization")):
            return connection.respond(HTTPStatus.UNAUTHORIZED, "The token is missing or wrong.\n")
        return None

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
                    if isinstance(message, Close):
                        return
                    reply = await session.answer(message)
                except ClientError as error:
                    reply = error.reply
                # A client that never reads is idle too.
                await asyncio.wait_for(connection.send(json.dumps(reply)), idle)
        except TimeoutError:
            await connection.close(reason=f"The session was idle for {idle:g} s, and has expired.")
