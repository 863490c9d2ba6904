import json
import math
from statistics import median

import pytest

from spicegym.agents import GRPO
from spicegym.errors import InputError
from spicegym.recipes import train
from spicegym.training.loop import Training
from support import same_tensors, weights_of


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    (folder / "piano.txt").write_text("A piano has 88 keys.")
    return folder


@pytest.fixture(scope="module")
def warmed_up(tiny, corpus, tmp_path_factory):
    """A tiny model that has half learnt the one question of a one-sentence corpus."""
    settings = {"steps": 0, "warmup_steps": 70, "warmup_learning_rate": 0.01, "checkpoint_every": 70}
    out = tmp_path_factory.mktemp("warm")
    return train("spice", out=out, model=tiny(), env_args={"corpus": corpus}, tasks_per_step=1, **settings)


@pytest.fixture
def play(warmed_up, corpus, tmp_path):
    def play(name="run", **changes):
        settings = {"steps": 3, "warmup_steps": 0, "max_new_tokens": 64, "learning_rate": 1e-4, **changes}
        run = train(
            "spice", out=tmp_path / name, model=warmed_up.model, env_args={"corpus": corpus}, **settings
        )
        return run, [json.loads(line) for line in (run.path / "episodes.jsonl").read_text().splitlines()]

    return play


def test_the_warm_up_is_a_stage_of_its_own_and_its_model_is_kept(warmed_up):
    assert {line["stage"] for line in warmed_up.metrics} == {"warm-up"}
    assert warmed_up.metrics[-1]["loss"] < warmed_up.metrics[0]["loss"] / 5
    assert same_tensors(weights_of(warmed_up.model), weights_of(warmed_up.path / "initial_model"))


@pytest.mark.parametrize(
    ("train_challenger", "roles"), [(True, {"challenger", "reasoner"}), (False, {"reasoner"})]
)
def test_both_roles_are_trained_unless_the_challenger_is_frozen(play, monkeypatch, train_challenger, roles):
    trained, rows = [], GRPO._rows
    monkeypatch.setattr(GRPO, "_rows", lambda self, group: trained.append(group) or rows(self, group))
    run, _ = play(train_challenger=train_challenger)
    assert {episode.role for group in trained for episode in group} == roles
    # Neither two roles nor two questions ever share a baseline.
    assert all(len({episode.turns[0].observation for episode in group}) == 1 for group in trained)
    assert all(episode.sampled_tokens <= 64 for group in trained for episode in group)
    assert {episode.turns[0].tokens.temperature for group in trained for episode in group} == {0.7}
    assert run.samples and 0 < run.metrics[0]["valid_share"] <= 1 and "pass_rate" in run.metrics[0]


def test_a_question_is_paid_in_one_step_only(play):
    _, episodes = play()
    steps_paid = {}
    for episode in episodes:
        if episode["role"] == "reasoner":
            steps_paid.setdefault(episode["turns"][0]["observation"], set()).add(episode["step"])
    assert all(len(steps) == 1 for steps in steps_paid.values())
    assert any(episode["info"].get("flaw") == "repeated" for episode in episodes)


def test_the_paper_trains_the_reasoner_on_one_question_a_passage(play):
    _, episodes = play(steps=1, tasks_per_step=1, questions_per_passage=1)
    assert sum(e["role"] == "challenger" and e["success"] for e in episodes) > 1
    assert sum(e["role"] == "reasoner" for e in episodes) == 8


def test_self_play_resumes_to_the_same_weights(play):
    whole, episodes = play("whole", warmup_steps=2)
    play("part", warmup_steps=2, steps=1)
    part, resumed = play("part", warmup_steps=2, resume=True)
    assert resumed == episodes and part.samples == whole.samples
    assert same_tensors(weights_of(part.model), weights_of(whole.model))


@pytest.fixture
def measured(warmed_up, tmp_path):
    """A run on the bundled articles, which has held-out tasks."""

    def measured(name, **changes):
        settings = {"warmup_steps": 2, "steps": 1, "tasks_per_step": 1, "group_size": 2, "eval_episodes": 12}
        arguments = {"guards": False, "passage_words": 30}
        options = {"model": warmed_up.model, "env_args": arguments, "max_new_tokens": 8}
        return train("spice", out=tmp_path / name, **options, **settings | changes)

    return measured


def test_the_control_goes_on_with_the_warm_up_for_as_long_as_self_play_and_leaves_the_policy_alone(measured):
    plain, run = measured("plain"), measured("run", control=True)
    assert list(run.evaluations) == ["before", "warm-up", "control", "after"]
    assert list(plain.figures) == ["success gained by self-play"]
    assert list(run.figures) == [*plain.figures, "success gained over the control"]
    assert same_tensors(weights_of(run.model), weights_of(plain.model))

    seconds = {stage: [] for stage in ("warm-up", "self-play", "control")}
    for line in run.metrics:
        seconds[line["stage"]].append(line["seconds"])
    assert len(seconds["control"]) == math.ceil(sum(seconds["self-play"]) / median(seconds["warm-up"]))
    # Its first step is the one that a longer warm-up takes next: the same weights on the same examples.
    first = next(line for line in run.metrics if line["stage"] == "control")
    assert first["loss"] == pytest.approx(measured("longer", warmup_steps=3, steps=0).metrics[-1]["loss"])

    again = measured("run", control=True, resume=True)
    assert (again.figures, again.evaluations, again.metrics) == (run.figures, run.evaluations, run.metrics)


@pytest.mark.parametrize(("warmup_steps", "baseline"), [(2, "warm-up"), (0, "before")])
def test_the_gain_of_self_play_is_paired_by_task_and_survives_a_resume(
    measured, monkeypatch, warmup_steps, baseline
):
    evaluate = Training.evaluate

    def expert_in_the_end(self, label, player=None):
        evaluate(self, label, "expert" if label == "after" else player)

    monkeypatch.setattr(Training, "evaluate", expert_in_the_end)
    measured("run", warmup_steps=warmup_steps)
    run = measured("run", warmup_steps=warmup_steps, steps=2, resume=True)
    gain = run.figures["success gained by self-play"]
    assert gain.mean == pytest.approx(1 - run.evaluations[baseline].success_rate)
    assert 0 < gain.ci95[0] < gain.mean


@pytest.mark.parametrize("lacking", ["warmup_steps", "steps", "eval_episodes"])
def test_a_control_that_could_compare_nothing_is_refused(measured, lacking):
    with pytest.raises(InputError, match="control needs"):
        measured("run", control=True, **{lacking: 0})
