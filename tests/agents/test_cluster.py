"""Ray runs in network and process namespaces of its own, so it can reach nothing and leave nothing behind."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import torch

import support
from spicegym.recipes import train
from support import weights_of

pytestmark = pytest.mark.distributed

SETTINGS = {"steps": 3, "tasks_per_step": 2, "group_size": 3, "max_new_tokens": 4, "eval_episodes": 0}
SETTINGS |= {"precision": "fp32", "learning_rate": 1e-4}


@pytest.fixture(scope="module")
def isolated():
    command = ["unshare", "--net", "--pid", "--kill-child", "--mount-proc"]
    command += ["--map-root-user"] * bool(os.geteuid())
    if not shutil.which("unshare") or subprocess.run([*command, "true"]).returncode:
        pytest.skip("this user cannot make a network namespace")
    return command


def test_a_run_on_two_nodes_survives_the_loss_of_one(isolated, tiny, tmp_path):
    program = Path(__file__).with_name("ray_program.py")
    with tempfile.TemporaryDirectory() as short_path:  # Ray's sockets go in it.
        variables = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_TMPDIR": short_path, "OMP_NUM_THREADS": "1"}
        variables |= {
            "PYTHONPATH": os.pathsep.join(map(str, Path(support.__file__).parents[:2])),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        done = subprocess.run(
            [*isolated, sys.executable, program, tiny(), tmp_path, json.dumps(SETTINGS)],
            env=os.environ | variables,
            capture_output=True,
            text=True,
            timeout=400,
        )
    assert done.returncode == 0, done.stderr[-6000:]
    findings = json.loads(next(line for line in done.stdout.splitlines() if line.startswith("{")))
    assert findings["alive"] == [False, True] and findings["nodes_that_played"] == 2
    assert findings["children_from_driver"] and all(findings["children_from_driver"])
    assert len(findings["data"][0]) == 4 and findings["data"][0] == findings["data"][1]

    alone = train("grpo", out=tmp_path / "alone", env=support.Letters, model=tiny(), **SETTINGS)
    assert (tmp_path / "run" / "episodes.jsonl").read_text() == (alone.path / "episodes.jsonl").read_text()
    torch.testing.assert_close(
        weights_of(tmp_path / "run" / "model"), weights_of(alone.model), atol=2e-5, rtol=0
    )
