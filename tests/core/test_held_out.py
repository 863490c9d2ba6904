"""Episodes say where their task came from, and those of a test split never become training data."""

import itertools
import json
import shutil

import gymnasium as gym
import pytest

from spicegym import InputError, Outcome, TextEnv
from spicegym.agents import SFT, Runner
from spicegym.benchmarks import evaluate
from spicegym.llm import load
from spicegym.recipes import make_data, train


class Books(TextEnv):
    num_tasks = 12

    def begin(self, task):
        self.task_source = f"book {task // 4}" * (1 + 50 * (task >= 8))
        return f"Question {task} of the {self.split} side."

    def respond(self, action):
        return Outcome(action == "a")

    def expert_action(self):
        return "a"


BOOKS = f"{Books.__module__}:Books"


def recorded(out, **options):
    said = itertools.cycle("ab")
    evaluate(BOOKS, lambda _: next(said), samples=2, concurrency=1, out=out, **options)
    return out


def lines_of(run):
    return [json.loads(line) for line in (run / "episodes.jsonl").read_text().splitlines()]


def test_a_record_names_its_split_and_source(tmp_path):
    lines = lines_of(recorded(tmp_path))
    assert {line["split"] for line in lines} == {"test"} and lines[0]["source"] == "book 0"
    assert len({line["source"] for line in lines}) == 3 and len(lines[-1]["source"]) <= 80


@pytest.mark.parametrize("env", ["Aggregate-v0", "Judge-v0"])
@pytest.mark.parametrize("split", [None, "all"])
def test_held_out_episodes_give_no_training_tasks(env, split, tmp_path):
    run, old = recorded(tmp_path / "run", split=split), tmp_path / "old"
    shutil.copytree(run, old)
    bare = ({k: v for k, v in line.items() if k not in ("split", "source")} for line in lines_of(run))
    (old / "episodes.jsonl").write_text("".join(json.dumps(line) + "\n" for line in bare))
    for episodes in (run, old, shutil.copy(run / "episodes.jsonl", tmp_path / "renamed.jsonl")):
        with pytest.raises(InputError, match="split=train"):
            gym.make(env, episodes=episodes, env=Books, split="train")
    assert evaluate(env, "expert", env_args={"episodes": run}).success_rate == 1
    assert gym.make(env, episodes=recorded(tmp_path / "fair", split="train"), split="train").reset()


def test_no_recipe_trains_on_the_test_side(tmp_path, tiny):
    run, inner = recorded(tmp_path / "run"), {"env": BOOKS, "env_args": {"split": "test"}}
    for recipe, env, arguments in [
        ("grpo", BOOKS, {"split": "test"}),
        ("sft", lambda: Books(split="test"), {}),
        ("agglm", "Aggregate-v0", {"episodes": run, "split": "all"}),
        ("j1", "Judge-v0", {"episodes": run, "split": "all"}),
    ]:
        with pytest.raises(InputError, match="never trained on"):
            train(recipe, env=env, env_args=arguments, model=tiny(), out=tmp_path / "trained")
    learner = SFT(load(tiny()))
    for env, arguments in [
        (Books, {"split": "test"}),
        ("Aggregate-v0", {"episodes": run}),
        ("Judge-v0", inner),
        ("Mix-v0", {"envs": {"books": inner}}),
    ]:
        with Runner(env, "expert", env_args=arguments) as runner, pytest.raises(InputError, match="never"):
            learner.step(runner.collect(1))


def test_a_test_runs_logs_are_no_corpus_table_or_seeds(tmp_path, tiny):
    run = recorded(tmp_path / "runs/test")
    copy = shutil.copy(run / "episodes.jsonl", tmp_path / "chats.jsonl")
    for recipe, options in [
        ("spice", {"env_args": {"corpus": run}}),
        ("rlhi", {"env_args": {"tasks": copy, "reward_model": "mine"}}),
        ("sft", {"traces": run / "replies.jsonl"}),
    ]:
        with pytest.raises(InputError, match="never trained on"):
            train(recipe, model=tiny(), out=tmp_path / "trained", **options)
    with pytest.raises(InputError, match="never trained on"):
        make_data("rewire", model=str, input=run, out=tmp_path / "data")
