"""The server, on loopback, with OpenEnv's own client wherever that can say what the test needs."""

import asyncio
import contextlib
import functools
import json
import os
import re
import socket
import subprocess
import sys
import threading

import gymnasium as gym
import httpx
import numpy as np
import pytest
import websockets
from hypothesis import given
from hypothesis import strategies as st
from openenv import GenericEnvClient

from speedrun_double import replace_runs
from spicegym import InputError, Outcome, TextEnv
from spicegym.envs.adapters.openenv import ClientError, Limits, Server, read_message, serve
from spicegym.factory import EnvFactory
from spicegym.registry import registered_ids
from support import SMALL_MODELS, Plain, eventually

TOKEN = "a-token-for-the-tests"
PATIENT = {"connect_timeout_s": 300, "message_timeout_s": 300, "websocket_ping_timeout_s": None}


class Diary(TextEnv):
    """Reads back all that it has been told. It has a secret, and is careless with it."""

    num_tasks = 100
    closed = 0

    def begin(self, task):
        self.said, self.hidden = [f"{task}/{self.np_random.integers(10**9)}"], "SECRET"
        return self.said[0]

    def respond(self, action):
        if action == "raise":
            raise ValueError(self.hidden)
        self.said.append(action)
        info = {"note": self.hidden, "deep": {"x": self.hidden}, "words": np.int64(len(self.said))}
        return Outcome(np.nan if action == "nan" else 0.5, " ".join(self.said), done=False, info=info)

    def close(self):
        Diary.closed += 1


def on_a_loop(test):
    return functools.wraps(test)(lambda **fixtures: asyncio.run(test(**fixtures)))


def listening(env=Diary, token=None, env_args=None, **limits):
    return Server(EnvFactory(env, env_args), Limits.parse(limits), "127.0.0.1", token).listening(0)


def client(url, **options):
    return GenericEnvClient(url, **PATIENT, **options)


def socket_to(url, **options):
    return websockets.connect(f"ws{url[4:]}/ws", proxy=None, open_timeout=None, **options)


async def say(env, text):
    return await env.step({"text": text})


def test_the_command_serves_an_episode_to_the_real_client_and_stops_cleanly():
    command = [sys.executable, "-m", "spicegym.cli", "serve", "Shop-v0", "--port", "0", "--arg", "level=2"]
    variables = os.environ | {"SPICEGYM_SERVE_TOKEN": TOKEN}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=variables) as server:
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+", server.stderr.readline())[0]
            assert httpx.get(f"{url}/health", trust_env=False, timeout=300).json() == {"status": "healthy"}
            twin, rewards = gym.make("Shop-v0", level=2).unwrapped, []
            with client(url, headers={"Authorization": f"Bearer {TOKEN}"}).sync() as env:
                result = env.reset(seed=3, task=5, episode_id="mine")
                assert result.observation["text"] == twin.reset(seed=3, options={"task": 5})[0]
                while not result.done:
                    assert result.observation["legal_actions"] == list(twin.legal_actions())
                    action = twin.expert_action()
                    result = env.step({"text": action})
                    assert (result.observation["text"], result.reward) == twin.step(action)[:2]
                    rewards.append(result.reward)
                assert sum(rewards) == 1 and len(rewards) > 2 and result.observation["info"]["success"]
                state = {"episode_id": "mine", "step_count": len(rewards), "num_tasks": twin.num_tasks}
                assert env.state() == state
                server.terminate()
                assert server.wait() == 130 and server.stderr.read().strip() == ""
        finally:
            server.kill()


@pytest.mark.parametrize("env_id", registered_ids())
@on_a_loop
async def test_every_environment_plays_as_it_does_in_process(env_id, monkeypatch):
    replace_runs(monkeypatch)
    arguments = SMALL_MODELS.get(env_id, {})
    with gym.make(env_id, **arguments).unwrapped as twin:
        async with listening(env_id, env_args=arguments) as url, client(url) as env:
            result = await env.reset(seed=1)
            assert result.observation["text"] == twin.reset(seed=1)[0]
            assert result.observation["tools"] == list(twin.tools)
            while not result.done:
                result = await say(env, action := twin.expert_action())
                assert (result.observation["text"], result.reward) == twin.step(action)[:2]
    assert result.observation["info"]["success"]


@on_a_loop
async def test_a_hundred_clients_at_once_do_not_mix_sessions():
    together = asyncio.Barrier(100)

    async def play(url, number):
        twin = Diary()
        async with client(url) as env:
            result = await env.reset(seed=number, task=number)
            assert result.observation["text"] == twin.reset(seed=number, options={"task": number})[0]
            await together.wait()
            for turn in range(1 + number % 3):
                words = f"{number}.{turn} 漢 \ud800"
                assert (await say(env, words)).observation["text"] == twin.step(words)[0]
            state = await env.state()
            assert state["step_count"] == 1 + number % 3
            return state["episode_id"]

    async with listening() as url:
        assert len(set(await asyncio.gather(*(play(url, number) for number in range(100))))) == 100


@on_a_loop
async def test_a_slow_step_holds_up_no_other_session():
    started, released = threading.Event(), threading.Event()

    class Slow(Diary):
        def respond(self, action):
            if action == "wait":
                started.set()
                released.wait()
            return super().respond(action)

    async with listening(Slow) as url, client(url) as slow, client(url) as quick:
        await slow.reset()
        waiting = asyncio.ensure_future(say(slow, "wait"))
        await asyncio.to_thread(started.wait)
        await quick.reset()
        assert (await say(quick, "hi")).reward == 0.5 and not waiting.done()
        released.set()
        assert (await waiting).reward == 0.5


@on_a_loop
async def test_a_client_passes_no_arguments_and_a_mistake_costs_it_nothing():
    async with listening(env_args={"max_turns": 2}) as url, client(url) as env:
        with pytest.raises(RuntimeError, match="Send a reset first"):
            await say(env, "early")
        start = (await env.reset(seed=1)).observation["text"]
        for data in (
            *({key: "x"} for key in ("tasks", "corpus", "split", "options", "env")),
            *({"task": task} for task in ("a.csv", 100, -1, True, 1.0)),
            *({"seed": seed} for seed in (-1, "1", 2**64)),
            {"episode_id": ["x"]},
        ):
            with pytest.raises(RuntimeError, match="VALIDATION_ERROR"):
                await env.reset(**data)
        for action in ({}, {"text": 1}, {"text": "a", "path": "b"}):
            with pytest.raises(RuntimeError, match="VALIDATION_ERROR"):
                await env.step(action)
        assert (await env.step({"text": "a", "metadata": {}})).observation["text"] == f"{start} a"
        last = await say(env, "b")
        assert last.done and last.observation["truncated"] and not last.observation["terminated"]
        with pytest.raises(RuntimeError, match="Send a reset first"):
            await say(env, "late")


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["", "3", "a.csv"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["seed", "task", "text", "episode_id", "x"]), inner, max_size=2)
    ),
    max_leaves=3,
)


@given(st.sampled_from(["reset", "step", "state", "mcp", ["reset"]]), JSON)
def test_any_message_is_read_or_refused(kind, data):
    with contextlib.suppress(ClientError):
        message = read_message(json.dumps({"type": kind, "data": data}), last_task=9)
        assert getattr(message, "task", None) in (None, *range(10))
        assert isinstance(getattr(message, "text", ""), str)


@pytest.mark.parametrize("text", ["", " a\n", "\x00", "half a pair: \ud800"])
def test_any_text_is_an_action(text):
    assert read_message(json.dumps({"type": "step", "data": {"text": text}}), last_task=None).text == text


@on_a_loop
async def test_unreadable_messages_get_errors_and_an_oversized_one_ends_the_session():
    async with listening(max_message_bytes=10_000) as url, socket_to(url) as raw:
        for message, code in (
            *((text, "INVALID_JSON") for text in ("{", b"\xff", "[" * 9000, "9" * 9000)),
            *((text, "UNKNOWN_TYPE") for text in ("[]", '{"type": "mcp"}')),
        ):
            await raw.send(message)
            assert json.loads(await raw.recv())["data"]["code"] == code
        await raw.send("x" * 10_001)
        await raw.wait_closed()
        assert raw.close_code == websockets.CloseCode.MESSAGE_TOO_BIG


@on_a_loop
async def test_hidden_text_stays_on_the_server_and_a_failure_is_no_reward(caplog):
    async with listening() as url:
        for failing in ("raise", "nan"):
            async with socket_to(url) as raw:
                replies = []
                for kind, data in [("reset", {}), ("step", {"text": "a"}), ("state", {})]:
                    await raw.send(json.dumps({"type": kind, "data": data}))
                    replies.append(json.loads(await raw.recv()))
                await raw.send(json.dumps({"type": "step", "data": {"text": failing}}))
                replies += [json.loads(reply) async for reply in raw]
            assert replies[1]["data"]["observation"]["info"] == {"words": 2, "success": False}
            assert replies[3]["data"]["code"] == "EXECUTION_ERROR" and "SECRET" not in str(replies)
    assert "SECRET" in caplog.text


@on_a_loop
async def test_a_plain_environment_shows_only_success_of_its_info():
    class Telling(Plain):
        def step(self, action):
            return *super().step(action)[:4], {"answer": int(self.number), "success": np.True_}

    async with listening(Telling) as url, client(url) as env:
        with pytest.raises(RuntimeError, match="no numbered tasks"):
            await env.reset(task=0)
        result = await say(env, (await env.reset()).observation["text"].split()[-1])
    assert (result.reward, result.done, result.observation["info"]) == (1, True, {"success": True})


@on_a_loop
async def test_a_hung_call_is_an_error():
    released = threading.Event()

    class Hanging(Diary):
        def begin(self, task):
            if task == 99:
                released.wait()
            return super().begin(task)

    async with listening(Hanging, step_timeout=0.05) as url, client(url) as env:
        with pytest.raises(RuntimeError, match="took too long"):
            await env.reset(task=99)
        released.set()


@on_a_loop
async def test_sessions_are_limited_and_leaving_frees_one():
    async with listening(max_sessions=1) as url:
        for _ in range(3):
            async with client(url) as first, client(url) as second:
                closed = Diary.closed
                await first.reset()
                with pytest.raises(RuntimeError, match="CAPACITY_REACHED"):
                    await second.reset()
            assert await asyncio.to_thread(eventually, lambda before=closed: Diary.closed == before + 1)


@on_a_loop
async def test_an_idle_session_expires_and_frees_its_place():
    async with listening(max_sessions=1, idle_timeout=0.05) as url:
        for _ in range(2):
            async with socket_to(url) as raw:
                assert [message async for message in raw] == [] and "expired" in raw.close_reason


@pytest.mark.parametrize(
    ("token", "headers", "status"),
    [
        (TOKEN, {}, 401),
        (TOKEN, {"Authorization": f"Bearer {TOKEN}x"}, 401),
        (TOKEN, {"Authorization": f"Basic {TOKEN}"}, 401),
        (TOKEN, {"Authorization": f"bearer {TOKEN}", "Origin": "https://example.org"}, 101),
        (None, {"Origin": "https://example.org"}, 403),
        (None, {"Origin": "http://localhost.example.org"}, 403),
        (None, {"Origin": "null"}, 403),
        (None, {"Origin": "http://localhost:3000"}, 101),
    ],
)
@on_a_loop
async def test_who_may_connect(token, headers, status):
    async with listening(token=token) as url:
        try:
            async with socket_to(url, additional_headers=headers) as raw:
                response = raw.response
        except websockets.InvalidStatus as refusal:
            response = refusal.response
    assert response.status_code == status


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "example.org", "127.0.0.1.example.org"])
@pytest.mark.parametrize("token", ["", "short"])
def test_another_address_needs_a_token_before_anything_listens(monkeypatch, host, token):
    monkeypatch.setattr(Server, "listening", lambda *_: pytest.fail("It went on to listen."))
    monkeypatch.setenv("SPICEGYM_SERVE_TOKEN", token)
    with pytest.raises(InputError, match="export SPICEGYM_SERVE_TOKEN="):
        serve(Diary, host=host)
    Server(EnvFactory(Diary), Limits(), host, TOKEN)


def test_mistakes_are_named_at_the_start(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for options, message in [
            ({"port": taken.getsockname()[1]}, "Cannot listen"),
            ({"port": 70_000}, "port must be"),
            ({"max_session": 1}, "Did you mean 'max_sessions'"),
            ({"env_args": {"split": "tset"}}, "Did you mean 'test'"),
        ]:
            with pytest.raises(InputError, match=message):
                serve(Diary, **{"port": 0, **options})
    with pytest.raises(InputError, match=r"must return \(text, info\)"):
        serve("CartPole-v1", port=0)
    monkeypatch.setitem(sys.modules, "websockets", None)
    with pytest.raises(InputError, match=re.escape('pip install ".[serve]"')):
        serve(Diary, port=0)
