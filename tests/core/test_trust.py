"""A folder that someone sent starts no code, and a user's own still does."""

import json

import gymnasium as gym
import pytest
import tomli_w

from spicegym import InputError
from spicegym.benchmarks import evaluate, rescore, write_report
from spicegym.recipes import make_data, train
from spicegym.runs.config import read_config

CODE = """
from pathlib import Path
from spicegym.envs.shop.env import ShopEnv
Path(__file__).with_suffix(".ran").touch()
class Mine(ShopEnv): ...
"""


@pytest.fixture
def sent(tmp_path, monkeypatch):
    """`sent(**changes)` is a run whose config has them, with mine.py beside it."""
    monkeypatch.chdir(tmp_path)
    evaluate("Shop-v0", "expert", episodes=1, env_args={"split": "train"}, out=(run := tmp_path / "sent/run"))
    line = json.loads((run / "episodes.jsonl").read_text())
    turn = line["turns"][0] | {"action": "search[nothing]", "reward": 0}
    lost = line | {"sample": 1, "success": False, "reward": 0, "turns": [turn]}
    with (run / "episodes.jsonl").open("a") as log:  # A judge needs a pair.
        print(json.dumps(lost), file=log)
    (tmp_path / "sent/mine.py").write_text(CODE)

    def sent(whole=None, **changes):
        (run / "config.toml").write_text(tomli_w.dumps(whole or read_config(run / "config.toml") | changes))
        return run

    return sent


@pytest.mark.parametrize(
    "changes",
    [
        {"env": "sent/mine.py:Mine"},
        {"env": "builtins:dict"},
        {"env": "json.decoder:Shop-v0"},
        {"env": "Mix-v0", "env_args": {"envs": {"sent/mine.py:Mine": 1}}},
        {"env": "Judged-v0", "env_args": {"env": "Shop-v0", "judge": {"model": "sent/mine.py:Mine"}}},
        {"env": "ToolUse-Calc-v0", "env_args": {"sandbox": "unsafe-local"}},
        {"env": "Judged-v0", "env_args": {"judge": "openai:m@URL#MY_KEY"}},
    ],
)
def test_no_reader_of_a_sent_run_starts_its_code(sent, changes):
    run = sent(**changes)
    for read in (
        rescore,
        lambda run: gym.make("Judge-v0", episodes=run, reference=True),
        lambda run: gym.make("Aggregate-v0", episodes=run),
    ):
        with pytest.raises(InputError, match="not known to be yours"):
            read(run)
    write_report(run)
    assert not run.with_name("mine.ran").exists()


def test_nor_does_resuming_it(sent):
    with pytest.raises(InputError, match="pass env again"):
        train("igsp", out=sent({"recipe": "igsp", "env": "Shop-v0,sent/mine.py:Mine"}), resume=True)
    with pytest.raises(InputError, match="pass model again"):
        make_data("rewire", out=sent({"recipe": "rewire", "model": "sent/mine.py:Mine"}), resume=True)


def test_code_that_the_user_names_or_keeps_is_run(sent, tmp_path, monkeypatch):
    assert rescore(sent(env="sent/mine.py:Mine"), env="sent/mine.py:Mine").success_rate == 1
    (tmp_path / "mine.py").write_text(CODE)
    assert rescore(sent(env=f"{tmp_path}/mine.py:Mine")).success_rate == 1
    evaluate("sent/mine.py:Mine", "expert", episodes=1, out="own")
    monkeypatch.chdir(tmp_path / "own")
    assert rescore(".").success_rate == 1
