"""Generated tasks are the released ones wherever stored results depend on that."""

import hashlib

import gymnasium as gym
import pytest

from spicegym.benchmarks import evaluate
from spicegym.envs.composed.aggregate import AggregateEnv
from spicegym.tasks.splits import as_in_format

# Of the prompts of seeds 0 to 59 in release 0.1.0, on the train side and the test side.
RELEASED = [
    ("Principia-Math-v0", {}, "4b547f61dbaf", "7ef60fbd2578"),
    ("Principia-Math-v0", {"level": 2}, "927ce77ae196", "a2d03ba0d228"),
    ("OptimalThinking-v0", {}, "9f2a076dcde4", "e1dc1dcba082"),
    ("Judge-v0", {}, "17eda779be03", "b9305f1606ad"),
    ("Aggregate-v0", {}, "915693fd1b79", "3c533b354e19"),
]


def digest(name, **arguments):
    env = gym.make(name, **arguments)
    return hashlib.sha256("".join(env.reset(seed=seed)[0] for seed in range(60)).encode()).hexdigest()[:12]


@pytest.mark.parametrize(("name", "arguments", "train", "test"), RELEASED)
def test_a_run_of_format_1_keeps_its_tasks(name, arguments, train, test):
    with as_in_format(1):
        assert [digest(name, split=side, **arguments) for side in ("train", "test")] == [train, test]


@pytest.mark.parametrize(("name", "arguments", "_", "test"), RELEASED[:3])
def test_new_runs_have_the_same_test_tasks(name, arguments, _, test):
    assert digest(name, split="test", **arguments) == test


def test_attempts_that_were_recorded_in_format_1_are_still_pools(tmp_path):
    with as_in_format(1):
        evaluate("Principia-Math-v0", "expert", split="train", episodes=8, samples=2, out=tmp_path)
    env = AggregateEnv(episodes=tmp_path, candidates=2)
    for task in range(8):
        env.reset(options={"task": task})
        assert env.step(env.expert_action())[1] == 1
