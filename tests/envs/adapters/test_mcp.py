"""`serve --mcp`, with the official client."""

import asyncio
import contextlib

import httpx
import pytest
from mcp import ClientSession
from mcp.client.streamable_http import streamable_http_client

from spicegym import InputError
from spicegym.envs.adapters.mcp import McpServer
from spicegym.envs.adapters.openenv import Limits
from spicegym.factory import EnvFactory
from support import Desk


def serving(token=None, host="127.0.0.1", **limits):
    return McpServer(EnvFactory(Desk, {"code": False}), Limits(**limits), host, token).listening(0)


@contextlib.asynccontextmanager
async def connected(url):
    async with (
        streamable_http_client(url) as (reading, writing, _),
        ClientSession(reading, writing) as client,
    ):
        await client.initialize()
        yield client


def test_each_client_plays_a_copy_of_its_own():
    async def play(url):
        async with connected(url) as first, connected(url) as second:
            assert [tool.name for tool in (await first.list_tools()).tools] == [
                "restock",
                "submit",
                "reset",
                "act",
            ]
            assert "reset first" in (await first.call_tool("submit", {})).content[0].text
            assert (await first.call_tool("reset", {"split": "test"})).isError
            for client in (first, second):
                assert "Add 9 nails" in (await client.call_tool("reset", {"seed": 0})).content[0].text
            await first.call_tool("restock", {"item": "nails", "count": 9})
            await first.call_tool("act", {"action": '{"name": "restock", "arguments": ["screws", 3]}'})
            return [(await client.call_tool("submit", {})).structuredContent for client in (first, second)]

    with serving(max_sessions=2) as url:
        asyncio.run(play(url))  # Clients that leave make room.
        solved, idle = asyncio.run(play(url))
    assert (solved["done"], solved["info"]["success"], idle["done"], idle["reward"]) == (True, True, True, 0)


def test_it_lets_in_whom_the_other_server_does():
    token = "a-token-of-the-tests"
    with serving() as open_server, serving(token) as closed:
        assert httpx.post(open_server, headers={"origin": "https://site.example"}).status_code == 403
        assert httpx.post(closed).status_code == 401
        assert httpx.post(closed, headers={"authorization": f"Bearer {token}"}).status_code not in (
            401,
            403,
        )
    with pytest.raises(InputError, match="needs a token"):
        serving(host="0.0.0.0")


def test_a_session_past_the_limit_is_refused_unless_another_has_gone_silent():
    client = {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "a", "version": "1"},
    }
    request = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": client}
    headers = {"accept": "application/json, text/event-stream"}
    for idle_timeout, second in ((600, 503), (1e-9, 200)):
        with serving(max_sessions=1, idle_timeout=idle_timeout) as url:
            assert [httpx.post(url, json=request, headers=headers).status_code for _ in "ab"] == [200, second]
