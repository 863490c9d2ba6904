"""What every back end does. The real engines join in when SPICEGYM_TEST_SGLANG or _VLLM names one."""

import asyncio
import re
import uuid

import pytest

from spicegym import llm
from spicegym.agents import Runner
from spicegym.concurrency import gather, run_sync, wait_for
from spicegym.errors import ContextOverflowError
from spicegym.llm.chat import TRIAL_TOOL
from spicegym.llm.local.scoring import score
from spicegym.llm.remote.engine import Job
from spicegym.model import Request, Sampling, in_turns
from support import REAL_MODEL, Letters, real_server

ENGINES = ["sglang", "vllm", "real sglang", "real vllm"]
TRAINABLE = ["local", *(f"sampler {engine}" for engine in ENGINES)]
ALL = [*TRAINABLE, *(f"{use} {engine}" for use in ("chat", "openai") for engine in ENGINES)]


@pytest.fixture(scope="module")
def real_models():
    """Opened once, as that takes far longer than a test."""
    opened = {}
    yield opened
    for model in opened.values():
        model.close()


@pytest.fixture
def model(request, tiny, real_models):
    use, *engine = request.param.split()
    if use == "local":
        yield llm.load(tiny(), precision="fp32")
    elif engine[0] == "real":
        if request.param not in real_models:
            real_models[request.param] = open_model(use, REAL_MODEL, real_server(engine[1]))
        yield real_models[request.param]
    else:
        model = open_model(use, tiny(), request.getfixturevalue("serve")(engine[0]).spec)
        yield model
        model.close()


def open_model(use, name, spec):
    if use == "sampler":
        return llm.load(name, sampler=spec, precision="fp32")
    return llm.load(spec if use == "chat" else f"openai:{name}@{spec.partition(':')[2]}/v1")


def reply(model, seed=1, prompt="Tell a long story.", **settings):
    sampling = Sampling(**{"max_new_tokens": 4, **settings})
    return model.reply(Request([{"role": "user", "content": prompt}], sampling, seed))


@pytest.mark.parametrize("model", ALL, indirect=True)
def test_a_seed_fixes_a_reply_and_greedy_needs_none(model):
    texts = [r.text for r in run_sync(gather(reply(model, seed, temperature=1.5) for seed in (1, 2, 1)))]
    assert texts[0] == texts[2] != texts[1]
    first, second = run_sync(gather(reply(model, seed, temperature=0) for seed in (1, 2)))
    assert first.text == second.text != ""


@pytest.mark.parametrize("model", ALL, indirect=True)
def test_the_limit_cuts_a_reply_off_and_a_stop_string_ends_it(model):
    whole = run_sync(reply(model, max_new_tokens=8))
    stop = next(c for c in whole.text[2:] if c.isascii() and c.isprintable())
    stopped = run_sync(reply(model, max_new_tokens=8, stop=[stop]))
    assert whole.cut_off and not stopped.cut_off
    assert stopped.text == whole.text.partition(stop)[0]


@pytest.mark.parametrize("model", ALL, indirect=True)
def test_any_text_is_a_prompt_unless_it_is_too_long(model):
    assert run_sync(reply(model, prompt="é\ud800 \U0001f336\0", max_new_tokens=1)).cut_off
    for too_long in (reply(model, prompt="word " * 40_000), reply(model, max_context=5)):
        with pytest.raises(ContextOverflowError):
            run_sync(too_long)


@pytest.mark.parametrize("model", [name for name in ALL if name == "local" or "real" in name], indirect=True)
def test_a_small_top_p_leaves_only_the_likeliest_token(model):
    greedy = run_sync(reply(model, temperature=0)).text
    assert run_sync(reply(model, temperature=1.5, top_p=0.001)).text == greedy
    assert run_sync(reply(model, temperature=1.5)).text != greedy


@pytest.mark.parametrize(
    "model", [f"{use} {e}" for use in ("chat", "openai") for e in ENGINES[2:]], indirect=True
)
def test_tools_that_an_engines_template_leaves_out_stay_in_the_prompt(model):
    request = Request(
        in_turns("Tools: " + "long " * 200), Sampling(1), 0, [TRIAL_TOOL], tool_manual="long " * 200
    )
    assert run_sync(model.reply(request)).usage.prompt > 200


@pytest.mark.parametrize("model", TRAINABLE, indirect=True)
@pytest.mark.parametrize("temperature", [0, 0.6])
def test_the_learner_gives_each_turn_the_samplers_log_probabilities(model, temperature):
    with Runner(Letters, model, max_new_tokens=3, temperature=temperature) as runner:
        ((episode,),) = runner.collect(1)
    first, second = (turn.tokens for turn in episode.turns)
    assert second.prompt[: len(first.prompt) + 2] == first.prompt + first.reply[:2]
    for tokens, logprobs in zip((first, second), score(model.network, [first, second]), strict=True):
        assert logprobs.tolist() == pytest.approx(tokens.logprobs, abs=1e-3)


@pytest.mark.parametrize("model", ["sampler real sglang", "sampler real vllm"], indirect=True)
def test_an_abort_ends_its_own_request_and_no_other(model):
    (engine,) = model.sampler._fleet.engines
    prompt = model.chat.prompt(Request(in_turns("Count to 1000: 1, 2, 3, 4, 5, 6,"), Sampling(), 0))
    endless, short = Job(prompt + model.chat.reply_ids("1, 2, 3,")[:-1], 1500, 0, 0), Job(prompt, 3, 0, 0)

    async def abort_one():
        running = asyncio.ensure_future(engine._generate(endless, name := uuid.uuid4().hex))
        alone = await engine.generate(short)
        beside, _ = await asyncio.gather(engine.generate(short), engine.abort(name))
        return await running, alone, beside

    aborted, alone, beside = wait_for(abort_one())
    assert aborted.ending == "abort" and len(aborted.ids) < 1500 and beside.ids == alone.ids


@pytest.mark.parametrize("model", ["sampler real vllm"], indirect=True)
def test_vllm_says_which_nccl_it_has(model):
    (engine,) = model.sampler._fleet.engines
    assert re.fullmatch(r"2\.\d+\.\d+", wait_for(engine.nccl_version()))


@pytest.mark.parametrize("model", [f"chat {engine}" for engine in ENGINES], indirect=True)
def test_an_engine_gives_ids_and_log_probabilities_without_a_tokenizer(model):
    tokens = run_sync(reply(model)).tokens
    assert len(tokens.reply) == len(tokens.logprobs) == 4 < len(tokens.prompt) and max(tokens.logprobs) <= 0
