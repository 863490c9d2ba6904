"""The scripts that set a method against its baselines."""

import json

import pytest

from experiments import early_experience
from experiments.arms import steps_in
from experiments.sweet_rl import order_of_turns
from spicegym import Episode, Turn
from spicegym.recipes import train


def test_a_control_gets_the_steps_that_fill_its_budget(tmp_path):
    lines = [("collect", 50), ("policy", 1), ("policy", 3)]
    text = "".join(json.dumps({"stage": stage, "seconds": seconds}) + "\n" for stage, seconds in lines)
    (tmp_path / "metrics.jsonl").write_text(text)
    assert steps_in(21, tmp_path, "policy") == 11


def test_a_critic_is_marked_only_on_actions_that_answer_the_same_observations():
    class Reader:
        def score(self, group):
            return [[float(turn.action) for turn in episode.turns] for episode in group]

    def played(reward, *turns):
        return Episode(turns=[Turn(seen, str(rating), reward / len(turns)) for seen, rating in turns])

    solved = played(1, ("task", 0), ("fact", 1))
    hasty, wrong = played(0, ("task", -1)), played(0, ("task", 9), ("fact", 2))
    misled, slow = played(0, ("task", 0), ("no idea", -5)), played(0, ("task", 0), ("fact", 0), ("fact", -5))
    assert order_of_turns(Reader(), [[solved, hasty, wrong, misled, slow]]).mean == pytest.approx(1 / 2)


@pytest.mark.usefixtures("tiny")
def test_each_arm_is_trained_and_then_measured_on_held_out_tasks(tmp_path, capsys, monkeypatch):
    steps_as_long = iter([2, 3])  # Or the machine's load would decide which arms there are.
    monkeypatch.setattr(early_experience, "steps_in", lambda *_: next(steps_as_long))
    monkeypatch.setattr("spicegym.benchmarks.report.page.draw_charts", lambda runs: [])
    trained = []
    monkeypatch.setattr(
        "experiments.arms.train", lambda *a, **k: trained.append(k["out"].name) or train(*a, **k)
    )
    settings = (
        "steps=2 demonstrations=1 batch_size=1 layers=1 width=16 max_new_tokens=1 require_premises=false"
    )
    command = [
        str(tmp_path),
        "--model=from-scratch",
        "--episodes=1",
        *(f"--set={s}" for s in settings.split()),
    ]
    early_experience.main(command)
    early_experience.main([*command, "--set=method=reflection"])
    assert trained == ["world-model", "imitation", "reflection", "imitation-as-long-as-reflection"]
    assert capsys.readouterr().out.count("| imitation/model |") == 2
    assert 'split = "test"' in (tmp_path / "imitation/model-on-test/config.toml").read_text()
