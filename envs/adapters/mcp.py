"""An environment as an MCP server: its own tools, and `act` for any text action.

`serve` gives each client a copy of its own. The gateway for agent programs uses the parts above it.
"""

import asyncio
import contextlib
import logging
import os
import socket
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from spicegym.arguments import check_whole
from spicegym.concurrency import interrupting_between_tasks, run_sync, wait_for
from spicegym.envs.adapters.openenv import TOKEN_VARIABLE, Act, ClientError, Host, Limits, Session, read_data
from spicegym.errors import InputError, require_extra
from spicegym.factory import EnvFactory, EnvSource
from spicegym.model import Schema, ToolCall, as_utf8

try:
    import uvicorn
    from mcp import types
    from mcp.server.lowlevel import Server
    from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
    from starlette.requests import Request
    from starlette.responses import PlainTextResponse
    from starlette.types import ASGIApp, Receive, Scope, Send
except ImportError:
    require_extra("agents", "MCP", "mcp", "starlette", "uvicorn")
    raise

__all__ = ["serve"]

OVER = "The episode is over."
_ACT = types.Tool(
    name="act",
    description="Send a message, an answer or any other text to the environment, and get its response.",
    inputSchema={"type": "object", "properties": {"action": {"type": "string"}}, "required": ["action"]},
)
_RESET = types.Tool(
    name="reset",
    description="Start an episode, and get its task. Call this first.",
    inputSchema={"type": "object", "properties": {"seed": {"type": "integer"}, "task": {"type": "integer"}}},
)
_KEEP_ALIVE_SECONDS = 3600
_log = logging.getLogger("spicegym")


def tools_of(schemas: Sequence[Schema], *ours: types.Tool) -> list[types.Tool]:
    """An environment's tool that has the name of one of ours can still be called through `act`."""
    ours = (*ours, _ACT)
    own = (
        types.Tool(
            name=function["name"],
            description=function.get("description"),
            inputSchema=function.get("parameters") or {"type": "object", "properties": {}},
        )
        for function in (schema.get("function", schema) for schema in schemas)
        if function["name"] not in [tool.name for tool in ours]
    )
    return [*own, *ours]


def action_of(name: str, arguments: dict[str, Any], tools: Sequence[types.Tool]) -> str | ToolCall:
    """The SDK gives the client what this raises, as the call's result."""
    if name not in (names := [tool.name for tool in tools]):
        raise ValueError(f"There is no tool {name!r:.80}. These exist: {', '.join(names)}.")
    if name != _ACT.name:
        return ToolCall(name, arguments)
    if arguments.keys() != {"action"} or not isinstance(action := arguments["action"], str):
        raise ValueError("act takes one argument, action, which is a string.")
    return action


def observed(observation: str, done: bool, **more: Any) -> types.CallToolResult:
    """A model reads the text, and a program the fields."""
    observation = as_utf8(observation)
    text = f"{observation}\n\n{OVER}".lstrip() if done and observation != OVER else observation
    fields = {"observation": observation, "done": done, **more}
    return types.CallToolResult(content=[types.TextContent(type="text", text=text)], structuredContent=fields)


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
    """Serve until interrupted. Any host but loopback needs a token in SPICEGYM_SERVE_TOKEN."""
    token = os.environ.get(TOKEN_VARIABLE) or None
    server = McpServer(EnvFactory(env, env_args), Limits.parse(settings), host, token)

    async def forever() -> None:
        with interrupting_between_tasks():
            await asyncio.Future()

    with contextlib.closing(server.listen(port)):
        _log.info(
            f"Serving {server.name} at {server.url}{', with a token' if token else ''}. Ctrl-C stops it."
        )
        run_sync(forever())


@dataclass
class _Client:
    session: Session
    tools: list[types.Tool]
    one_at_a_time: asyncio.Lock = field(default_factory=asyncio.Lock)


class McpServer(Host):
    def listen(self, port: int) -> "McpServer":
        """Port 0 takes any that is free."""
        self._listener = Listener(self._answer, self._host, port)
        self.url = f"{self._listener.url}/mcp"
        self._manager = StreamableHTTPSessionManager(
            self._tool_server(),
            json_response=True,
            session_idle_timeout=self._limits.idle_timeout,
            max_request_body_size=self._limits.max_message_bytes,
            max_sessions=self._limits.max_sessions,
        )

        async def manage(ready: asyncio.Event) -> None:
            async with self._manager.run():
                ready.set()
                await self._closing.wait()

        async def start() -> None:
            self._closing, ready = asyncio.Event(), asyncio.Event()
            self._managing = asyncio.create_task(manage(ready))
            await ready.wait()

        wait_for(start())
        return self

    def close(self) -> None:
        async def end_sessions() -> None:
            self._closing.set()
            await self._managing

        wait_for(end_sessions())
        self._listener.close()

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Request(scope).headers
        refusal = self._refusal(headers.getlist("origin"), headers.getlist("authorization"))
        if scope["path"].rstrip("/") != "/mcp":
            await PlainTextResponse("The route is /mcp.\n", 404)(scope, receive, send)
        elif refusal:
            await PlainTextResponse(refusal[1], refusal[0])(scope, receive, send)
        else:
            await self._manager.handle_request(scope, receive, send)

    def _tool_server(self) -> Server[_Client]:
        @contextlib.asynccontextmanager
        async def of_one_client(_: object) -> AsyncIterator[_Client]:
            session = Session(self._factory, self._num_tasks, self._limits.step_timeout)
            try:
                yield _Client(session, tools_of(self._tools, _RESET))
            finally:
                await session.close()

        server = Server(self.name, lifespan=of_one_client)

        @server.list_tools()
        async def list_tools() -> list[types.Tool]:
            return server.request_context.lifespan_context.tools

        @server.call_tool(validate_input=False)
        async def call_tool(name: str, arguments: dict[str, Any]) -> types.CallToolResult:
            client = server.request_context.lifespan_context
            async with client.one_at_a_time:
                if client.session.failed:
                    raise ClientError("EXECUTION_ERROR", "The environment has failed. Connect again.")
                if name == _RESET.name:
                    message = read_data("reset", arguments, self._last_task)
                else:
                    action = action_of(name, arguments, client.tools)
                    message = Act(text=action if isinstance(action, str) else action.as_line())
                data = (await client.session.answer(message))["data"]
            seen = data["observation"]
            if "tools" in seen:
                client.tools = tools_of(seen["tools"], _RESET)
            return observed(seen["text"], data["done"], reward=data["reward"], info=seen["info"])

        return server
