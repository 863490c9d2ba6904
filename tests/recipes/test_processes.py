"""Several learner processes, as `accelerate launch` starts them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import support
from spicegym.llm.remote.launching import free_port
from spicegym.recipes import train
from spicegym.runs.folder import RunFolder
from spicegym.training import checkpoint
from support import weights_of

pytestmark = pytest.mark.distributed

LETTERS = f"{support.__file__}:Letters"
SMALL = {"tasks_per_step": 3, "group_size": 3, "max_new_tokens": 4, "eval_episodes": 3, "precision": "fp32"}
# Small passes, so that the processes have unequal numbers of them.
SMALL |= {"learning_rate": 0.001, "micro_batch_tokens": 16, "max_grad_norm": 1e9}
MODES = {"ddp": ["--multi_gpu"], "fsdp": ["--use_fsdp"]}


def launch(mode, *runs):
    """One launch for all of `runs`, as starting takes far longer than they do."""
    code = "import json, sys, spicegym.recipes as r\nfor run in json.loads(sys.argv[1]): r.train(**run)"
    script = Path(runs[0]["out"]).with_name("program.py")
    script.write_text(code)
    command = [sys.executable, "-m", "accelerate.commands.launch", *MODES[mode], "--num_processes", "2"]
    command += ["--main_process_ip", "127.0.0.1", "--main_process_port", str(free_port())]
    variables = os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(
        [*command, script, json.dumps(runs)], env=variables, capture_output=True, text=True, timeout=400
    )
    assert done.returncode == 0, done.stderr[-6000:]


def optimizer_of(path):
    return checkpoint.load_part(RunFolder(path), "optimizer")


def lines(path, name):
    return [json.loads(line) for line in (path / name).read_text().splitlines()]


@pytest.mark.parametrize("mode", MODES)
def test_two_processes_give_the_gradients_of_one_and_resume(mode, tiny, tmp_path, serve):
    def run(name, **settings):
        return {
            "recipe": "grpo",
            "out": str(tmp_path / name),
            "env": LETTERS,
            "model": tiny(),
            **SMALL,
            **settings,
        }

    served = {"sampler": serve().spec, "max_staleness": 1, "steps": 3, "lora_rank": 2, "kl_weight": 0.1}
    paired = {"recipe": "sweet-rl", "env": f"{support.__file__}:Secret", "steps": 1, "warmup_steps": 0}
    paired["require_premises"] = False
    valued = {"recipe": "dreamgym", "learner": "ppo", "recorded_episodes": 1, "real_training_steps": 2}
    valued |= {"steps": 0, "warmup_steps": 0, "eval_episodes": 0}
    dense = {"recipe": "hero", "steps": 1, "collected_tasks": 3, "reward_model_steps": 1, "premise_tasks": 4}
    dense |= {"eval_episodes": 0, "require_premises": False}
    launch(
        mode,
        run("dense", **dense),
        run("paired", **paired),
        run("valued", **valued),
        run("first", steps=1),
        run("whole", steps=3, gradient_checkpointing=True),
        run("resumed", steps=2),
        run("resumed", steps=3, resume=True),
        run("served", **served),
        run("bf16", steps=2, precision="bf16"),
    )
    alone = train(**run("alone", steps=1))
    # After one step, Adam's first moment is a tenth of the gradient.
    torch.testing.assert_close(
        optimizer_of(tmp_path / "first"), optimizer_of(alone.path), atol=1e-7, rtol=1e-3
    )
    assert lines(tmp_path / "first", "episodes.jsonl") == lines(alone.path, "episodes.jsonl")
    (metrics,) = lines(tmp_path / "first", "metrics.jsonl")
    assert metrics["grad_norm"] == pytest.approx(alone.metrics[0]["grad_norm"], rel=1e-4) != 0

    norms = [
        [line["grad_norm"] for line in lines(path, "metrics.jsonl") if line["stage"] == "critic"]
        for path in (tmp_path / "paired", train(**run("paired alone", **paired)).path)
    ]
    assert norms[0] == pytest.approx(norms[1], rel=1e-3) and min(norms[0]) > 0

    errors = [line["value_loss"] for line in train(**run("valued alone", **valued)).metrics]
    assert [line["value_loss"] for line in lines(tmp_path / "valued", "metrics.jsonl")] == pytest.approx(
        errors, rel=1e-3
    )

    train(**run("dense alone", **dense))
    shared, own = (
        json.loads((tmp_path / name / "summary.json").read_text()) for name in ("dense", "dense alone")
    )
    assert shared["figures"] == own["figures"] and len(own["figures"]) == 1

    whole = weights_of(tmp_path / "whole" / "model")
    torch.testing.assert_close(weights_of(tmp_path / "resumed" / "model"), whole, atol=0, rtol=0)
    fewer = train(**run("first", steps=3, resume=True))
    torch.testing.assert_close(weights_of(fewer.model), whole, atol=2e-4, rtol=0)
    assert [line["step"] for line in lines(tmp_path / "served", "metrics.jsonl")] == [1, 2, 3]
    assert all(
        line["grad_norm"] and line["logprob_gap"] < 0.05 for line in lines(tmp_path / "bf16", "metrics.jsonl")
    )
