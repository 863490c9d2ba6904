"""Schedules, validation, the best checkpoint, resampling, metrics and distillation."""

import json
import math

import pytest
import torch

import spicegym
import support
from spicegym import InputError, llm
from spicegym.agents import GRPO
from spicegym.agents.learners.learner import Learner
from spicegym.concurrency import Worker
from spicegym.recipes import Recipe, RLSettings, grpo_learner, train
from spicegym.training.ahead import playing_ahead
from support import same_tensors, save_tiny_model, weights_of

SMALL = {"tasks_per_step": 2, "group_size": 4, "max_new_tokens": 5, "eval_episodes": 0, "learning_rate": 0.01}


class Spelling(spicegym.TextEnv):
    """The share of a reply that is letters. The test split rewards the opposite."""

    num_tasks = 20

    def begin(self, task):
        return f"{self.split} {task}"

    def respond(self, action):
        share = sum(letter.isascii() and letter.isalpha() for letter in action) / max(1, len(action))
        return spicegym.Outcome(
            1 - share if self.split == "test" else share, info={"letters": share, "note": "x"}
        )


class Endless(Spelling):
    num_tasks = None

    def begin(self, task):
        return f"{self.split} {task % 5000}"


class Alike(Spelling):
    num_tasks = None

    def begin(self, task):
        return "Guess."


class Few(Spelling):
    num_tasks = 5

    def expert_action(self):
        return "ab"


class MostlyHopeless(Spelling):
    def begin(self, task):
        self.counts = task % 4 == 0
        return super().begin(task)

    def respond(self, action):
        return spicegym.Outcome(self.counts * sum(action.encode()) / 1000)


@pytest.fixture
def run(tiny, tmp_path):
    def run(name="run", recipe="grpo", **settings):
        return train(recipe, out=tmp_path / name, **{"env": Spelling, "model": tiny(), **SMALL, **settings})

    return run


def lines_of(run, name):
    return [json.loads(line) for line in (run.path / name).read_text().splitlines()]


def prompts(episodes, stage):
    return {episode["turns"][0]["observation"] for episode in episodes if episode["stage"] == stage}


def stop_at(step):
    def stop(metrics):
        if metrics["step"] == step:
            raise KeyboardInterrupt

    return stop


@pytest.mark.parametrize(
    ("settings", "shares"),
    [
        ({}, [1, 1, 1, 1, 1]),
        ({"lr_warmup_steps": 4}, [0.25, 0.5, 0.75, 1, 1]),
        ({"lr_schedule": "linear"}, [1, 0.8, 0.6, 0.4, 0.2]),
        ({"lr_schedule": "cosine", "lr_warmup_steps": 2}, [0.5, 1, 1, 0.75, 0.25]),
    ],
)
def test_the_optimiser_follows_the_schedule_also_when_resumed(run, monkeypatch, settings, shares):
    step, rates = GRPO.step, []
    monkeypatch.setattr(
        GRPO, "step", lambda self, g: rates.append(self.optimizer.param_groups[0]["lr"]) or step(self, g)
    )
    with pytest.raises(KeyboardInterrupt):
        run(steps=5, checkpoint_every=1, callbacks=stop_at(3), **settings)
    logged = [line["learning_rate"] for line in run(steps=5, resume=True).metrics]
    assert logged == rates == pytest.approx([0.01 * share for share in shares])


def test_a_warm_up_keeps_its_own_rate_and_is_not_validated(run):
    done = run(
        env=support.Letters, steps=2, warmup_steps=2, warmup_tasks=2, lr_schedule="linear", eval_every=1
    )
    assert [line["learning_rate"] for line in done.metrics] == [1e-4, 1e-4, 0.01, 0.005]
    assert ["validation/mean_reward" in line for line in done.metrics] == [False, False, True, True]
    (validated,) = {episode["task"] for episode in lines_of(done, "evaluations.jsonl")}
    assert validated not in {episode["task"] for episode in lines_of(done, "episodes.jsonl")}


@pytest.mark.parametrize(("env", "count"), [(Spelling, 4), (Endless, 32)])
def test_validation_tasks_are_of_the_training_split_and_never_trained_on(run, env, count):
    done = run(env=env, steps=11, eval_every=4, eval_episodes=3)
    assert [line["step"] for line in done.metrics if "validation/success_rate" in line] == [4, 8, 11]
    assert {line["episodes"] for line in done.metrics} == {8}
    held_out, trained = lines_of(done, "evaluations.jsonl"), prompts(lines_of(done, "episodes.jsonl"), "grpo")
    validated = prompts(held_out, "validation")
    assert len(validated) == count and not validated & trained
    assert all(prompt.startswith("train") for prompt in validated)
    tested = [(episode["stage"], episode["step"]) for episode in held_out if episode["split"] == "test"]
    assert tested == [("test, before", 0)] * 3 + [("test, after", 11)] * 3


def test_validation_is_never_pointed_at_the_tasks_of_an_evaluation(run):
    def method(training, settings):
        training.evaluate("elsewhere", split="test")
        training.stage("own", 1, grpo_learner(training, settings), training.batches(training.runner()))

    done = run(recipe=Recipe(method, RLSettings), eval_every=1, eval_episodes=2)
    assert {prompt.split()[0] for prompt in prompts(lines_of(done, "evaluations.jsonl"), "validation")} == {
        "train"
    }


@pytest.mark.parametrize(
    ("recipe", "settings"),
    [
        ("early-experience", {"demonstrations": 40, "method": "imitation"}),
        (
            "dreamgym",
            {"recorded_episodes": 60, "warmup_steps": 3, "experience_model": "retrieval", "check_every": 0},
        ),
    ],
)
def test_a_recording_gives_no_validation_task_to_a_learner(run, monkeypatch, recipe, settings):
    step, learned = Learner.step, set()

    def noting(self, groups):
        learned.update(episode.turns[0].observation for group in groups for episode in group)
        return step(self, groups)

    monkeypatch.setattr(Learner, "step", noting)
    done = run(recipe=recipe, env=Few, steps=6, keep="best", require_premises=False, **settings)
    (validated,) = prompts(lines_of(done, "evaluations.jsonl"), "validation")
    assert learned == {f"train {task}" for task in range(5)} - {validated}


def test_j1_trains_on_neither_order_of_a_validation_pair(run):
    done = run(
        recipe="j1",
        env="Judge-v0",
        env_args={"max_pairs": 10},
        steps=3,
        tasks_per_step=10,
        group_size=2,
        eval_every=3,
        judge_tokens=0,
        require_premises=False,
    )
    validated, trained = (
        {e["task"] // 2 for e in lines_of(done, f"{log}.jsonl")} for log in ("evaluations", "episodes")
    )
    assert validated and trained == set(range(10)) - validated


def test_tasks_that_all_open_alike_are_still_trained_on_and_the_user_is_told(run, caplog):
    assert run(env=Alike, steps=1, eval_every=1).metrics[0]["episodes"] == 8
    assert "some validation tasks are also trained on" in caplog.text


def test_the_best_weights_are_those_of_the_best_validation_step(run):
    weights = {}

    def note(metrics, training):
        weights[metrics["step"]] = {
            name: t.detach().clone() for name, t in training.model.weights.state().items()
        }

    def turncoat(rewards):
        """Up for some steps, and then down."""
        return [
            (1 if len(weights) < 6 else -1) * (reward - sum(rewards) / len(rewards)) for reward in rewards
        ]

    done = run(
        steps=20, group_size=8, eval_every=2, keep="best", advantage=turncoat, callbacks=note, eval_episodes=4
    )
    curve = {line["step"]: line["validation/mean_reward"] for line in done.metrics if line["step"] % 2 == 0}
    best = json.loads((done.path / "summary.json").read_text())["best"]["grpo"]
    assert best["mean_reward"] == curve[best["step"]] == max(curve.values()) > curve[20]
    assert same_tensors(weights_of(done.model), weights[best["step"]])
    # The test split would have chosen otherwise.
    assert done.evaluations["after"].mean_reward < done.evaluations["before"].mean_reward


@pytest.mark.parametrize("settings", [{}, {"lora_rank": 2}])
def test_a_run_that_keeps_the_best_is_the_same_when_stopped_or_extended(run, settings):
    settings = {"eval_every": 2, "keep": "best", "checkpoint_every": 3, "eval_episodes": 2, **settings}
    whole = run("whole", steps=8, **settings)
    with pytest.raises(KeyboardInterrupt):
        run(steps=6, callbacks=stop_at(5), **settings)
    run(steps=6, resume=True, **settings)
    for _ in range(2):
        parts = run(steps=8, resume=True, **settings)
        assert same_tensors(weights_of(whole.model), weights_of(parts.model))
        assert (whole.path / "summary.json").read_text() == (parts.path / "summary.json").read_text()
        logs = ([e | {"version": 0} for e in lines_of(each, "evaluations.jsonl")] for each in (whole, parts))
        assert next(logs) == next(logs)


def test_training_that_only_harms_keeps_the_starting_weights(run):
    start = run("start", steps=10, group_size=8).model
    done = run(
        model=start, steps=8, keep="best", advantage=lambda rewards: [0.5 - reward for reward in rewards]
    )
    assert same_tensors(weights_of(done.model), weights_of(start))


def test_playing_ahead_pauses_for_validation(monkeypatch):
    played, started, furthest, submit = [], [], [], Worker.submit
    monkeypatch.setattr(Worker, "submit", lambda self, job: started.append(job) or submit(self, job))
    with playing_ahead(played.append, ahead=2, stop=7, pause_every=3) as play:
        for step in range(7):
            play(step)
            furthest.append(len(started) - 1)
    assert played == list(range(7)) and furthest == [2, 2, 2, 5, 5, 5, 6]


def test_resampling_fills_a_step_with_groups_that_teach(run):
    plain = run("plain", env=MostlyHopeless, steps=4).metrics
    filled = run("filled", env=MostlyHopeless, steps=4, resample_rounds=20)
    assert sum(line["skipped_groups"] for line in plain) > 2
    assert [line["skipped_groups"] for line in filled.metrics] == [0] * 4
    episodes = lines_of(filled, "episodes.jsonl")
    for line in filled.metrics:
        own = [episode["reward"] for episode in episodes if episode["step"] == line["step"]]
        assert len(own) == 4 * (2 + line["resampled_groups"])
        assert line["mean_reward"] == pytest.approx(sum(own) / len(own))
    run("part", env=MostlyHopeless, steps=2, resample_rounds=20)
    rest = run("part", env=MostlyHopeless, steps=4, resume=True)
    assert same_tensors(weights_of(filled.model), weights_of(rest.model))


def test_the_metrics_have_entropy_clip_share_length_and_each_part_of_the_reward(run, tiny):
    done = run(steps=1, max_new_tokens=1, tasks_per_step=20, group_size=16, updates_per_step=3)
    (line,), episodes, model = (
        done.metrics,
        lines_of(done, "episodes.jsonl"),
        llm.load(tiny(), precision="fp32"),
    )
    exact = []
    for prompt in prompts(episodes, "grpo"):
        request = spicegym.model.Request([{"role": "user", "content": prompt}], model.sampling, 0)
        logits = model.network.plain_logits(model.chat.prompt(request))[-1]
        exact.append(torch.distributions.Categorical(logits=logits).entropy().item())
    assert line["entropy"] == pytest.approx(sum(exact) / len(exact), abs=0.15) and line["entropy"] < math.log(
        250
    )
    assert line["reply_tokens"] == 1 and 0 < line["clip_share"] < 2 / 3
    assert [key for key in line if key.startswith("reward/")] == ["reward/letters"]
    assert line["reward/letters"] == pytest.approx(line["mean_reward"])


def test_distillation_brings_the_policy_to_a_teacher_with_no_reward(run, tiny):
    teacher = run("teacher", steps=15, group_size=8).model
    done = run(
        recipe="distill", teacher=teacher, steps=25, tasks_per_step=8, group_size=4, learning_rate=0.003
    )
    first, last = done.metrics[0], done.metrics[-1]
    assert last["teacher_kl"] < first["teacher_kl"] / 2 and last["mean_reward"] > 1.5 * first["mean_reward"]
    settings = {"teacher": tiny(), "steps": 1, "precision": "fp32", "premise_tasks": 8}
    with pytest.raises(InputError, match="teacher's lead in reward above 0"):
        run("itself", "distill", **settings)
    itself = run("itself", "distill", require_premises=False, **settings).metrics[0]
    assert itself["teacher_kl"] == pytest.approx(0, abs=1e-5) and itself["grad_norm"] < 1e-4


def test_a_teacher_with_another_tokenizer_is_refused(run, tiny, tmp_path):
    student = save_tiny_model(tmp_path / "student", words=["word"])
    with pytest.raises(InputError, match="same tokenizer"):
        run(recipe="distill", model=student, teacher=tiny())
    with pytest.raises(InputError, match="teacher has no default"):
        run(recipe="distill")


@pytest.mark.parametrize("settings", [{"validation_episodes": 4}, {"recipe": "cocomix", "keep": "best"}])
def test_validation_that_would_not_happen_is_refused(tmp_path, settings):
    with pytest.raises(InputError, match="would do nothing"):
        train(**{"recipe": "grpo", **settings}, out=tmp_path)
