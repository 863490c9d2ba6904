import errno
import json
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import support
from spicegym import InfrastructureError, InputError
from spicegym.agents import GRPO
from spicegym.recipes import train
from spicegym.runs.folder import RunFolder
from spicegym.training import checkpoint
from support import configured, same_tensors, weights_of

LETTERS = f"{support.__file__}:Letters"
# Six tasks at two a step: an epoch ends with step 3.
SMALL = {"tasks_per_step": 2, "group_size": 4, "max_new_tokens": 5, "eval_episodes": 4, "learning_rate": 0.01}


@pytest.fixture
def run(tiny, tmp_path):
    def run(name="run", recipe="grpo", **settings):
        return train(recipe, out=tmp_path / name, **{"env": LETTERS, "model": tiny(), **SMALL, **settings})

    return run


def assert_same_run(first, second):
    def timeless(path):
        return [
            json.loads(line) | {"seconds": 0} for line in (path / "metrics.jsonl").read_text().splitlines()
        ]

    assert same_tensors(weights_of(first / "model"), weights_of(second / "model"))
    assert same_tensors(*(checkpoint.load_part(RunFolder(path), "optimizer") for path in (first, second)))
    assert timeless(first) == timeless(second)
    for name in ("episodes.jsonl", "summary.json"):
        assert (first / name).read_text() == (second / name).read_text()


def interrupt_step(monkeypatch, number):
    step, calls = GRPO.step, iter(range(1, 1000))

    def interrupted(self, groups):
        metrics = step(self, groups)
        if next(calls) == number:
            raise KeyboardInterrupt
        return metrics

    monkeypatch.setattr(GRPO, "step", interrupted)


def test_a_run_folder_has_the_documented_files_and_its_config_reruns_it(run, tiny, tmp_path):
    first = run(steps=3)
    config = tomllib.loads((first.path / "config.toml").read_text())
    assert config["format"] == 2 and "torch" in config["versions"] and config["settings"]["clip"] == 0.2
    assert [line["step"] for line in first.metrics] == [1, 2, 3]
    assert {"seconds", "mean_reward", "loss", "sampled_tokens", "logprob_gap"} <= first.metrics[0].keys()
    assert list(first.evaluations) == ["before", "after"]
    assert not same_tensors(weights_of(first.model), weights_of(tiny()))
    assert_same_run(first.path, train(first.path / "config.toml", out=tmp_path / "again").path)


@pytest.mark.parametrize(
    ("stop", "settings"),
    [(2, {"precision": "fp32"}), (3, {"precision": "bf16", "kl_weight": 0.1}), (4, {"lora_rank": 2})],
)
def test_some_steps_and_then_the_rest_equal_all_of_them(run, stop, settings):
    whole, part = run("whole", steps=7, **settings), run("part", steps=stop, **settings)
    train("grpo", out=part.path, resume=True, steps=7)
    assert_same_run(whole.path, part.path)


@pytest.mark.parametrize("interrupted", [1, 4])
def test_ctrl_c_leaves_a_run_that_resumes(run, monkeypatch, interrupted):
    whole = run("whole", steps=5, checkpoint_every=2)
    interrupt_step(monkeypatch, interrupted)
    with pytest.raises(KeyboardInterrupt):
        run(steps=5, checkpoint_every=2)
    assert_same_run(whole.path, run(steps=5, checkpoint_every=2, resume=True).path)


def test_a_full_disk_leaves_a_run_that_resumes(run, monkeypatch):
    whole, save_file, calls = run("whole", steps=6, checkpoint_every=2), checkpoint.save_file, iter(range(9))

    def fills_up(tensors, path, metadata):
        if next(calls) == 1:
            path.write_bytes(b"half")
            raise OSError(errno.ENOSPC, "No space left on device")
        save_file(tensors, path, metadata)

    monkeypatch.setattr(checkpoint, "save_file", fills_up)
    with pytest.raises(InfrastructureError, match="No space left"):
        run(steps=6, checkpoint_every=2)
    assert_same_run(whole.path, run(steps=6, checkpoint_every=2, resume=True).path)


def test_a_run_killed_while_it_writes_a_checkpoint_resumes_to_the_same_weights(run, tiny, tmp_path):
    settings = {**SMALL, "steps": 7, "checkpoint_every": 2}
    code = f"""
import os, torch
from spicegym.recipes import train
from spicegym.training import checkpoint
torch.set_num_threads(1)
save_file, calls = checkpoint.save_file, iter(range(9))
def dies(tensors, path, metadata):
    save_file(tensors, path, metadata)
    if next(calls) == 2:
        os.truncate(path, 999)
        os.kill(os.getpid(), 9)
checkpoint.save_file = dies
train("grpo", out={str(tmp_path / "killed")!r}, env={LETTERS!r}, model={tiny()!r}, **{settings})
"""
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == -signal.SIGKILL
    with (tmp_path / "killed" / "metrics.jsonl").open("a") as log:
        log.write('{"step": 7, "sec')
    assert_same_run(run("whole", **settings).path, train("grpo", out=tmp_path / "killed", resume=True).path)


def test_a_run_is_never_overwritten_or_changed_midway(run):
    first = run(steps=2)
    files = {path: path.read_bytes() for path in first.path.rglob("*") if path.is_file()}
    with pytest.raises(InputError, match=r"already holds a run.*--resume"):
        run(steps=2)
    for change, message in [
        ({"learning_rate": 0.5}, "learning_rate = 0.01"),
        ({"steps": 1}, "cannot go back"),
    ]:
        with pytest.raises(InputError, match=message):
            run(**{"steps": 2, "resume": True} | change)
    with pytest.raises(InputError, match="run of grpo, not of sft"):
        run(recipe="sft", resume=True)
    with RunFolder(first.path).locked(), pytest.raises(InputError, match="Another process"):
        run(steps=3, resume=True)
    assert all(path.read_bytes() == content for path, content in files.items())


def stored(tmp_path, recipe, **settings):
    folder = RunFolder(tmp_path)
    folder.write_config(configured(recipe, None, None, {}, settings, None).as_table())
    return folder


def test_none_is_a_choice_that_a_resumed_run_keeps(tmp_path):
    folder = stored(tmp_path, "sweet-rl", advantage_floor=None, system_prompt="Be brief.")
    assert configured("sweet-rl", None, None, {}, {}, folder).settings.advantage_floor is None
    with pytest.raises(InputError, match=r"system_prompt = 'Be brief\.', so it cannot resume with None"):
        configured("sweet-rl", None, None, {}, {"system_prompt": None}, folder)


@pytest.mark.parametrize("is_new", [True, False])
def test_a_failed_start_removes_only_what_it_surely_wrote(tmp_path, is_new):
    folder = RunFolder(tmp_path, writes=["judge"])
    if is_new:
        folder.check_is_free()
    folder.write_config({})
    (tmp_path / "judge").mkdir()
    folder.abandon()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["config.toml", "judge"] * (not is_new)


def test_a_teacher_may_be_a_function_in_a_file(run, tmp_path):
    (tmp_path / "mine.py").write_text("def reply(messages):\n    return 'taught'\n")
    done = run(recipe="sft", steps=1, eval_episodes=0, teacher=f"{tmp_path}/mine.py:reply")
    assert '"action": "taught"' in (done.path / "episodes.jsonl").read_text()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"learnig_rate": 1}, "Did you mean 'learning_rate'"),
        ({"steps": "many"}, "steps cannot be 'many'"),
        ({"group_size": 1}, "group_size cannot be 1"),
        ({"top_p": 0.9}, "top_p is for evaluation"),
        ({"top_k": 5}, "Unknown setting 'top_k'"),
        ({"recipe": "gpro"}, "Did you mean 'grpo'"),
        ({"env": "SPICE-Corpus"}, "Did you mean 'SPICE-Corpus-v0'"),
        ({"env": "SPICE-Corpus-v0", "env_args": {"corpos": "x"}}, "Did you mean 'corpus'"),
        ({"recipe": "spice"}, "use grpo"),
        ({"model": "expert"}, "a model with weights"),
    ],
)
def test_bad_input_is_named_and_leaves_no_folder(run, tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        run(**settings)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_config_saved_on_windows_reads_like_a_clean_one(tmp_path, encoding):
    path = tmp_path / "MINE.TOML"
    path.write_bytes('recipe = "sft"\r\n[settings]\r\nsystem_prompt = "Café"\r\n'.encode(encoding))
    assert configured(path, None, None, {}, {}, None).settings.system_prompt == "Café"


def test_the_papers_preset_has_the_papers_settings():
    config = configured("spice-paper", None, None, {}, {}, None)
    wanted = {"steps": 640, "tasks_per_step": 128, "group_size": 8, "learning_rate": 1e-6, "temperature": 1}
    assert wanted.items() <= config.settings.model_dump().items() and config.env_args["open_book"] is False


def test_cut_off_replies_are_counted_and_warned_of(run, caplog):
    assert run(steps=1, max_new_tokens=1).metrics[0]["cut_off"] > 4
    assert "cut off at max_new_tokens=1" in caplog.text


def test_sft_imitates_the_expert(run):
    result = run(recipe="sft", steps=25, learning_rate=0.02).evaluations
    assert (result["before"].success_rate, result["after"].success_rate) == (0, 1)


def test_one_document_trains_without_a_held_out_side(run, tmp_path, caplog):
    (tmp_path / "one.txt").write_text(
        "Marie Curie discovered radium in 1898. She worked in Paris with Pierre."
    )
    result = run(recipe="sft", steps=1, env="SPICE-Corpus-v0", env_args={"corpus": tmp_path / "one.txt"})
    assert result.evaluations == {} and "nothing is held out" in caplog.text
    assert (Path(result.model) / "config.json").exists()


def test_resuming_without_the_checkpoint_loses_nothing(run):
    first = run(steps=2)
    (first.path / "checkpoint.safetensors").unlink()
    with pytest.raises(InputError, match="lost its checkpoint"):
        run(steps=2, resume=True)
    assert len(first.metrics) == 2 and (first.path / "config.toml").exists()


def test_a_run_that_fails_before_its_first_step_leaves_its_folder_free(run):
    with pytest.raises(InputError, match="raise max_context"):
        run(steps=1, max_context=4)
    assert len(run(steps=1).metrics) == 1


def test_a_task_that_is_too_long_is_skipped_and_changed_tasks_do_not_resume(run, tmp_path, caplog):
    tasks = tmp_path / "tasks.csv"
    tasks.write_text(f"question,answer\nOne?,1\nTwo?,2\n{'Long ' * 99}?,3\n")
    settings = {"env": "SPICE-Corpus-v0", "env_args": {"tasks": tasks, "split": "all"}, "max_context": 200}
    metrics = run(recipe="grpo", steps=3, tasks_per_step=1, **settings).metrics
    assert sorted(line["episodes"] for line in metrics) == [0, 4, 4] and "does not fit" in caplog.text
    tasks.write_text("question,answer\nOne?,1\n")
    with pytest.raises(InputError, match="csv has changed"):
        run(steps=4, tasks_per_step=1, resume=True, **settings)


def test_none_survives_the_config_and_a_resumed_run_keeps_its_own_settings(run, tmp_path, caplog):
    (tmp_path / "long.toml").write_text('recipe = "grpo"\n[settings]\nsteps = 5\n')
    first = run(recipe=tmp_path / "long.toml", steps=1, env_args={"render_mode": None})
    config = configured(tmp_path / "long.toml", None, None, {}, {}, RunFolder(first.path))
    assert (config.settings.steps, config.env_args) == (1, {"render_mode": None})
    assert "keeps its own steps" in caplog.text


def test_an_environment_that_ignores_its_split_is_not_called_held_out_in_silence(run, caplog):
    run(steps=0)
    assert "has no test split" in caplog.text
