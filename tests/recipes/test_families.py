"""A step of `spicegym train grpo` on each family, through the real SGLang server where one is named."""

import pytest

from spicegym.agents import centred
from spicegym.recipes import grpo, train
from support import REAL_MODEL, real_server

FAMILIES = {
    "SPICE-Corpus-v0": {"passage_words": 40},
    "Principia-Math-v0": {},
    "ToolUse-Calc-v0": {"max_turns": 2},
    "ColBench-Backend-v0": {"max_turns": 2},
    "Shop-v0": {"max_turns": 2},
    "NanoGPT-Speedrun-v0": {"max_turns": 1},
}


@pytest.mark.parametrize("env", FAMILIES)
def test_grpo_takes_a_step_through_real_sglang(env, tmp_path, monkeypatch):
    # Replies this short all earn the same, and a group of equal rewards would train nothing.
    monkeypatch.setattr(grpo, "centred", lambda rewards: centred([rewards[0] + 1, rewards[1]]))
    settings = {"steps": 1, "tasks_per_step": 1, "group_size": 2, "max_new_tokens": 3, "eval_episodes": 0}
    settings |= {"precision": "fp32", "lora_rank": 4, "lora_modules": "q_proj,v_proj"}
    sampler = real_server("sglang")
    run = train(
        "grpo", out=tmp_path, env=env, env_args=FAMILIES[env], model=REAL_MODEL, sampler=sampler, **settings
    )
    (step,) = run.metrics
    print(step)
    assert (step["episodes"], step["errors"]) == (2, 0) and step["logprob_gap"] < 0.01
    assert step["trained_tokens"] == step["sampled_tokens"] > 0 and step["grad_norm"] > 0
