"""An agent program plays, is blamed only for its own faults, and is trained through."""

import asyncio
import json
import os
import shlex
import subprocess
import sys
import threading
from pathlib import Path

import httpx
import pytest

import spicegym
from spicegym import InfrastructureError, InputError
from spicegym.agents import GRPO, Runner
from spicegym.benchmarks import compare, evaluate, rescore
from spicegym.cli.commands import app
from spicegym.llm.remote.addresses import Address
from spicegym.model import Model, Reply
from spicegym.recipes import train
from support import Desk, Letters, Plain, Secret, eventually, parrot, same_tensors, weights_of

ROOT = Path(__file__).parents[3]
ASKS = """
import json, os, sys, http.client
link = http.client.HTTPConnection(os.environ["OPENAI_BASE_URL"].split("/")[2])
body = json.dumps({"messages": [{"role": "user", "content": sys.stdin.read()}]})
link.request("POST", "/v1/chat/completions", body, {"x-api-key": os.environ["OPENAI_API_KEY"]})
print(json.load(link.getresponse())["choices"][0]["message"]["content"])
"""
HTTP = httpx.AsyncClient(timeout=60, trust_env=False, verify=False)


def python(code):
    return shlex.join([sys.executable, "-S", "-c", code])


def shell(script):
    return shlex.join(["sh", "-c", script])


def played(env, agent, model=parrot, **settings):
    with Runner(env, model, agent=agent, **settings) as runner:
        ((episode,),) = runner.collect(1)
    return episode


async def post(episode, messages, **more):
    key = {"authorization": f"Bearer {episode.api_key}"}
    return await HTTP.post(
        f"{episode.base_url}/chat/completions", json={"messages": messages, **more}, headers=key
    )


async def chat(episode, messages, **more):
    return (await post(episode, messages, **more)).raise_for_status().json()["choices"][0]["message"]


async def mcp(episode, method, **params):
    request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    headers = {"accept": "application/json, text/event-stream"}
    return (
        (await HTTP.post(episode.mcp_url, json=request, headers=headers)).raise_for_status().json()["result"]
    )


async def act(episode, action):
    return (await mcp(episode, "tools/call", name="act", arguments={"action": action}))["structuredContent"]


def user(text):
    return {"role": "user", "content": text}


async def relay(episode):
    messages, seen = [], {"observation": episode.task, "done": False}
    while not seen["done"]:
        messages.append(user(seen["observation"]))
        messages.append(await chat(episode, messages))
        seen = await act(episode, messages[-1]["content"])


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


def test_a_command_plays_and_is_compared_and_scored_again(tmp_path):
    model = "support:parrot"
    command = ["eval", "support:Plain", "--model", model, "--episodes=3", "--out", str(tmp_path / "a")]
    assert not app([*command, "--agent", python(ASKS)], standalone_mode=False)
    mute = evaluate("support:Plain", model, agent=shell("cat >/dev/null"), episodes=3, out=tmp_path / "b")
    assert (mute.mean_reward, mute.scored) == (0, 3)
    assert compare(tmp_path / "b", tmp_path / "a").better == 3
    assert rescore(tmp_path / "a", out=tmp_path / "c").mean_reward == 1
    for run in "ac":
        line = json.loads((tmp_path / run / "episodes.jsonl").read_text().splitlines()[0])
        ((call,), (turn,)) = line["program"]["calls"], line["turns"]
        assert call["messages"] == [user(turn["observation"])] and call["text"] == turn["action"]


def test_a_relay_draws_the_very_ids_of_the_built_in_loop(tiny):
    model, episodes = spicegym.llm.load(tiny(), precision="fp32"), []
    for agent in (None, relay):
        with Runner(Letters, model, agent=agent, max_new_tokens=8, system_prompt="Be brief.") as runner:
            episodes.append([episode for group in runner.collect(2, 3) for episode in group])
    for own, relayed in zip(*episodes, strict=True):
        assert [(t.prompt, t.reply) for t in own.samples] == [(t.prompt, t.reply) for t in relayed.samples]
        assert (own.reward, own.usage, own.cut_off) == (relayed.reward, relayed.usage, relayed.cut_off)
        assert [call.follows for call in relayed.program.calls] == [None, 0]


def test_each_sequence_of_an_agent_that_rewrites_its_history_is_trained_as_it_was_sampled(tiny):
    async def agent(episode):
        first = await chat(episode, [user(episode.task)], temperature=0, seed=1)
        await chat(episode, [user(episode.task), first, user("More.")])
        await chat(episode, [user(episode.task), first | {"content": "In short."}, user("More.")])
        helpers = await asyncio.gather(*(chat(episode, [user(f"Help {n}.")]) for n in range(2)))
        await act(episode, first["content"] + helpers[0]["content"])
        await chat(episode, [user("Too late to matter.")])

    model, seen = spicegym.llm.load(tiny(), precision="fp32"), []
    with Runner(Secret, model, agent=agent, max_new_tokens=6) as runner:
        (group,) = runner.collect(1, 4)
    assert len({episode.samples[0].reply for episode in group}) > 1
    for episode in group:
        assert [call.follows for call in episode.program.calls] == [None, 0, None, None, None, None]
        first, second = episode.samples[:2]
        assert second.prompt[: len(first.prompt) + len(first.reply) - 1] == first.prompt + first.reply[:-1]

    def loss(logprobs, old_logprobs, advantage):
        seen.append(advantage)
        return -advantage * logprobs

    metrics = GRPO(model, advantage=lambda rewards: [1, 2, 3, 4], loss=loss).step([group])
    assert sorted(seen) == sorted([1, 2, 3, 4] * 5) and metrics["logprob_gap"] < 1e-4
    assert metrics["trained_tokens"] == sum(len(c.tokens.reply) for e in group for c in e.program.calls[:5])


def test_grpo_trains_through_an_agent_and_resumes(tiny, tmp_path):
    settings = {"env": Letters, "model": tiny(), "agent": relay, "max_new_tokens": 4, "eval_episodes": 0}
    settings |= {"tasks_per_step": 1, "group_size": 4, "warmup_steps": 1, "warmup_tasks": 2}
    first = train("grpo", out=tmp_path, steps=1, **settings)
    before = weights_of(first.model)
    with pytest.raises(InputError, match="Pass it again"):
        train("grpo", out=tmp_path, resume=True, steps=2, env=Letters)
    run = train("grpo", out=tmp_path, resume=True, steps=2, **settings)
    assert all(line["trained_tokens"] and line["logprob_gap"] < 0.01 for line in run.metrics[1:])
    assert len(run.metrics) == 3 and not same_tensors(before, weights_of(run.model))
    lines = map(json.loads, (tmp_path / "episodes.jsonl").read_text().splitlines())
    assert {(line["stage"], "program" in line) for line in lines} == {("warm-up", False), ("grpo", True)}
    with pytest.raises(InputError, match="only grpo"):
        train("sft", out=tmp_path / "other", agent=relay)


def test_no_call_of_64_agents_at_once_is_recorded_under_another_episode():
    together = asyncio.Barrier(64)

    async def agent(episode):
        await together.wait()
        replies = await asyncio.gather(*(chat(episode, [user(f"{n} {episode.task}")]) for n in range(2)))
        return replies[0]["content"]

    with Runner(Plain, parrot, agent=agent) as runner:
        episodes = [episode for (episode,) in runner.collect(64)]
    for episode in episodes:
        asked = sorted(call.messages[0]["content"] for call in episode.program.calls)
        assert episode.reward == 1 and asked == [f"{n} {episode.turns[0].observation}" for n in range(2)]


def test_a_key_ends_with_its_episode_and_mcp_shows_only_the_tools():
    given, answers = [], []

    async def agent(episode):
        given.append(episode)
        if len(given) == 2:
            answers.append((await post(given[0], [user("Hello")])).status_code)
            answers.append((await HTTP.post(given[0].mcp_url, json={})).status_code)
            answers.append((await HTTP.get(f"{episode.base_url}/models")).status_code)
            answers.append([tool["name"] for tool in (await mcp(episode, "tools/list"))["tools"]])
            for name in ("reset", "expert_action", "act"):
                answers.append((await mcp(episode, "tools/call", name=name, arguments={}))["isError"])
        for item, count in (("nails", 9), ("screws", 3)):
            await mcp(episode, "tools/call", name="restock", arguments={"item": item, "count": count})
        assert await act(episode, '{"name": "submit", "arguments": {}}') == {
            "observation": "Correct.",
            "done": True,
        }
        assert (await act(episode, "Again."))["done"]
        return "This is no action."

    with Runner(Desk, parrot, agent=agent, concurrency=1, env_args={"code": False}) as runner:
        (group,) = runner.collect(1, 2)
    assert [(e.reward, len(e.turns), e.program.failure) for e in group] == [(1, 3, None)] * 2
    assert answers == [401, 401, 401, ["restock", "submit", "act"], True, True, True]


def test_no_key_of_a_model_reaches_the_agent(monkeypatch):
    for name, value in {"OPENAI_API_KEY": "first-secret", "MINE": "second-secret", "KEPT": "plain"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("HEADER", "Bearer second-secret")
    Address.parse("openai:m@http://127.0.0.1:1#MINE").key_for("http://127.0.0.1:1")
    printed = played(Plain, "env").turns[0].action
    assert "-secret" not in printed and "KEPT=plain" in printed and "OPENAI_API_KEY=spicegym-" in printed


@pytest.mark.parametrize(
    ("script", "failure"),
    [
        ("echo right; exit 3", "exited with status 3"),
        ("kill -9 $$", "was ended by signal 9"),
        ("sleep 600", "took over 1 s"),
        ("yes", "wrote over 1 MiB"),
        ("true", None),
    ],
)
def test_a_failure_is_scored_with_its_stderr_and_leaves_no_process(script, failure):
    detached = "setsid" if sys.platform == "linux" else ""
    agent = shell(f"cat >/dev/null; {detached} sleep 600 & echo $! $$ >&2; {script}")
    episode = played(Letters, agent, agent_timeout=1 if "sleep" in script else 60)
    assert (episode.reward, episode.truncated, episode.info["agent_failed"]) == (0, True, bool(failure))
    assert (episode.program.failure or "").startswith(failure or "") and episode.turns[0].action == ""
    assert [is_running(int(pid)) for pid in episode.program.stderr.split()] == [False, False]


def test_an_agent_that_crashes_or_never_stops_asking_keeps_its_score_so_far():
    async def crashing(episode):
        await act(episode, "abc")
        sys.exit("Gave up.")

    async def asking(episode):
        while True:
            await post(episode, [user("Again")])

    episode = played(Letters, crashing, env_args={"step_rewards": False})
    assert episode.reward == 0.5 and "Gave up." in episode.program.stderr
    program = played(Letters, asking, max_model_calls=3).program
    assert len(program.calls) == 3 and "max_model_calls" in program.failure


def test_waiting_for_the_model_does_not_use_an_agents_time():
    async def slow(messages):
        await asyncio.sleep(1.3)
        return parrot(messages)

    assert played(Plain, relay, slow, agent_timeout=1).reward == 1


def test_an_agent_whose_client_gives_up_on_a_hung_model_gets_no_reward():
    async def hung(messages):
        asked.set()
        await asyncio.Future()

    async def impatient(episode):
        call = asyncio.create_task(chat(episode, [user("Hello")]))
        await asyncio.to_thread(asked.wait)
        await asyncio.wait_for(call, 1.5)

    asked = threading.Event()
    with pytest.raises(InfrastructureError, match="gave up while waiting"):
        played(Plain, impatient, hung, retries=0)


def test_killing_the_run_ends_its_agents(tmp_path):
    agent = shell(f"echo $$ > {tmp_path}/draft; mv {tmp_path}/draft {tmp_path}/pid; sleep 600")
    code = f"import spicegym; spicegym.benchmarks.evaluate('Shop-v0', 'expert', episodes=1, agent={agent!r})"
    with subprocess.Popen([sys.executable, "-c", code]) as run:
        try:
            eventually((tmp_path / "pid").exists, 120)
        finally:
            run.kill()
    eventually(lambda: not is_running(int((tmp_path / "pid").read_text())))


class Broken(Letters):
    def respond(self, action):
        raise OSError("The answer is 42.")


def down(messages):
    raise OSError("The answer is 42.")


@pytest.mark.parametrize(("env", "model"), [(Letters, down), (Broken, parrot)])
def test_a_fault_of_ours_is_an_error_though_the_agent_carries_on(env, model):
    heard = []

    async def agent(episode):
        heard.append((await post(episode, [user("Hello")])).text)
        heard.append(str(await mcp(episode, "tools/call", name="act", arguments={"action": "abc"})))
        return "abc"

    with pytest.raises(InfrastructureError, match="The answer is 42"):
        played(env, agent, model, retries=0)
    assert "answer is" not in "".join(heard)


def test_what_the_gateway_lacks_is_an_error_and_a_malformed_request_is_the_agents(tiny):
    def sending(messages):
        async def agent(episode):
            return (await chat(episode, messages))["content"]

        return agent

    with pytest.raises(InfrastructureError, match="content of type image_url"):
        played(Letters, sending([user([{"type": "image_url", "image_url": {}}])]), retries=0)
    with pytest.raises(InputError, match="does not fit"):
        played(Letters, sending([user("Hello " * 30)]), tiny(), max_context=8)
    assert "400" in played(Letters, sending([{"content": "No role."}])).program.stderr


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        ("no-such-program agent.py", "is no program"),
        ("", "is no program"),
        ("python 'agent.py", "cannot be read"),
        ("python agent.py | tee log", "No shell"),
        (parrot, "async function"),
        (shlex.join([sys.executable, "-S", "absent.py"]), "before it read its task.*absent.py"),
        (python("import absent"), "No module named"),
    ],
)
def test_an_agent_that_cannot_start_stops_the_run_and_frees_its_folder(agent, message, tmp_path):
    with pytest.raises(InputError, match=message):
        evaluate(Plain, parrot, agent=agent, concurrency=2, out=tmp_path)
    assert not (tmp_path / "config.toml").exists()


def test_settings_that_cannot_hold_are_refused_or_warned_of(caplog):
    class Noting(Model):
        name = "noting"

        async def reply(self, request):
            requests.append(request)
            return Reply("abc")

    async def agent(episode):
        own = {"temperature": 0.2, "max_tokens": 7, "stop": "!", "response_format": {"type": "json_object"}}
        await chat(episode, [{"role": "developer", "content": "Mine."}, user("Hello")], **own)

    requests = []
    played(Letters, agent, Noting(), system_prompt="The run's.")
    Noting.name = "openai:m@http://127.0.0.1:1"
    played(Letters, agent, Noting(), max_new_tokens=5)
    local, served = (request.sampling for request in requests)
    assert (local.temperature, local.max_new_tokens, local.stop, local.extra_body) == (1, 7, ("!",), {})
    assert requests[0].chat() == [{"role": "system", "content": "The run's.\n\nMine."}, user("Hello")]
    assert (served.max_new_tokens, served.extra_body) == (5, {"response_format": {"type": "json_object"}})
    assert "a temperature of its own" in caplog.text and caplog.text.count("response_format") == 1
    with pytest.raises(InputError, match="needs --agent"):
        evaluate(Plain, parrot, agent_timeout=5)
    with pytest.raises(InputError, match="ray"):
        evaluate(Plain, parrot, agent=agent, ray="local")


def test_a_run_folder_pins_the_agents_script_and_holds_no_secret_of_its_command(tmp_path):
    (script := tmp_path / "agent.sh").write_text("cat")
    arguments = {
        "agent": f"env MY_API_KEY=hunter2hunter2 sh {script}",
        "episodes": 1,
        "out": tmp_path / "run",
    }
    evaluate(Plain, parrot, **arguments)
    assert "hunter2" not in (tmp_path / "run/config.toml").read_text()
    assert evaluate(Plain, parrot, resume=True, **arguments).scored == 1
    script.write_text("cat; echo")
    with pytest.raises(InputError, match=r"agent\.sh has changed"):
        evaluate(Plain, parrot, resume=True, **arguments)


def test_the_command_in_someone_elses_run_is_not_run_unasked(tmp_path):
    (tmp_path / "config.toml").write_text(f'recipe = "grpo"\n[settings]\nagent = "touch {tmp_path}/ran"\n')
    with pytest.raises(InputError, match="pass agent again"):
        train("grpo", out=tmp_path, resume=True)


def test_the_checkouts_agents_folder_does_not_hide_the_sdk(monkeypatch):
    monkeypatch.chdir(ROOT)
    code = "import agents.mcp, experiments; print(agents.__file__, experiments.__name__)"
    origin, neighbour = played(Plain, shlex.join([sys.executable, "-c", code])).turns[0].action.rsplit(" ", 1)
    assert "site-packages" in origin and neighbour == "experiments"


def test_without_the_sdk_the_checkouts_agents_folder_does_not_stand_in_for_it():
    ran = subprocess.run(
        [sys.executable, "-S", "-c", "import agents"], cwd=ROOT, capture_output=True, text=True
    )
    assert ran.stderr.endswith("ModuleNotFoundError: No module named 'agents'\n")
