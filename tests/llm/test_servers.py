"""Servers that fail, and what must never be sent to one."""

import asyncio
import contextlib
import os
import pickle
import socket
import subprocess
import sys
from collections import Counter
from dataclasses import replace

import pytest

import server_double
from spicegym import InfrastructureError, InputError, llm
from spicegym.agents import GRPO, Runner
from spicegym.benchmarks import evaluate
from spicegym.concurrency import run_sync
from spicegym.llm.remote.addresses import Address
from spicegym.llm.remote.balancer import Balancer
from spicegym.model import Request, Sampling, in_turns
from support import TEMPLATE, Desk, Letters, eventually, save_tiny_model

both_engines = pytest.mark.parametrize("kind", ["sglang", "vllm"])


@pytest.fixture
def connect(tiny, tmp_path):
    opened = []

    def connect(spec, **settings):
        settings = {"precision": "fp32", "weights_folder": str(tmp_path / "weights"), **settings}
        opened.append(llm.load(tiny(), sampler=spec, **settings))
        return opened[-1]

    yield connect
    for model in opened:
        model.close()


def asking(model, prompt="Hello", tokens=4):
    return model.reply(Request([{"role": "user", "content": prompt}], Sampling(tokens), seed=1))


def train_once(model):
    with Runner(Letters, model, max_new_tokens=4, seed=model.version) as runner:
        return GRPO(model, learning_rate=0.01).step(runner.collect(1, 4))


@pytest.mark.parametrize(
    ("spec", "meant"),
    [
        ("sglang:localhost:30000/", "sglang:http://localhost:30000"),
        ("vllm:http://a:1/v1, http://b:2,http://a:1", "vllm:http://a:1,http://b:2"),
        ("openai:org/m:8b@https://host", "openai:org/m:8b@https://host/v1"),
        ("openai:m@2024@https://host/api/chat/completions", "openai:m@2024@https://host/api"),
    ],
)
def test_addresses_are_read_as_people_write_them(spec, meant):
    assert str(Address.parse(spec)) == meant


@pytest.mark.parametrize(
    "spec",
    [
        *("sglang:", "sglang:ftp://a", "vllm:http://a:99999", "openai:gpt", "openai:@http://a"),
        *("sglang:http://me:SECRET@a", "openai:m@https://me:SECRET@a", "openai:https://me:SECRET@a"),
        "openai:m@https://a/v1?key=SECRET",
    ],
)
def test_a_bad_address_is_refused_and_a_secret_in_it_is_not_repeated(spec):
    with pytest.raises(InputError) as raised:
        llm.load(spec)
    assert "SECRET" not in str(raised.value)


@both_engines
@pytest.mark.parametrize("fault", [429, 500, 503, "drop", "abort"])
def test_a_passing_fault_does_not_change_the_reply(serve, connect, kind, fault):
    server = serve(kind)
    model = connect(server.spec)
    clean = run_sync(asking(model))
    server.faults += [fault, fault]
    assert run_sync(asking(model)) == clean and not server.faults


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (500, "with 500: It went wrong"),
        (400, "with 400"),
        ("abort", "gave up"),
        ("garbage", "cannot be read"),
    ],
)
def test_a_lasting_fault_is_an_error_and_never_a_reward(serve, connect, fault, message):
    server = serve()
    model = connect(server.spec, server_patience=0.2)
    server.faults += [fault] * 50
    with Runner(Letters, model, retries=0) as runner, pytest.raises(InfrastructureError, match=message):
        runner.collect(1)
    assert len(server.faults) > 40


def test_a_server_that_hangs_is_timed_out(serve):
    server = serve()
    server.faults += [2.0] * 5
    with pytest.raises(InfrastructureError, match=r"no reply in 0\.1 s"):
        run_sync(asking(llm.load(server.spec, server_timeout=0.1, server_patience=0)))


def test_a_server_that_is_down_is_named(connect):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(InfrastructureError, match=f"{url} cannot be reached"):
            connect(f"sglang:{url}", server_patience=0.2)


@both_engines
@pytest.mark.parametrize("lora_rank", [0, 2])
def test_a_restarted_server_gets_the_weights_again(serve, connect, kind, lora_rank):
    server = serve(kind)
    model = connect(server.spec, lora_rank=lora_rank)
    before = run_sync(asking(model))
    train_once(model)
    after = run_sync(asking(model))
    assert after.tokens.version == 1 and after.tokens.logprobs != before.tokens.logprobs
    server.restart()
    assert run_sync(asking(model)) == after
    assert train_once(model)["logprob_gap"] < 1e-4 and len(server.adapters) == bool(lora_rank)


@both_engines
@pytest.mark.parametrize("lora_rank", [0, 2])
def test_an_update_that_is_accepted_and_ignored_stops_sampling(serve, connect, kind, lora_rank):
    server = serve(kind)
    model = connect(server.spec, lora_rank=lora_rank)
    server.ignores_updates = True
    train_once(model)
    with pytest.raises(InfrastructureError, match="does not hold version 1"):
        run_sync(asking(model))


@pytest.mark.parametrize(("is_reused", "learning_rate"), [(False, 5e-4), (True, 5e-4), (False, 2e-5)])
def test_an_update_that_is_taken_in_part_stops_sampling(serve, connect, is_reused, learning_rate):
    server = serve()
    if is_reused:
        train_once(connect(server.spec))
    model, server.skips = connect(server.spec), "layers.1."
    with Runner(Letters, model, max_new_tokens=4) as runner:
        GRPO(model, learning_rate=learning_rate).step(runner.collect(1, 4))
    with pytest.raises(InfrastructureError, match="from the learner's"):
        run_sync(asking(model))


@both_engines
def test_a_server_that_a_killed_run_left_asleep_is_woken(serve, connect, kind):
    server = serve(kind)
    server.asleep, server.paused = True, kind == "vllm"
    assert run_sync(asking(connect(server.spec, server_patience=0))).text


def test_an_older_sglang_is_not_woken_while_it_is_awake(serve, connect):
    server = serve()
    server.info = {"version": "0.5.23"}
    assert run_sync(asking(connect(server.spec))).text and not server.has_crashed


def test_an_update_waits_for_a_scheduler_that_still_holds_its_last_batch(serve, connect):
    server = serve()
    model, server.holds_a_batch = connect(server.spec), True
    assert max(train_once(model)["logprob_gap"] for _ in range(2)) < 1e-4
    routes = [route for route, _ in server.calls]
    assert routes[routes.index("/update_weights_from_disk") + 1] == "/flush_cache"


def test_a_refused_flush_is_an_error(serve, connect):
    server = serve("vllm")
    model = connect(server.spec)
    server.refuses_flush = True
    train_once(model)
    with pytest.raises(InfrastructureError, match="refused /reset_prefix_cache"):
        run_sync(asking(model))
    assert not server.paused


def test_a_server_without_lora_gets_merged_weights(serve, connect, caplog):
    model = connect(serve(lora=False).spec, lora_rank=2)
    assert max(train_once(model)["logprob_gap"] for _ in range(3)) < 1e-4
    assert caplog.text.count("adapter merged") == 1


@both_engines
def test_a_shared_gpu_is_the_learners_during_its_step_alone(serve, connect, kind):
    server = serve(kind)
    model = connect(server.spec, share_gpu=True)
    with model.learning():
        assert server.asleep
    assert not server.asleep
    assert max(train_once(model)["logprob_gap"] for _ in range(2)) < 1e-4


def test_sglang_releases_its_weights_only_if_it_keeps_a_copy_and_must_be_able_to_release(serve, connect):
    for keeps_copy, tags in ((False, ["kv_cache"]), (True, ["kv_cache", "weights"])):
        server = serve()
        server.info["enable_weights_cpu_backup"] = keeps_copy
        with connect(server.spec, share_gpu=True).learning():
            pass
        assert server.bodies("memory_occupation")[-2:] == [{"tags": tags}] * 2
    server.info["enable_memory_saver"] = False
    with pytest.raises(InputError, match="--enable-memory-saver"):
        connect(server.spec, share_gpu=True)


@both_engines
def test_a_server_that_cannot_be_trained_through_is_refused(serve, connect, kind, tmp_path):
    with pytest.raises(InputError, match="which is not the model"):
        connect(serve(kind, save_tiny_model(tmp_path / "other", "qwen3")).spec)
    with pytest.raises(InputError, match="before the temperature"):
        connect(serve(kind, tempered=False).spec)
    server = serve(kind)
    server.tokenizer.add_tokens(["herons"])
    with pytest.raises(InputError, match="which is not the model"):
        connect(server.spec)
    assert not server.bodies("generate")


def test_ids_and_lengths_are_checked_before_they_are_sent(serve, connect):
    server = serve(context=128)
    model = connect(server.spec)
    tokens = run_sync(asking(model, "x" * 95, tokens=500)).tokens
    assert len(tokens.prompt + tokens.reply) == 122
    sent = len(server.calls)
    model.chat._tokenizer.add_tokens(["Hello"])
    with pytest.raises(InputError, match="outside the model's vocabulary"):
        run_sync(asking(model, "Hello again"))
    assert len(server.calls) == sent


def test_a_chat_reply_may_fill_what_is_left_of_the_context(serve):
    tokens = run_sync(asking(llm.load(serve(context=128).spec), "x" * 100, tokens=500)).tokens
    assert len(tokens.prompt + tokens.reply) == 128


@both_engines
def test_a_request_that_is_given_up_is_aborted(serve, connect, kind):
    server = serve(kind)
    model = connect(server.spec)
    server.faults.append(3.0)

    async def give_up():
        request = asyncio.ensure_future(asking(model))
        while server.faults:
            await asyncio.sleep(0.01)
        request.cancel()

    run_sync(give_up())
    sent = server.bodies("generate")[-1]
    assert eventually(lambda: server.aborted == [sent.get("rid") or sent["request_id"]])


def test_a_group_and_its_turns_stay_on_one_of_several_servers(serve, connect):
    servers = serve(), serve()
    model = connect(f"sglang:{servers[0].url},{servers[1].url}")
    train_once(model)
    for server in servers:
        server.calls.clear()
    with Runner(Letters, model, max_new_tokens=2, seed=5) as runner:
        assert GRPO(model).step(runner.collect(4, 3))["logprob_gap"] < 1e-4
    openings = [[tuple(b["input_ids"][:25]) for b in s.bodies("generate") if "rid" in b] for s in servers]
    assert all(openings) and sum(map(len, openings)) == 24 and not set(openings[0]) & set(openings[1])


class Briefed(Letters):
    """Every task opens with the same words."""

    conversation_so_far = ({"role": "system", "content": "Be brief."},)

    def begin(self, task):
        self.task_shown = super().begin(task)
        return "Hello."

    def respond(self, action):
        return replace(super().respond(action), observation=self.task_shown)


@pytest.mark.parametrize("concurrency", [1, 12])
def test_groups_are_spread_though_all_open_alike(serve, concurrency):
    servers = serve(), serve()
    spec = f"sglang:{servers[0].url},{servers[1].url}"
    with Runner(Briefed, spec, max_new_tokens=2, concurrency=concurrency) as runner:
        runner.collect(4, 3)
    chats = [[body["messages"] for body in server.bodies("completions")] for server in servers]
    tasks = [Counter(chat[-1]["content"] for chat in own if len(chat) > 2) for own in chats]
    assert [list(own.values()) for own in tasks] == [[3, 3], [3, 3]] and list(map(len, chats)) == [12, 12]


@pytest.mark.parametrize(("waiting", "homes"), [(3, "baba"), (40, "bbbb")])
def test_new_groups_pass_a_server_only_if_it_clearly_lags(waiting, homes):
    def request(group):
        return Request(in_turns("Hello."), Sampling(), 0, group=group)

    def home_of(group):
        with balancer.server_for(request(group)) as server:
            return server

    balancer = Balancer("ab")
    with contextlib.ExitStack() as unanswered:
        for _ in range(waiting):
            unanswered.enter_context(balancer.server_for(request("slow")))
        assert [home_of(group) for group in "1234"] == list(homes)
        assert home_of("slow") == "a"


def test_outside_a_group_conversations_are_spread_and_their_turns_follow():
    def server_for(*said):
        messages = [{"role": "system", "content": "Judge."}, *in_turns(*said)]
        with balancer.server_for(Request(messages, Sampling(), 0)) as server:
            return server

    balancer = Balancer("abc")
    assert [server_for(question) for question in "123451"] == list("abcaba")
    assert server_for("3", "yes", "why?") == server_for("3", "yes", "why?", "so", "and?") == "c"


@both_engines
@pytest.mark.parametrize("route", ["engine", "openai"])
def test_an_engines_template_decides_where_tools_go_and_whether_a_reply_is_a_thought(serve, kind, route):
    def played(template):
        server = serve(kind, context=2048)
        server.tokenizer.chat_template = template
        spec = server.spec if route == "engine" else f"openai:tiny@{server.url}"
        with Runner(Desk, spec, env_args={"max_turns": 1, "split": "all"}, max_new_tokens=3) as runner:
            (turn,) = runner.collect(1)[0][0].turns
        body = next(b for b in reversed(server.bodies("completions")) if b["max_tokens"] == 3)
        return "tools" in body, "Add to the stock" in body["messages"][0]["content"], bool(turn.thinking)

    assert played(TEMPLATE) == (False, True, False)
    assert played("{{ tools | tojson }}" + TEMPLATE + "<think>\n") == (True, False, True)


def test_keys_come_from_the_environment_and_reach_no_file_or_message(serve, connect, monkeypatch, tmp_path):
    server = serve()
    monkeypatch.setenv("OPENAI_API_KEY", "SECRET-1\n")
    model = pickle.loads(pickle.dumps(llm.load(f"openai:tiny@{server.url}#OPENAI_API_KEY")))
    evaluate(Letters, model, episodes=1, max_new_tokens=1, out=tmp_path / "run")
    assert server.keys == {"SECRET-1"} and b"SECRET" not in pickle.dumps(model)
    assert not any("SECRET" in path.read_text() for path in (tmp_path / "run").iterdir())
    monkeypatch.setenv("SGLANG_ADMIN_API_KEY", "SECRET-2")
    with pytest.raises(InputError, match=r"401: Unauthorized: \[key\].*SGLANG_ADMIN_API_KEY"):
        connect(server.spec)


def is_running(pid_file):
    try:
        os.kill(int(pid_file.read_text()), 0)
    except ProcessLookupError:
        return False
    return True


@both_engines
def test_a_launched_server_is_trained_through_and_stopped(connect, monkeypatch, tmp_path, kind):
    monkeypatch.setenv(f"SPICEGYM_{kind.upper()}_COMMAND", f"{sys.executable} {server_double.__file__}")
    model = connect(kind, server_args=["--pid-file", str(tmp_path / "pid")])
    assert max(train_once(model)["logprob_gap"] for _ in range(2)) < 1e-4 and is_running(tmp_path / "pid")
    model.close()
    assert not is_running(tmp_path / "pid") and not list((tmp_path / "weights").iterdir())


def test_a_launched_server_does_not_outlive_a_killed_owner(tmp_path):
    server = f"sh -c 'echo $$ > {tmp_path}/new; mv {tmp_path}/new {tmp_path}/pid; exec sleep 300'"
    code = (
        "from spicegym.llm.remote.launching import *\n"
        "launched('sglang', Served('m', 'float32', None), TrainableSettings()).__enter__()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", code], env=os.environ | {"SPICEGYM_SGLANG_COMMAND": server}
    ) as owner:
        started = eventually((tmp_path / "pid").exists)
        owner.kill()
    assert started and eventually(lambda: not is_running(tmp_path / "pid"))


def test_a_workers_error_is_quoted_however_much_follows_it(connect, monkeypatch):
    monkeypatch.setenv("SPICEGYM_VLLM_COMMAND", "sh -c 'echo Worker OSError: no room; seq 50' sh")
    with pytest.raises(InfrastructureError, match=r"OSError: no room\n43\n"):
        connect("vllm")


def test_a_server_that_dies_as_it_starts_is_quoted_without_its_key(connect, monkeypatch):
    monkeypatch.setenv("SPICEGYM_SGLANG_COMMAND", "echo No GPU:")
    with pytest.raises(InfrastructureError, match=r"(?s)ended as it started.*No GPU.*admin-api-key \[key\]"):
        connect("sglang")


def test_a_server_that_never_comes_up_is_given_up_after_the_timeout(connect, monkeypatch):
    monkeypatch.setenv("SPICEGYM_VLLM_COMMAND", "sh -c 'exec sleep 300' sh")
    with pytest.raises(InfrastructureError, match="not ready after server_timeout"):
        connect("vllm", server_timeout=0.5)
