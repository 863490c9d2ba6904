"""The recipe's logic, with a tiny random model. Where it must write sense, a script stands in for it."""

import json
import re

import pytest

import spicegym
from spicegym.agents import GRPO, SFT
from spicegym.envs.tools.calc.env import CalcEnv
from spicegym.llm import load
from spicegym.recipes import Training, self_challenging, train
from support import configured, same_tensors, weights_of

SMALL = {"steps": 2, "tasks_per_step": 1, "group_size": 2, "max_new_tokens": 4, "eval_episodes": 2}
SMALL |= {"warmup_steps": 0, "proposals": 2, "proposal_tokens": 4, "min_tasks": 2, "require_premises": False}
SMALL |= {"explore_turns": 0}


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def duty(price, verifier=None):
    right = f"tariff({price}, 5)"
    failures = "\n".join(f"Failure: submit({wrong})" for wrong in (1, 2, 3))
    task = f"Task: Tax {price} at 5%.\nSolution: submit({right})"
    return f"{task}\nVerifier: {verifier or f'answer == {right}'}\n{failures}"


@pytest.fixture
def run(tiny, tmp_path):
    return lambda name="run", **changes: train(
        "self-challenging", out=tmp_path / name, model=tiny(), **SMALL | changes
    )


@pytest.fixture
def script(monkeypatch):
    """`script(replies)` has the challenger give those replies in place of the model's."""
    real = self_challenging._challenger

    def use(replies):
        waiting = iter(replies)

        def challenger(training, settings, purpose, player, *rest, **more):
            player = (lambda _: next(waiting)) if purpose == "challenge" else player
            return real(training, settings, purpose, player, *rest, **more)

        monkeypatch.setattr(self_challenging, "_challenger", challenger)

    return use


def test_each_stage_is_measured_and_rule_written_tasks_are_counted_apart(run, caplog):
    result = run(warmup_steps=3, warmup_demonstrations=1)
    assert list(result.evaluations) == ["before", "warm-up", "after"]
    roles = [(e["stage"], e["role"]) for e in lines(result.path / "episodes.jsonl")]
    assert roles == [("warm-up", "challenger")] * 3 + [("warm-up", "agent")] + [("executor", "agent")] * 4
    report = json.loads((result.path / "filter.json").read_text())
    assert (report["proposed"], report["fell"]["malformed"]) == (2, 2)
    assert (report["kept_from_model"], report["kept_from_rule"], result.samples) == (0, 2, [])
    kept = lines(result.path / "kept_tasks.jsonl")
    assert [task["author"] for task in kept] == ["rule"] * 2 and "2 written by rule" in caplog.text
    assert {task["instruction"] for task in kept} <= {task.instruction for task in CalcEnv().task_list}


def test_by_default_the_warm_up_teaches_trying_the_tools_before_writing(run):
    turns = configured("self-challenging", None, None, {}, {}, None).settings.explore_turns
    result = run(warmup_steps=1, warmup_demonstrations=0, explore_turns=turns, steps=0, eval_episodes=0)
    (lesson,) = lines(result.path / "episodes.jsonl")
    tried, written = lesson["turns"]
    assert written["observation"].startswith("answer = ") and lesson["success"]
    assert f"\nSolution: {tried['action']}\n" in written["action"]


def test_the_executor_trains_on_the_kept_tasks_and_every_proposal_is_accounted_for(run, script):
    held_out = duty(500).replace("Tax 500 at 5%.", CalcEnv(split="test").task_list[0].instruction)
    script([duty(120), duty(120), duty(340), duty(560, "True"), duty(780, "False"), "Hm.", held_out])
    result = run(proposals=7, method="distill", tasks_per_step=2, steps=1, require_premises=True)
    assert [share.mean for share in result.figures.values()] == [pytest.approx(2 / 7)]
    report = json.loads((result.path / "filter.json").read_text())
    fell = {name: count for name, count in report.pop("fell").items() if count}
    assert fell == {"malformed": 1, "repeated": 2, "solution_fails": 1, "nothing_passes": 1}
    assert report == {"proposed": 7, "errors": 0, "kept_from_model": 2, "kept_from_rule": 0}
    prompts = {e["turns"][0]["observation"] for e in lines(result.path / "episodes.jsonl")}
    assert (
        {p.rpartition("Task: ")[2] for p in prompts}
        == {"Tax 120 at 5%.", "Tax 340 at 5%."}
        == set(result.samples)
    )
    assert result.metrics[0]["success_rate"] == 1 and result.metrics[0]["trained_tokens"]


@pytest.mark.parametrize(("method", "learner", "rewards"), [("rft", SFT, [1]), ("grpo", GRPO, [0, 1])])
def test_rft_imitates_successes_and_grpo_compares_them_with_failures(
    run, script, monkeypatch, method, learner, rewards
):
    script([duty(120)])
    replies, trained = iter(["submit(6)", "submit(7)"]), []
    runner = Training.runner
    stand_in = load(lambda _: next(replies))
    monkeypatch.setattr(
        Training,
        "runner",
        lambda self, name, _, **more: runner(self, name, stand_in, **more),
    )
    monkeypatch.setattr(
        learner, "step", lambda _, groups: trained.extend(groups) or {"loss": 0, "trained_tokens": 1}
    )
    run(method=method, steps=1, proposals=1, min_tasks=0)
    assert [sorted(episode.reward for episode in group) for group in trained] == [rewards]


def test_a_run_stopped_while_writing_tasks_resumes_with_nothing_lost_or_doubled(run, script, tmp_path):
    def stopping():
        yield from map(duty, (120, 340))
        raise spicegym.InfrastructureError("The machine went down.")

    settings = {"proposals": 3, "concurrency": 1, "retries": 0, "method": "distill", "warmup_steps": 1}
    script(stopping())
    with pytest.raises(spicegym.InfrastructureError):
        run(**settings)
    with (tmp_path / "run" / "proposals.jsonl").open("a") as log:
        log.write('{"group": "2", "ro')
    script([duty(560)])
    result = run(resume=True, **settings)
    assert [re.search(r"\d+", sample)[0] for sample in result.samples] == ["120", "340", "560"]
    assert [record["group"] for record in lines(result.path / "proposals.jsonl")] == ["0", "1", "2"]


def test_an_extended_run_ends_with_the_weights_of_a_whole_one(run):
    settings = {"method": "distill", "warmup_steps": 1, "eval_episodes": 0}
    whole, first = run("whole", **settings), run("part", steps=1, **settings)
    assert not same_tensors(weights_of(first.model), weights_of(whole.model))
    assert same_tensors(weights_of(run("part", resume=True, **settings).model), weights_of(whole.model))


def test_it_runs_on_another_tool_environment(run):
    settings = {
        "env": "ToolUse-Web-v0",
        "env_args": {"level": 1},  # It must not reach the executor, whose tasks are a file.
        "explore_turns": 1,
        "warmup_steps": 1,
        "eval_episodes": 0,
        "steps": 1,
    }
    result = run(method="distill", **settings)
    assert [line["success_rate"] for line in result.metrics] == [1, 1]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"min_tasks": 0}, r"No task was kept \(malformed 2\)"),
        ({"require_premises": True}, r"pass the filter above 0.01, and it is 0.00 .* malformed 2"),
        ({"env": "Principia-Math-v0"}, "has no tools"),
        ({"attempts": 1}, "0 or at least 2"),
        ({"teacher": "some/model"}, "method=distill"),
    ],
)
def test_a_run_that_cannot_train_says_why_and_frees_its_folder(run, tmp_path, changes, message):
    with pytest.raises(spicegym.InputError, match=message):
        run(**changes)
    assert not [path for path in (tmp_path / "run").glob("*") if not path.name.startswith(".")]
