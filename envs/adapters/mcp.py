"""An environment as an MCP server: its own tools, and `act` for any text action.

`serve` gives each client a copy of its own. The gateway for agent programs uses the parts above it.
"""

import asyncio
import contextlib
import functools
import json
import logging
import os
import socket
import time
import uuid
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from spicegym.arguments import check_whole
from spicegym.concurrency import gather, interrupting_between_tasks, run_sync, wait_for
from spicegym.envs.adapters import openenv
from spicegym.envs.adapters.openenv import ClientError
from spicegym.errors import InputError, require_extra
from spicegym.factory import EnvFactory, EnvSource
from spicegym.model import Schema, ToolCall, as_utf8

try:
    import uvicorn
    from mcp import types
    from mcp.server.lowlevel import Server
    from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
    from starlette.datastructures import MutableHeaders
    from starlette.requests import ClientDisconnect, Request
    from starlette.responses import Response
    from starlette.types import ASGIApp, Message, Receive, Scope, Send
except ImportError:
    require_extra("agents", "MCP", "mcp", "starlette", "uvicorn")
    raise

__all__ = ["serve"]

_OVER = "The episode is over."
_ACT: Schema = {
    "name": "act",
    "description": "Send a message, an answer or any other text to the environment, and get its response.",
    "parameters": {"type": "object", "properties": {"action": {"type": "string"}}, "required": ["action"]},
}
_RESET: Schema = {
    "name": "reset",
    "description": "Start an episode, and get its task. Call this first.",
    "parameters": {
        "type": "object",
        "properties": {"seed": {"type": "integer"}, "task": {"type": "integer"}},
    },
}
_SESSION_HEADER = "mcp-session-id"
_KEEP_ALIVE_SECONDS = 3600
_log = logging.getLogger("spicegym")

_Act = Callable[[str | ToolCall], Awaitable[dict[str, Any]]]
"""From an action to the fields of its result, of which `observation` and `done` are two."""


def tool_app(schemas: Sequence[Schema], act: _Act, max_bytes: int) -> ASGIApp:
    """An MCP server for one request, which knows of nothing but these tools and `act`.

    Of two tools with one name the later is listed. The other can still be called through `act`, as text.
    """
    tools = {
        function["name"]: {
            "name": function["name"],
            "description": function.get("description"),
            "inputSchema": function.get("parameters") or {"type": "object", "properties": {}},
        }
        for function in (schema.get("function", schema) for schema in (*schemas, _ACT))
    }

    async def list_tools() -> types.ListToolsResult:
        return types.ListToolsResult.model_validate({"tools": list(tools.values())})

    async def call_tool(name: str, arguments: dict[str, Any] | None) -> types.CallToolResult:
        try:
            fields = await act(_action_of(name, arguments or {}, tools))
        except ClientError as error:
            return _result(str(error), isError=True)
        text = fields["observation"] = as_utf8(fields["observation"])
        # A model reads the text, and a program the fields.
        return _result(f"{text}\n\n{_OVER}".lstrip() if fields["done"] else text, structuredContent=fields)

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] != "POST":  # It has nothing to announce, so it offers no stream.
            return await Response(status_code=405, headers={"allow": "POST"})(scope, receive, send)
        manager = StreamableHTTPSessionManager(
            _sdk_server(list_tools, call_tool),
            json_response=True,
            stateless=True,
            max_request_body_size=max_bytes,
        )
        async with manager.run():
            return await manager.handle_request(scope, receive, send)

    return app


def _sdk_server(list_tools: Callable[[], Any], call_tool: Callable[[str, Any], Any]) -> Any:
    """Of either major version of the SDK: vLLM needs the second, and OpenEnv's client the first."""
    kind: Any = Server
    if not hasattr(kind, "call_tool"):
        return kind(
            "spicegym",
            on_list_tools=lambda *_: list_tools(),
            on_call_tool=lambda _, given: call_tool(given.name, given.arguments),
        )
    server = kind("spicegym")
    server.list_tools()(list_tools)
    # The environment answers wrong arguments, as it does when a model plays it directly.
    server.call_tool(validate_input=False)(call_tool)
    return server


def _action_of(name: str, arguments: dict[str, Any], names: Collection[str]) -> str | ToolCall:
    if name not in names:
        raise ClientError(
            "VALIDATION_ERROR", f"There is no tool {name!r:.80}. These exist: {', '.join(names)}."
        )
    if name != _ACT["name"]:
        return ToolCall(name, arguments)
    if arguments.keys() != {"action"} or not isinstance(action := arguments["action"], str):
        raise ClientError("VALIDATION_ERROR", "act takes one argument, action, which is a string.")
    return action


def _result(text: str, **fields: Any) -> types.CallToolResult:
    return types.CallToolResult.model_validate({"content": [{"type": "text", "text": text}], **fields})


async def read_body(request: Request, max_bytes: int) -> bytes | None:
    """None for one that is too long."""
    content = bytearray()
    async for block in request.stream():
        content += block
        if len(content) > max_bytes:
            return None
    return bytes(content)


class Listener:
    """Serves `app` on the I/O thread, which goes on while the caller's is busy sampling."""

    def __init__(self, app: ASGIApp, host: str, port: int) -> None:
        address = host, check_whole("port", port, least=0, most=65535)
        try:
            bound = socket.create_server(address, family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        except OSError as error:
            raise InputError(
                f"Cannot listen on {host}, port {port}: {error.strerror}. Choose another."
            ) from error
        # Or else a reply's body waits 40 ms for its headers to be acknowledged.
        bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{bound.getsockname()[1]}"
        quiet: dict[str, Any] = {"log_config": None, "access_log": False, "log_level": "error"}
        self._server = uvicorn.Server(
            uvicorn.Config(
                app,
                interface="asgi3",
                lifespan="off",
                ws="none",
                timeout_keep_alive=_KEEP_ALIVE_SECONDS,
                **quiet,
            )
        )

        async def start() -> asyncio.Task[None]:
            return asyncio.create_task(self._server.serve([bound]))

        self._serving = wait_for(start())

    def close(self) -> None:
        self._server.should_exit = self._server.force_exit = True
        wait_for(asyncio.wait_for(self._serving, None))


def serve(
    env: EnvSource,
    *,
    env_args: Mapping[str, Any] | None = None,
    host: str = "127.0.0.1",
    port: int = 8000,
    **settings: Any,
) -> None:
    """Serve MCP clients until interrupted. Any host but loopback needs SPICEGYM_SERVE_TOKEN."""
    token = os.environ.get(openenv.TOKEN_VARIABLE) or None
    server = McpServer(EnvFactory(env, env_args), openenv.Limits.parse(settings), host, token)

    async def forever() -> None:
        with interrupting_between_tasks():
            await asyncio.Future()

    with server.listening(port) as url:
        _log.info(f"Serving {server.name} at {url}{', with a token' if token else ''}. Ctrl-C stops it.")
        run_sync(forever())


@dataclass
class _Client:
    session: openenv.Session
    tools: Sequence[Schema]
    busy: asyncio.Lock = field(default_factory=asyncio.Lock)
    last_heard: float = field(default_factory=time.monotonic)


class McpServer(openenv.Host):
    """An MCP session is one client's copy of the environment."""

    @contextlib.contextmanager
    def listening(self, port: int) -> Iterator[str]:
        """Gives the URL. Port 0 takes any that is free."""
        self._clients: dict[str, _Client] = {}
        try:
            with contextlib.closing(Listener(self._answer, self._host, port)) as listener:
                yield f"{listener.url}/mcp"
        finally:
            wait_for(self._end(list(self._clients)))

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        with contextlib.suppress(ClientDisconnect):
            app = await self._app_for(Request(scope, receive))
            await app(scope, receive, send)

    async def _app_for(self, request: Request) -> ASGIApp:
        headers, limits = request.headers, self._limits
        if request.scope["path"].rstrip("/") != "/mcp":
            return Response("The route is /mcp.\n", 404)
        if refusal := self._refusal(headers.getlist("origin"), headers.getlist("authorization")):
            return Response(refusal[1], refusal[0])
        silent_since = time.monotonic() - limits.idle_timeout
        await self._end(
            [n for n, c in self._clients.items() if c.last_heard < silent_since and not c.busy.locked()]
        )
        if not (name := headers.get(_SESSION_HEADER)):
            return self._opening(await read_body(request, limits.max_message_bytes) or b"")
        if not (client := self._clients.get(name)):
            return Response("That session has ended. Connect again.\n", 404)
        if request.method == "DELETE":
            await self._end([name])
            return Response()
        client.last_heard = time.monotonic()
        return tool_app([*client.tools, _RESET], functools.partial(self._act, name), limits.max_message_bytes)

    def _opening(self, body: bytes) -> ASGIApp:
        """A client of the protocol that has no sessions is turned down, and then opens one."""
        method = None
        with contextlib.suppress(ValueError, AttributeError, RecursionError):
            method = json.loads(body).get("method")
        if method != "initialize":
            return Response("An episode needs a session. Send initialize first.\n", 400)
        if len(self._clients) >= self._limits.max_sessions:
            return Response(f"All {len(self._clients)} sessions are in use.\n", 503)
        name, session = (
            uuid.uuid4().hex,
            openenv.Session(self._factory, self._num_tasks, self._limits.step_timeout),
        )
        self._clients[name] = _Client(session, self._tools)
        handshake = tool_app((), functools.partial(self._act, name), self._limits.max_message_bytes)

        async def app(scope: Scope, receive: Receive, send: Send) -> None:
            unread = [{"type": "http.request", "body": body}]

            async def replay() -> Message:
                return unread.pop() if unread else await receive()

            async def name_session(message: Message) -> None:
                if message["type"] == "http.response.start":
                    MutableHeaders(scope=message)[_SESSION_HEADER] = name
                await send(message)

            await handshake(scope, replay, name_session)

        return app

    async def _act(self, name: str, action: str | ToolCall) -> dict[str, Any]:
        message: openenv.Reset | openenv.Act
        if isinstance(action, ToolCall) and action.name == _RESET["name"]:
            message = openenv.read_data("reset", action.arguments, self._last_task)
        else:
            message = openenv.Act(text=action if isinstance(action, str) else action.as_line())
        client = self._clients[name]
        async with client.busy:
            try:
                data = (await client.session.answer(message))["data"]
            finally:
                client.last_heard = time.monotonic()
                await self._end([name] if client.session.failed else [])
        seen = data["observation"]
        client.tools = seen.get("tools", client.tools)
        return {
            "observation": seen["text"],
            "done": data["done"],
            "reward": data["reward"],
            "info": seen["info"],
        }

    async def _end(self, names: Sequence[str]) -> None:
        ended = [client for name in names if (client := self._clients.pop(name, None))]
        await gather(client.session.close() for client in ended)
