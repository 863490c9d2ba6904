"""A researcher's own recipe, advantage, loss and callbacks."""

import functools
import json
import re
import runpy
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import support
from spicegym import InputError, recipes
from spicegym.cli.commands import app
from spicegym.recipes import Recipe, RLSettings, TrainSettings, grpo_learner, train
from support import configured, same_tensors, weights_of

EXAMPLE = Path(__file__).parents[2] / "examples" / "new_method.py"
LETTERS = f"{support.__file__}:Letters"
SMALL = {"tasks_per_step": 2, "group_size": 4, "max_new_tokens": 5, "eval_episodes": 0, "learning_rate": 0.01}
FUNCTIONS = """
import os

def opposite(rewards):
    return [sum(rewards) / len(rewards) - reward for reward in rewards]

def negated(logprobs, old_logprobs, advantage):
    return (logprobs - old_logprobs).exp() * advantage

def die(metrics):
    if metrics["step"] == 7:
        os.kill(os.getpid(), 9)
"""


def own(run, settings=RLSettings):
    return Recipe(run, settings)


@pytest.fixture
def run(tiny, tmp_path):
    def run(name="run", recipe="grpo", **settings):
        return train(recipe, out=tmp_path / name, **{"env": LETTERS, "model": tiny(), **SMALL, **settings})

    return run


@pytest.fixture
def mine(tmp_path):
    (tmp_path / "mine.py").write_text(FUNCTIONS)
    return tmp_path / "mine.py"


def test_the_example_method_learns_is_killed_resumes_and_reports(run, tiny, tmp_path, mine):
    assert len(EXAMPLE.read_text().splitlines()) <= 40
    settings = SMALL | {
        "steps": 20,
        "group_size": 8,
        "checkpoint_every": 3,
        "eval_episodes": 4,
        "margin": 0.01,
    }
    whole = run("whole", f"{EXAMPLE}:recipe", **settings)
    rewards = [line["mean_reward"] for line in whole.metrics]
    assert sum(rewards[-4:]) > 1.5 * sum(rewards[:4])

    out = tmp_path / "killed"
    command = [sys.executable, "-m", "spicegym.cli", "train", f"{EXAMPLE}:recipe", f"--out={out}"]
    command += [f"--env={LETTERS}", f"--model={tiny()}", *(f"--set={k}={v}" for k, v in settings.items())]
    assert subprocess.run([*command, f"--set=callbacks={mine}:die"]).returncode == -signal.SIGKILL
    assert (out / "report.html").is_file() and (out / "progress.json").is_file()
    resumed = train(f"{EXAMPLE}:recipe", out=out, resume=True)
    assert same_tensors(weights_of(whole.model), weights_of(resumed.model))
    assert "raft" in resumed.report.read_text() and not (out / "progress.json").exists()


def test_a_recipes_file_may_move_and_its_config_runs_it_again(run, tmp_path):
    first = run(recipe=f"{shutil.copy(EXAMPLE, tmp_path)}:recipe", steps=1)
    again = train(first.path / "config.toml", out=tmp_path / "again")
    assert same_tensors(weights_of(first.model), weights_of(again.model))
    assert len(train(f"{EXAMPLE}:recipe", out=first.path, resume=True, steps=2).metrics) == 2
    with pytest.raises(InputError, match=r"holds a run of .*new_method.py:recipe, not of grpo"):
        train("grpo", out=first.path, resume=True)


def test_a_recipe_may_be_an_object_with_an_environment_of_its_own(tiny, tmp_path):
    def only_grpo(training, settings):
        training.stage(
            "own", settings.steps, grpo_learner(training, settings), training.batches(training.runner())
        )

    recipe = Recipe(only_grpo, RLSettings, env=support.Letters, model=tiny(), only_env=True)
    train(recipe, out=tmp_path, steps=1, **SMALL)
    assert [line["stage"] for line in train(recipe, out=tmp_path, resume=True, steps=2).metrics] == [
        "own"
    ] * 2
    with pytest.raises(InputError, match="Pass it again, from Python"):
        train(tmp_path / "config.toml", out=tmp_path / "again")


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        (f"{EXAMPLE}", r"Name the recipe too, as in .*new_method.py:recipe"),
        (f"{EXAMPLE}:recip", "Did you mean 'recipe'"),
        (f"{EXAMPLE}:run", "Choose from: recipe"),
        ("absent.py:recipe", "no Python file absent.py"),
        (print, "A recipe is a name, a file or a Recipe"),
    ],
)
def test_what_is_no_recipe_is_named(run, recipe, message):
    with pytest.raises(InputError, match=message):
        run(recipe=recipe)


def test_a_recipe_needs_settings_that_the_engine_can_read():
    with pytest.raises(InputError, match="subclass of TrainSettings"):
        Recipe(print, dict)


def help_of(capsys, *arguments):
    app([*arguments, "--help"], standalone_mode=False)
    return " ".join(capsys.readouterr().out.split())


def test_help_gives_a_users_settings_and_a_presets_values(capsys):
    own = help_of(capsys, "train", "--out", "x", f"{EXAMPLE}:recipe")
    assert "Reward-ranked" in own and "margin=0.0 How far the best" in own and "steps=30 Updates" in own
    assert "steps=640 Updates" in help_of(capsys, "train", "spice-paper")
    assert "teacher=VALUE Required" in help_of(capsys, "train", "distill")
    assert "sweet-rl" in help_of(capsys, "train") and "rewire" in help_of(capsys, "data")
    assert "similarity=0.55" in help_of(capsys, "data", "rewire")


@pytest.mark.parametrize("name", [*recipes.TRAINING, *recipes.DATA])
def test_every_setting_has_a_line_of_help(name):
    kind = (recipes.open_recipe if name in recipes.TRAINING else recipes.open_data_recipe)(name)[0].settings
    assert [key for key in kind.model_fields if not kind.description_of(key)] == []


def test_an_advantage_and_a_loss_are_used_as_functions_or_by_name(run, mine, tiny):
    functions = runpy.run_path(str(mine))
    usual, turned = run("usual", steps=2), run("turned", steps=2, advantage=functions["opposite"])
    by_loss = run("loss", steps=2, loss=f"{mine}:negated")
    twice = run("twice", steps=2, advantage=f"{mine}:opposite", loss=functions["negated"])

    def moved(done):
        name = "model.norm.weight"
        return weights_of(done.model)[name] - weights_of(tiny())[name]

    assert moved(usual).allclose(moved(twice), atol=1e-4) and moved(turned).allclose(
        moved(by_loss), atol=1e-4
    )
    assert moved(usual) @ moved(turned) < 0


def test_a_resumed_run_never_goes_on_with_another_advantage(run, mine):
    opposite = runpy.run_path(str(mine))["opposite"]
    path = run("live", steps=1, advantage=opposite).path
    with pytest.raises(InputError, match=r"advantage was a python object: opposite\. Pass it again"):
        train("grpo", out=path, resume=True, steps=2)
    with pytest.raises(InputError, match="cannot resume"):
        train("grpo", out=path, resume=True, steps=2, advantage=sorted)
    assert len(train("grpo", out=path, resume=True, steps=2, advantage=opposite).metrics) == 2

    path = run("named", steps=1, advantage=f"{mine}:opposite").path
    assert len(train("grpo", out=path, resume=True, steps=2).metrics) == 2
    mine.write_text(FUNCTIONS + "# edited\n")
    with pytest.raises(InputError, match=r"mine\.py has changed"):
        train("grpo", out=path, resume=True, steps=3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"advantage": "ranks"}, "Name the function too"),
        ({"callbacks": ["absent.py:f"]}, "no Python file"),
        ({"advantage": sorted, "pass_k": 2}, "pass_k would do nothing"),
        ({"loss": max, "clip": 0.1}, "clip would do nothing"),
        ({"advantage": lambda rewards: [0.0]}, "Expected 4 finite advantages"),
        ({"loss": lambda logprobs, old, advantage: logprobs.sum()}, "a loss for each token"),
        ({"advantage": lambda rewards: None}, "but got None"),
        ({"loss": lambda logprobs: logprobs}, "loss is called with (logprobs, old_logprobs, advantage)"),
        ({"callbacks": lambda: None}, "A callback is called with (metrics)"),
        ({"recipe": own(lambda t, s: grpo_learner(t, s), TrainSettings)}, "a subclass of RLSettings"),
        (
            {"recipe": own(lambda t, s: t.stage("a", 1, None, lambda _: t.runner().collect(1)[0]))},
            "list of groups",
        ),
        ({"recipe": own(lambda t, s: [t.stage("a", 0, None, list) for _ in "12"])}, "two stages named 'a'"),
        ({"recipe": "sft", "advantage": sorted}, "Unknown setting 'advantage'"),
        ({"recipe": "paragator", "advantage": sorted, "group_size": 5}, "advantage would do nothing"),
    ],
)
def test_a_function_that_cannot_work_is_named_and_the_folder_stays_free(run, tmp_path, settings, message):
    with pytest.raises(InputError, match=re.escape(message)):
        run(steps=1, **settings)
    assert not list((tmp_path / "run").glob("[!.]*"))


def test_callbacks_get_each_line_of_metrics_and_what_else_they_ask_for(run):
    lines, more = [], []

    def with_more(metrics, episodes, training):
        more.append((len(episodes), training.steps_done))
        metrics.clear()

    done = run(steps=2, callbacks=[with_more, lines.append])
    assert json.loads(json.dumps(lines)) == done.metrics and more == [(8, 1), (8, 2)]
    assert "callbacks" not in (done.path / "config.toml").read_text()


def test_a_recipes_defaults_are_not_taken_for_choices_of_the_user():
    kind = TrainSettings.with_defaults({"steps": 3})
    kind.parse({}).refuse_unused(["steps"], "")
    with pytest.raises(InputError, match="steps cannot be -1"):
        kind.parse({"steps": -1})


def test_defaults_follow_a_models_size_and_never_its_name(tmp_path, tiny):
    from transformers import AutoConfig

    config = AutoConfig.from_pretrained(support.REAL_MODEL)
    config.save_pretrained(tmp_path / "copy")
    config.num_hidden_layers *= 4
    config.save_pretrained(tmp_path / "SmolLM2-135M-Instruct")
    for name in ("grpo", "dpo", "sweet-rl", "dreamgym"):
        env = "Principia-Math-v0" if name == "grpo" else None
        models = (None, support.REAL_MODEL, tmp_path / "copy", tmp_path / "SmolLM2-135M-Instruct", tiny())
        default, named, copy, larger, toy = (configured(name, env, m).settings.model_dump() for m in models)
        assert default == named == copy != larger == toy, name
    own_tasks = configured("grpo", "Principia-Math-v0", env_args={"tasks": "mine.jsonl"})
    assert (
        configured("grpo", "Principia-Math-v0").settings.learning_rate,
        own_tasks.settings.learning_rate,
    ) == (4e-5, 1e-5)


def test_the_manuals_functions_train(tiny, tmp_path, monkeypatch, capsys):
    program, *_ = re.findall(
        r"```python\n(.*?)```", (EXAMPLE.parents[1] / "docs/guides/method.md").read_text(), re.DOTALL
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(recipes, "train", functools.partial(train, model=tiny(), steps=2, **SMALL))
    exec(program.replace("Principia-Math-v0", LETTERS), {})
    assert re.fullmatch(r"1 \d\.\d+\n2 \d\.\d+\n", capsys.readouterr().out)


def two_stages(training, settings):
    learner, collect = grpo_learner(training, settings), training.batches(training.runner())

    def count(episodes):
        training.memory["best"] = training.memory.get("best", 0) + 1
        return {"count": torch.tensor(training.memory["best"])}

    for name in "ab":
        training.stage(name, settings.steps, learner, collect, describe=count)


def test_a_learner_serves_two_stages_and_a_callbacks_error_costs_no_step(run):
    def fails(metrics, **more):
        assert more.keys() == {"episodes", "training"}
        if metrics["step"] == 3:
            raise LookupError

    settings = {"steps": 2, "lr_schedule": "linear", "keep": "best"}
    whole = run("whole", own(two_stages), **settings)
    assert [(line["learning_rate"], line["count"]) for line in whole.metrics] == [
        (0.01, 1),
        (0.005, 2),
        (0.01, 3),
        (0.005, 4),
    ]
    with pytest.raises(LookupError):
        run(recipe=own(two_stages), callbacks=fails, **settings)
    later = []
    resumed = run(recipe=own(two_stages), resume=True, callbacks=later.append, **settings)
    assert [line["count"] for line in later] == [4] and same_tensors(
        weights_of(whole.model), weights_of(resumed.model)
    )
    with pytest.raises(InputError, match="gone on from a"):
        run(recipe=own(two_stages), resume=True, steps=3)


def test_an_edited_recipe_resumes_with_a_warning(run, tmp_path, caplog):
    file = Path(shutil.copy(EXAMPLE, tmp_path))
    run(recipe=f"{file}:recipe", steps=1)
    file.write_text(EXAMPLE.read_text() + "# mended\n")
    assert len(run(recipe=f"{file}:recipe", steps=2, resume=True).metrics) == 2
    assert "new_method.py has changed" in caplog.text


def test_a_recipe_that_crashes_before_its_first_step_leaves_its_folder_free(run):
    with pytest.raises(ZeroDivisionError):
        run(recipe=own(lambda training, settings: 1 / 0))
    assert run(steps=1).metrics
