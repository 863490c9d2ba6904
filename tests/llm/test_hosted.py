"""Hosted APIs, on a loopback mock that answers as their documentation says they do."""

import email.utils
import json
import random
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import gymnasium as gym
import pytest
import stamina

from spicegym import InfrastructureError, InputError, llm
from spicegym.agents import Runner
from spicegym.benchmarks import evaluate, rescore
from spicegym.concurrency import run_sync
from spicegym.llm.remote.addresses import Address
from spicegym.llm.remote.endpoint import retry_after
from support import Desk, Letters, Plain

DESK = {"code": False, "max_turns": 3, "split": "all"}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(body)
        self.server.keys.add(self.headers.get("Authorization"))
        status, answer, headers = (*self.server.answer(body), {})[:3]
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def api():
    """`api(answer)` serves a function from a request's body to a status, a body and perhaps headers."""
    started = []

    def api(answer):
        started.append(server := ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        server.answer, server.requests, server.keys = answer, [], set()
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        server.spec = f"openai:m@{server.url}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        return server

    yield api
    for server in started:
        server.shutdown()
        server.server_close()


def saying(content=None, ending="stop", **more):
    return 200, {"choices": [{"message": {"content": content, **more}, "finish_reason": ending}]}


def refusing(message, status=400, **more):
    return status, {"error": {"message": message, **more}}


def parrot(body):
    return saying(body["messages"][0]["content"].split()[-1])


def in_order(*answers):
    left = list(answers)
    return lambda body: left.pop(0) if left else parrot(body)


def call(number, name, arguments, **more):
    return {
        "id": f"call_{number}",
        "type": "function",
        "function": {"name": name, "arguments": arguments},
        **more,
    }


def clerk(body):
    """Four calls at once, of which two fail, and then a fifth."""
    if len(body["messages"]) > 1:
        return saying(None, "tool_calls", tool_calls=[call(5, "submit", "")])
    listed = [
        call(1, "restock", '{"item": "nails", "count": 9}', extra_content={"google": "signed"}),
        call(2, "restock", '{"item": "nails", "count": '),
        call(3, "order", "{}"),
        call(4, "restock", '{"item": "screws", "count": 3}'),
    ]
    return saying(
        "I will run ```submit()``` later.", "tool_calls", tool_calls=listed, reasoning_content="Both."
    )


def test_every_call_is_run_and_answered_in_order_and_tools_are_described_once(api):
    server = api(clerk)
    with Runner(Desk, server.spec, env_args=DESK) as runner:
        ((episode,),) = runner.collect(1)
    assert episode.reward == 1 and episode.turns[0].thinking == "Both." not in episode.turns[0].action
    assert json.dumps(server.requests[1]).count("Add to the stock") == 1
    _, said, *answers = server.requests[1]["messages"]
    assert said["reasoning_content"] == "Both." and said["tool_calls"][0]["extra_content"] == {
        "google": "signed"
    }
    assert all(isinstance(json.loads(entry["function"]["arguments"]), dict) for entry in said["tool_calls"])
    assert [(m["role"], m["tool_call_id"]) for m in answers] == [("tool", f"call_{n}") for n in (1, 2, 3, 4)]
    assert [m["content"][:18] for m in answers[:3]] == ["50", "Error: That call c", "Error: Unknown too"]
    assert answers[3]["content"] == "20\nThe code beside these calls was not run."


def test_a_run_with_calls_and_thinking_is_kept_whole_resumed_and_scored_again(api, tmp_path):
    fails = [True]
    server = api(lambda body: refusing("down", 500) if fails and len(body["messages"]) > 1 else clerk(body))
    run = {"env_args": DESK, "out": tmp_path / "run", "resume": True, "server_patience": 0, "retries": 0}
    with pytest.raises(InfrastructureError):
        evaluate(Desk, server.spec, **run)
    fails.clear()
    assert evaluate(Desk, server.spec, **run).mean_reward == 1
    assert len(server.requests) == 3 and server.requests[2] == server.requests[1]
    first = json.loads((tmp_path / "run" / "episodes.jsonl").read_text())["turns"][0]
    assert first["thinking"] == "Both." and len(first["tool_calls"]) == len(first["tool_results"]) == 4
    assert rescore(tmp_path / "run").mean_reward == 1 and len(server.requests) == 3


def test_a_model_that_takes_no_tools_has_them_described_in_words(api):
    server = api(lambda body: refusing("m does not support tools") if "tools" in body else saying("Hm."))
    assert evaluate(Desk, server.spec, env_args=DESK | {"max_turns": 1}).scored == 1
    assert "Add to the stock" in server.requests[-1]["messages"][0]["content"]


@pytest.mark.parametrize("shows_tools", [True, False])
def test_tools_that_llama_cpps_template_drops_are_described_in_words(api, monkeypatch, shows_tools):
    def answer(body):
        prompt = json.dumps(body if shows_tools else body["messages"])
        return 200, {"prompt": prompt} | saying("Hm.")[1]

    def list_models(handler):
        handler.send_response(200)
        handler.end_headers()
        handler.wfile.write(b'{"data": [{"owned_by": "llamacpp"}]}')

    monkeypatch.setattr(Handler, "do_GET", list_models, raising=False)
    server = api(answer)
    evaluate(Desk, server.spec, env_args=DESK | {"max_turns": 2})
    _, *sent = server.requests
    assert [("tools" in body, json.dumps(body).count("Add to the stock")) for body in sent] == [
        (shows_tools, 1)
    ] * 2


def test_reasoning_that_was_cut_off_has_no_answer_and_is_not_sent_back(api):
    server = api(lambda body: saying(None, "length", reasoning_content="abc"))
    result = evaluate(Letters, server.spec, episodes=1)
    assert (result.mean_reward, result.cut_off, result.errors) == (0, 1, 0)
    assert server.requests[1]["messages"][1] == {"role": "assistant", "content": ""}


@pytest.mark.parametrize(
    ("sampled", "limit"), [(8, "max_new_tokens=8"), (5, "the end of the model's context")]
)
def test_the_warning_names_the_limit_that_cut_a_reply_off(api, caplog, sampled, limit):
    usage = {"usage": {"prompt_tokens": 3, "completion_tokens": sampled}}
    server = api(lambda body: (200, saying("a", "length")[1] | usage))
    evaluate(Letters, server.spec, episodes=1, max_new_tokens=8)
    assert f"cut off at {limit}." in caplog.text


def reasoning_model(body):
    if "max_tokens" in body:
        return refusing("Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
    for field in ("temperature", "stop", "top_p"):
        if field in body:
            return refusing(f"Unsupported parameter: '{field}' is not supported with this model.")
    if "seed" in body:
        return 422, {"detail": [{"type": "extra_forbidden", "loc": ["body", "seed"]}]}
    return saying(body["messages"][0]["content"].split()[-1] + "END and more")


def test_our_defaults_never_fail_a_request_and_nothing_is_left_out_in_silence(api, caplog):
    server = api(reasoning_model)
    result = evaluate(Plain, server.spec, episodes=8, retries=0, stop="END", max_new_tokens=77)
    assert (result.mean_reward, result.errors) == (1, 0) and server.requests[-1][
        "max_completion_tokens"
    ] == 77
    assert [caplog.text.count(f"refuses {field},") for field in ("temperature", "stop", "seed")] == [1, 1, 1]


@pytest.mark.parametrize("setting", [{"temperature": 0.7}, {"top_p": 0.9}, {"extra_body": {"seed": 1}}])
def test_a_users_setting_that_is_refused_stops_the_run(api, setting):
    with pytest.raises(InputError, match=r"refuses the setting (temperature|top_p|seed)"):
        evaluate(Plain, api(reasoning_model).spec, episodes=2, **setting)


def test_settings_reach_the_api_and_a_second_role_has_its_own(api, tmp_path):
    agent, judge = api(parrot), api(lambda body: saying("<score>9</score>"))
    own = {"temperature": 0.3, "max_new_tokens": 4000, "reasoning_effort": "low", "extra_body": {"top_k": 5}}
    arguments = {"env": "Principia-Math-v0", "mode": "pointwise", "judge": {"model": judge.spec, **own}}
    settings = {"top_p": 0.9, "reasoning_effort": "high", "extra_body": {"verbosity": "low"}}
    for _ in range(2):
        evaluate(
            "Judged-v0", agent.spec, env_args=arguments, episodes=1, out=tmp_path, resume=True, **settings
        )
    ((asked,), (judged,)) = agent.requests, judge.requests
    assert [asked.get(k) for k in ("top_p", "reasoning_effort", "verbosity", "top_k")] == [
        0.9,
        "high",
        "low",
        None,
    ]
    fields = ("temperature", "max_tokens", "reasoning_effort", "top_k", "top_p")
    assert [judged.get(key) for key in fields] == [0.3, 4000, "low", 5, None]
    with pytest.raises(InputError, match="for a second role"):
        evaluate(Plain, arguments["judge"])
    with pytest.raises(InputError, match="Did you mean 'temperature'"):
        gym.make("ToolUse-Retail-v0", user={"model": judge.spec, "temprature": 1})


def test_a_key_goes_only_to_the_address_that_it_belongs_to(api, monkeypatch):
    home, named, stranger = api(parrot), api(parrot), api(parrot)
    monkeypatch.setenv("OPENAI_API_KEY", "first")
    monkeypatch.setenv("OTHER_KEY", "second")
    monkeypatch.setenv("OPENAI_BASE_URL", home.url)
    for spec in (home.spec, f"{named.spec}#OTHER_KEY", stranger.spec):
        run_sync(llm.load(spec).ask("Hi", 0))
    assert [server.keys for server in (home, named, stranger)] == [
        {"Bearer first"},
        {"Bearer second"},
        {None},
    ]
    monkeypatch.delenv("OPENAI_BASE_URL")
    urls = ("https://api.openai.com/v1", "http://api.openai.com/v1", "https://api.openai.com.example/v1")
    assert [Address("openai", (url,)).key_for(url) for url in urls] == ["OPENAI_API_KEY", "", ""]
    with pytest.raises(InputError, match="is not set"):
        llm.load(f"{named.spec}#NO_SUCH_KEY")
    with pytest.raises(InputError, match="#VARIABLE"):
        run_sync(llm.load(api(lambda body: refusing("Who?", 401)).spec).ask("Hi", 0))


def test_a_long_retry_after_holds_back_every_request_and_ends_nothing(api):
    arrivals = []

    def limited(body):
        arrivals.append(time.monotonic())
        return (*refusing("Slow down", 429), {"Retry-After": "1"}) if len(arrivals) == 1 else parrot(body)

    model = llm.load(api(limited).spec, server_patience=0)
    assert evaluate(Plain, model, episodes=3, concurrency=1, retries=0).mean_reward == 1
    assert arrivals[1] - arrivals[0] >= 1
    date = email.utils.formatdate(time.time() + 600, usegmt=True)
    asked = [retry_after({"retry-after": text}) for text in (date, "soon", "inf", "-1")]
    assert asked == [pytest.approx(600, abs=60), 0, 0, 0]


def test_a_rate_limit_outlasts_the_patience_but_a_spent_quota_stops_the_run(api):
    server = api(in_order(*[refusing("Slow down", 429)] * 3))
    assert evaluate(Plain, server.spec, episodes=1, retries=0, server_patience=0).mean_reward == 1
    with pytest.raises(InfrastructureError, match="429"):
        evaluate(
            Plain,
            api(lambda _: refusing("Never", 429)).spec,
            episodes=1,
            server_timeout=0.3,
            server_patience=0,
        )
    with pytest.raises(InputError, match="No credit"):
        evaluate(Plain, api(lambda _: refusing("No credit", 429, code="insufficient_quota")).spec, episodes=1)


@pytest.mark.parametrize(
    "fault",
    [
        refusing("Your prompt was flagged"),
        refusing("Moderated", 403),
        refusing("Request too large for m on tokens per min", 429),
        saying(None),
        saying("", "content_filter"),
        refusing("The provider is down", 200, code=502),
        refusing("No such thing", 200, code=400),
    ],
)
def test_one_bad_answer_fails_one_episode_and_is_never_a_score(api, fault):
    result = evaluate(Plain, api(in_order(fault)).spec, episodes=4, retries=0, server_patience=0)
    assert (result.errors, result.scored, result.mean_reward) == (1, 3, 1)


def test_an_error_inside_a_200_is_retried_like_any_other(api):
    server = api(
        in_order(refusing("Overloaded", 200, code=503), refusing("Slow", 200, type="rate_limit_error"))
    )
    assert evaluate(Plain, server.spec, episodes=1, retries=0).mean_reward == 1


def test_retries_are_counted_but_not_logged_and_leave_a_users_own_alone(api, caplog):
    state, server = random.getstate(), api(lambda _: refusing("Down", 503))
    with pytest.raises(InfrastructureError, match="503: Down") as failure:
        run_sync(llm.load(server.spec, server_patience=2).ask("Hi", 0))
    assert len(server.requests) > 1 and f"tried {len(server.requests)} times" in str(failure.value)
    assert not caplog.records and random.getstate() == state
    with pytest.raises(ZeroDivisionError):
        stamina.RetryingCaller(attempts=2, wait_max=0)(ZeroDivisionError, lambda: 1 / 0)
    assert [record.name for record in caplog.records] == ["stamina"]
