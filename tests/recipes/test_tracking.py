"""What a training run leaves for people: its report, and its metrics in TensorBoard and W&B."""

import importlib.machinery
import sys
import types

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import support
from spicegym import InputError
from spicegym.agents import GRPO
from spicegym.benchmarks import write_report
from spicegym.recipes import train
from spicegym.training import launch

SMALL = {"tasks_per_step": 1, "group_size": 2, "max_new_tokens": 3, "eval_episodes": 2, "checkpoint_every": 2}


@pytest.fixture
def run(tiny, tmp_path, monkeypatch):
    def run(stop_in=None, **settings):
        """With `stop_in`, Ctrl-C comes in that step of this call."""
        step, calls = GRPO.step, iter(range(1, 99))

        def interruptible(self, groups):
            if next(calls) == stop_in:
                raise KeyboardInterrupt
            return step(self, groups)

        with monkeypatch.context() as patch:
            patch.setattr(GRPO, "step", interruptible)
            env = f"{support.__file__}:Letters"
            return train("grpo", out=tmp_path / "run", env=env, model=tiny(), **SMALL, **settings)

    return run


class WandbRun:
    def __init__(self, **arguments):
        self.arguments, self.logged, self.exit_code = arguments, [], None

    def define_metric(self, name, step_metric):
        self.axis = step_metric

    def log(self, values):
        self.logged.append(values)

    def finish(self, exit_code):
        self.exit_code = exit_code


@pytest.fixture
def wandb(monkeypatch):
    """A double, so that no test can reach the service."""
    module = types.ModuleType("wandb")
    module.__spec__, module.runs = importlib.machinery.ModuleSpec("wandb", None), []
    module.init = lambda **arguments: module.runs.append(WandbRun(**arguments)) or module.runs[-1]
    monkeypatch.setitem(sys.modules, "wandb", module)
    monkeypatch.delenv("WANDB_NAME", raising=False)
    return module


def test_a_run_has_a_report_at_its_end_and_can_be_given_one_midway(run, tmp_path):
    def state():
        page = write_report(tmp_path / "run", out=tmp_path / "now.html").read_text()
        return [word for word in ("unfinished", "before", "after") if f">{word}<" in page]

    with pytest.raises(KeyboardInterrupt):
        run(steps=3, stop_in=3)
    assert state() == ["unfinished", "before"]
    finished = run(steps=3, resume=True)
    assert state() == ["before", "after"] and finished.report == finished.path / "report.html"
    assert finished.report.read_bytes() == (tmp_path / "now.html").read_bytes()
    with pytest.raises(KeyboardInterrupt):
        run(steps=9, resume=True, stop_in=2)
    assert state() == ["unfinished", "before"]


def test_a_report_that_fails_does_not_fail_the_run(run, monkeypatch, caplog):
    monkeypatch.setattr(launch, "write_report", lambda _: 1 / 0)
    finished = run(steps=1)
    assert finished.report is None and "after" in finished.evaluations and "division by zero" in caplog.text


def test_a_resumed_run_has_each_step_once_in_both_services(run, wandb, monkeypatch):
    monkeypatch.setenv("WANDB_PROJECT", "mine")
    with pytest.raises(KeyboardInterrupt):
        run(steps=5, stop_in=4, tensorboard=True)  # Step 3 is logged, and will be played again.
    finished = run(steps=5, resume=True, wandb=True)
    wanted = [(line["step"], pytest.approx(line["seconds"])) for line in finished.metrics]
    before, after = (pytest.approx(result.mean_reward) for result in finished.evaluations.values())

    events = EventAccumulator(str(finished.path / "tensorboard")).Reload()
    (sent,) = wandb.runs
    for tag, points in {"grpo/seconds": wanted, "evaluation/mean_reward": [(0, before), (5, after)]}.items():
        assert [(event.step, event.value) for event in events.Scalars(tag)] == points
        assert [(line[sent.axis], line[tag]) for line in sent.logged if tag in line] == points
    assert (sent.arguments["project"], sent.arguments["name"], sent.exit_code) == ("mine", "run", 0)
    assert sent.arguments["config"]["settings"]["steps"] == 5


def test_a_service_that_fails_stops_a_run_only_before_it_starts(run, wandb, monkeypatch, caplog):
    with monkeypatch.context() as patch:
        patch.setattr(wandb, "init", lambda **_: 1 / 0)
        with pytest.raises(InputError, match=r"Weights & Biases did not start.*wandb=false"):
            run(steps=2, wandb=True)
    monkeypatch.setattr(WandbRun, "log", lambda *_: 1 / 0)
    assert len(run(steps=2, wandb=True).metrics) == 2 and caplog.text.count("has stopped") == 1
    assert wandb.runs[0].exit_code == 1


def test_a_missing_service_names_its_extra(run, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(InputError, match=r'pip install "\.\[wandb\]"'):
        run(wandb=True)
    assert not (tmp_path / "run").exists()
