"""Recipes that sample on a server: its double, and the real engine where one is named."""

import json

import pytest
import torch
from transformers import AutoModelForCausalLM

import support
from spicegym import InfrastructureError, InputError, llm
from spicegym.agents import GRPO
from spicegym.concurrency import run_sync
from spicegym.model import Sampling
from spicegym.recipes import PRESETS, train
from support import REAL_MODEL, configured, real_server, same_tensors, weights_of

LETTERS = f"{support.__file__}:Letters"
SMALL = {"tasks_per_step": 1, "group_size": 4, "max_new_tokens": 4, "eval_episodes": 0, "precision": "fp32"}


@pytest.fixture
def run(tiny, tmp_path):
    def run(server, name="run", **settings):
        settings = {**SMALL, "learning_rate": 0.01, "max_staleness": 0, "steps": 4, **settings}
        return train("grpo", out=tmp_path / name, env=LETTERS, model=tiny(), sampler=server.spec, **settings)

    return run


def served_gap(spec, folder):
    """How far a server's own weights, with no adapter named, are from a saved model."""
    model = llm.load(spec)
    model.sampling = Sampling(max_new_tokens=4)
    tokens = run_sync(model.ask("Hello", seed=3)).tokens
    with torch.no_grad():
        logits = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)(
            torch.tensor([tokens.prompt + tokens.reply[:-1]])
        ).logits[0, -len(tokens.reply) :]
    expected = logits.log_softmax(-1)[range(len(tokens.reply)), tokens.reply]
    return (expected - torch.tensor(tokens.logprobs)).abs().max().item()


@pytest.mark.parametrize("kind", ["sglang", "vllm"])
def test_one_server_serves_run_after_run_and_keeps_the_last_weights(serve, run, tiny, kind):
    server = serve(kind)
    for lora_rank in (0, 2, 0):
        result = run(server, f"{lora_rank}-{len(server.calls)}", lora_rank=lora_rank, steps=3)
        assert all(line["logprob_gap"] < 1e-4 and line["staleness"] == 0 for line in result.metrics)
        assert served_gap(server.spec, result.model) < 1e-4 < served_gap(server.spec, tiny())
        assert not server.adapters and not (result.path / ".weights").exists()


@pytest.mark.parametrize("bound", [1, 2])
def test_sampling_goes_on_while_the_learner_trains_within_the_bound(serve, run, monkeypatch, bound):
    server, learn = serve(), GRPO._learn

    def waits_for_later_samples(self, groups):
        # Eight replies a step, after the one that tests the server.
        wanted = 1 + 8 * min(int(groups[0][0].group) + 1 + bound, 5)
        assert support.eventually(lambda: sum("rid" in body for body in server.bodies("generate")) == wanted)
        return learn(self, groups)

    monkeypatch.setattr(GRPO, "_learn", waits_for_later_samples)
    metrics = run(server, steps=5, max_staleness=bound).metrics
    assert [line["staleness"] for line in metrics] == [min(step, bound) for step in range(5)]
    assert metrics[0]["logprob_gap"] < 1e-4 < metrics[-1]["logprob_gap"]


@pytest.mark.parametrize("fault", ["down", "ignores_updates", "admin_key"])
def test_a_fault_leaves_a_checkpoint_that_resumes_on_another_server(serve, run, monkeypatch, tmp_path, fault):
    whole, server, learn = run(serve(), "whole"), serve(), GRPO.step

    def breaks_the_server(self, groups):
        if self.model.version == 1:
            setattr(server, fault, True)
        return learn(self, groups)

    monkeypatch.setattr(GRPO, "step", breaks_the_server)
    with pytest.raises((InfrastructureError, InputError), match=server.url):
        run(server, server_patience=0.1, retries=0, share_gpu=True)
    kept = (tmp_path / "run" / "metrics.jsonl").read_text()
    resumed = run(serve(), resume=True)
    assert [json.loads(line) for line in kept.splitlines()] == resumed.metrics[:2]
    assert same_tensors(weights_of(whole.model), weights_of(resumed.model))


def test_a_secret_in_an_address_never_reaches_a_run_folder(tmp_path):
    url = "http://me:SECRET@127.0.0.1:1"
    for arguments in ({"sampler": f"sglang:{url}"}, {"env_args": {"reasoner": f"openai:m@{url}"}}):
        with pytest.raises(InputError, match="password"):
            train("grpo", out=tmp_path / "run", **arguments)
    with pytest.raises(InputError, match="cannot hold a key"):
        train("grpo", out=tmp_path / "run", sampler="sglang", server_args="--api-key SECRET")
    assert not (tmp_path / "run").exists()


def test_a_server_that_is_down_at_the_start_leaves_the_folder_free(serve, run):
    server = serve()
    server.down = True
    with pytest.raises(InfrastructureError):
        run(server, server_patience=0)
    assert len(run(serve(), steps=1).metrics) == 1


@pytest.mark.parametrize("preset", PRESETS)
def test_a_preset_is_valid(preset, tiny):
    assert configured(preset, model=tiny()).settings.steps > 100


WAYS = {
    "folder": {},
    "broadcast": {"weights_via": "broadcast"},
    "lora": {"lora_rank": 4, "lora_modules": "q_proj,k_proj,v_proj,o_proj"},
}


@pytest.mark.parametrize("kind", ["sglang", "vllm"])
@pytest.mark.parametrize("way", WAYS)
def test_grpo_trains_through_a_real_engine_over_two_turns(kind, way, tmp_path, caplog):
    if (kind, way) == ("vllm", "broadcast") and not torch.cuda.is_available():
        pytest.skip("vLLM takes a broadcast only over NCCL")
    spec = real_server(kind)
    settings = {
        **SMALL,
        **WAYS[way],
        "steps": 3,
        "max_staleness": 0,
        "temperature": 1.5,
        "learning_rate": 2e-4,
    }
    result = train("grpo", out=tmp_path, env=LETTERS, model=REAL_MODEL, sampler=spec, **settings)
    assert all(line["trained_tokens"] and line["logprob_gap"] < 0.01 for line in result.metrics)
    left, moved = served_gap(spec, result.model), served_gap(spec, REAL_MODEL)
    print(
        f"gap {max(line['logprob_gap'] for line in result.metrics):.1e}, then {left:.1e}; moved {moved:.2g}"
    )
    assert left < 0.01 < moved
    assert "merged" not in caplog.text


@pytest.mark.parametrize("kind", ["sglang", "vllm"])
def test_spice_trains_through_a_real_engine(kind, tmp_path):
    spec = real_server(kind)
    settings = {**SMALL, "group_size": 2, "steps": 1, "warmup_steps": 1, "lora_rank": 4, "max_staleness": 0}
    result = train("spice", out=tmp_path, sampler=spec, lora_modules="q_proj,v_proj", **settings)
    assert result.metrics[-1]["stage"] == "self-play" and result.metrics[-1]["logprob_gap"] < 0.01
    assert served_gap(spec, result.model) < 0.01 < served_gap(spec, REAL_MODEL)
