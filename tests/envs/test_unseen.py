"""`split="unseen"` has kinds of task that train and test lack, or is refused. It is never trained on."""

import json
import re

import gymnasium as gym
import pytest
from every_id import EVERY_ID

from spicegym import InputError, pick_split
from spicegym.agents import SFT, Runner
from spicegym.benchmarks import evaluate
from spicegym.cli.output import show_run
from spicegym.envs.chat.simulated import simulated_exchanges
from spicegym.envs.chat.users import quoted_wishes
from spicegym.envs.colbench.frontend.tasks import generate as generate_page
from spicegym.llm import load
from spicegym.recipes import make_data, train
from support import Desk, Letters, Plain

MATHS = "Principia-Math-v0"
FAMILIES = {
    MATHS: [{"level": level} for level in (1, 2, 3, 4)],
    "OptimalThinking-v0": [{"level": level} for level in (1, 2)],
    "ToolUse-Retail-v0": [{}],
    "Continuation-v0": [{"criterion": "prediction"}],
    "Chat-v0": [{}],
    **{
        name: [{"level": level} for level in (1, 2, 3)]
        for name in ("ToolUse-Calc-v0", "ToolUse-Web-v0", "ColBench-Backend-v0", "Shop-v0")
    },
}
DRAWN = "ColBench-Frontend-v0"
COMPOSED = ("Judge-v0", "Aggregate-v0", "Judged-v0", "Mix-v0", "DreamGym-v0", "SelfChallenge-v0")
CASES = [pytest.param(name, own, id=f"{name}-{own}") for name, every in FAMILIES.items() for own in every]


def wording(text):
    """Without what a template fills in."""
    return re.sub(r"'\w+'|\S*\d\S*|(?<=\w )[A-Z]\w+|\b[a-z]\b", "_", text)


def opened(name, arguments, split, count):
    with gym.make(name, split=split, **arguments).unwrapped as env:
        tasks = [(env.reset(seed=seed)[0], env.task_text, env.task_source) for seed in range(count)]
        tools = {tool["function"]["name"] for tool in env.tools}
    return [(text or prompt, source) for prompt, text, source in tasks], tools


@pytest.mark.parametrize(("name", "arguments"), CASES)
def test_no_kind_wording_or_set_of_tools_is_in_another_split(name, arguments):
    unseen, new_tools = opened(name, arguments, "unseen", 45)
    known, old_tools = opened(name, arguments, "all", 60)
    kinds = {source for _, source in unseen}
    assert len(kinds) >= 8 and not kinds & {source for _, source in known}
    assert not {wording(text) for text, _ in unseen} & {wording(text) for text, _ in known}
    assert len(new_tools - old_tools) >= 3 or not old_tools
    assert opened(name, arguments, "unseen", 5)[0] == unseen[:5]


@pytest.mark.parametrize(("name", "arguments"), [case for case in CASES if case.values[0] != "Chat-v0"])
def test_the_expert_solves_each_kind_that_is_drawn(name, arguments):
    with gym.make(name, split="unseen", **arguments).unwrapped as env:
        tasks = [(env.reset(seed=seed) and len(env.hidden), env.task_source, seed) for seed in range(30)]
        for seed in {kind: seed for _, kind, seed in sorted(tasks, reverse=True)}.values():  # The shortest.
            prompt, _ = env.reset(seed=seed)
            while not any((step := env.step(env.expert_action()))[2:4]):
                pass
            assert step[4]["success"], prompt


@pytest.mark.parametrize("level", [1, 2, 3])
def test_unseen_pages_have_other_blocks(level):
    def blocks(page):
        return set(re.split(", | and ", re.search(r"(?:have|with|picture|up of) (.*)\.$", page.request)[1]))

    unseen, known = ([generate_page(n, level, split) for n in range(200)] for split in ("unseen", "all"))
    assert not set().union(*map(blocks, unseen)) & set().union(*map(blocks, known))
    assert len({page.source for page in unseen}) >= 8 and generate_page(0, level, "unseen") == unseen[0]


def test_every_unseen_user_has_told_their_taste():
    assert all(quoted_wishes(exchange.earlier) for exchange in simulated_exchanges("unseen"))


@pytest.mark.parametrize("name", COMPOSED)
def test_a_composed_environment_passes_it_on(name):
    with Runner(name, "expert", env_args=EVERY_ID[name] | {"split": "unseen"}) as runner:
        ((episode,),) = runner.collect(1, 1)
    assert episode.split == "unseen"
    assert episode.success or name == "DreamGym-v0"  # Its rewards are predicted from training episodes.


@pytest.mark.parametrize(
    "name", sorted(EVERY_ID.keys() - {*FAMILIES, *COMPOSED, DRAWN} | {"Continuation-v0"})
)
def test_every_other_id_refuses_it(name):
    with pytest.raises(InputError, match="no unseen split"):
        gym.make(name, split="unseen")


def test_nothing_of_a_users_falls_back_on_other_tasks(tmp_path):
    (file := tmp_path / "tasks.csv").write_text("question,answer\nOne?,1\nTwo?,2\n")
    for env, arguments in [
        *((name, {"tasks": file}) for name in (*FAMILIES, DRAWN, "Judge-v0") if "Retail" not in name),
        *((source, {}) for source in (Letters, Desk, Plain, lambda split="": Plain())),
        ("Mix-v0", {"envs": f"{MATHS},support:Plain"}),
    ]:
        with pytest.raises(InputError, match="no unseen split"):
            evaluate(env, "expert", env_args=arguments, split="unseen")
    with pytest.raises(InputError, match="no unseen split"):
        pick_split("abc", "unseen")


def test_unseen_episodes_are_never_trained_on(tmp_path, tiny):
    run = tmp_path / "run"
    evaluate(MATHS, lambda _: "7", split="unseen", episodes=2, samples=2, out=run)
    copy = tmp_path / "copy.jsonl"
    copy.write_bytes((run / "episodes.jsonl").read_bytes())
    for recipe, options in [
        ("grpo", {"env": MATHS, "env_args": {"split": "unseen"}}),
        ("agglm", {"env": "Aggregate-v0", "env_args": {"episodes": run, "split": "all"}}),
        ("sft", {"traces": run / "replies.jsonl"}),
    ]:
        with pytest.raises(InputError, match="unseen split, which is never trained on"):
            train(recipe, model=tiny(), out=tmp_path / "trained", **options)
    with pytest.raises(InputError, match="never trained on"):
        make_data("rewire", model=str, input=copy, out=tmp_path / "data")
    with Runner("Judge-v0", "expert", env_args={"env_args": {"split": "unseen"}}) as runner:
        groups = runner.collect(1, 1)
    with pytest.raises(InputError, match="never trained on"):
        SFT(load(tiny())).step(groups)


def test_a_training_run_shows_both_splits(tmp_path, tiny, capsys):
    options = {"env": MATHS, "model": tiny(), "steps": 1, "tasks_per_step": 1, "group_size": 1}
    options |= {"max_new_tokens": 2, "eval_episodes": 2}
    first = train("sft", out=tmp_path / "a", unseen_episodes=3, **options)
    run = train("sft", out=first.path, resume=True, steps=2)
    assert list(run.evaluations) == list(run.unseen) == ["before", "after"]
    assert run.unseen["before"] == first.unseen["before"] and run.unseen["after"].episodes == 3
    lines = map(json.loads, (run.path / "evaluations.jsonl").read_text().splitlines())
    assert [(line["stage"], line["split"], line["step"]) for line in lines] == [
        (f"{split}, {label}", split, step)
        for label, step in (("before", 0), ("after", 2))
        for split in ["test"] * 2 + ["unseen"] * 3
    ]
    assert json.loads((run.path / "summary.json").read_text())["unseen"]["after"]["episodes"] == 3
    assert "<td>after, unseen kinds</td>" in run.report.read_text("utf-8")
    show_run(run)
    assert re.search(r"On unseen kinds of task\n  before .* 3 episodes", capsys.readouterr().out)
    assert train("sft", out=tmp_path / "b", unseen_episodes=0, **options).unseen == {}


class Wordy(Letters):
    has_unseen_split = True

    def begin(self, task):
        return f"{super().begin(task)} {self.split * (100 if self.split == 'unseen' else 1)}"


def test_unseen_tasks_that_are_past_the_context_do_not_stop_a_run(tmp_path, tiny, caplog):
    run = train(
        "sft",
        env=Wordy,
        model=tiny(),
        out=tmp_path,
        steps=0,
        eval_episodes=1,
        max_new_tokens=2,
        max_context=200,
    )
    assert "after" in run.evaluations and not run.unseen and "unseen split is not measured" in caplog.text
