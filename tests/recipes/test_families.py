"""GRPO takes a step on each family through each real engine, where one is named."""

import pytest

from spicegym import llm
from spicegym.agents import GRPO, Runner
from spicegym.concurrency import run_sync
from spicegym.llm.local.scoring import score
from spicegym.model import Request, Sampling
from support import REAL_MODEL, real_server

FAMILIES = {
    "SPICE-Corpus-v0": {"passage_words": 40},
    "Principia-Math-v0": {},
    "ToolUse-Calc-v0": {"max_turns": 2},
    "ColBench-Backend-v0": {"max_turns": 2},
    "Shop-v0": {"max_turns": 2},
    "NanoGPT-Speedrun-v0": {"max_turns": 1},
}
ROUNDING = 1e-3


@pytest.fixture(scope="module", params=["real sglang", "real vllm"])
def model(request):
    """One for all, since opening it costs more than a step."""
    adapter = {"lora_rank": 4, "lora_modules": "q_proj,v_proj"}
    model = llm.load(REAL_MODEL, sampler=real_server(request.param.split()[1]), precision="fp32", **adapter)
    yield model
    model.close()


def favour_the_first(group):
    """Replies this short all earn the same, and a group of equal rewards would train nothing."""
    return [episode.reward + (episode is group[0]) for episode in group]


def served_reply(model):
    request = Request([{"role": "user", "content": "Hello"}], Sampling(max_new_tokens=3), seed=0)
    return run_sync(model.reply(request)).tokens


def learners_gap(model, tokens):
    """How far the learner's present weights are from those that drew `tokens`."""
    (logprobs,) = score(model.network, [tokens])
    return (logprobs - logprobs.new_tensor(tokens.logprobs)).abs().max().item()


@pytest.mark.parametrize("env", FAMILIES)
def test_grpo_takes_a_step_through_the_engine(model, env):
    with Runner(env, model, env_args=FAMILIES[env], max_new_tokens=3) as runner:
        (group,) = runner.collect(tasks=1, group_size=2)
    assert [(e.error, len(e.turns)) for e in group] == [(None, FAMILIES[env].get("max_turns", 1))] * 2

    before = served_reply(model)
    step = GRPO(model, learning_rate=1e-3, transform=favour_the_first).step([group])
    after = served_reply(model)
    assert step["trained_tokens"] == sum(episode.sampled_tokens for episode in group)
    assert step["logprob_gap"] < ROUNDING and step["grad_norm"] > 0
    assert after.version == before.version + 1
    assert learners_gap(model, after) < ROUNDING < learners_gap(model, before)
