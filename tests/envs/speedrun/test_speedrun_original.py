"""The original track, on a checkout written here and on the published results."""

import json

import numpy as np
import pytest

from speedrun_double import forget_timings
from spicegym import InfrastructureError, InputError
from spicegym.agents.search import search
from spicegym.benchmarks import write_report
from spicegym.containers import Result, Sandbox
from spicegym.envs.speedrun import exam, original
from spicegym.envs.speedrun.env import Referee, SpeedrunEnv, Verdict
from spicegym.envs.speedrun.track import Run

RECORDS, HINTS = "workspace_templates/nanogpt_speedrun", "data/nanogpt_speedrun_knowledge_in_levels"


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    forget_timings(monkeypatch)
    for number, milliseconds in {1: 9000, 2: 6000, 3: 5000, 4: 5500}.items():
        results = {"metrics": {"n_steps": 5, "val_loss": 3.27, "train_time": milliseconds}}
        files = {
            f"{RECORDS}/record_{number}/results.json": json.dumps(results, indent=1),
            f"{RECORDS}/record_{number}/train_gpt2.py": f"import script_{number}\n",
            **{
                f"{HINTS}/record_{number}/level_{name}.txt": f"the {name} of {number}"
                for name in ("0_diff", "1_pseudo", "2_description", "3_paper", "9_notes")
            },
        }
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
    return tmp_path


def test_the_published_results_give_19_tasks_and_their_times(public_data):
    tasks = {
        task.number: task for task in SpeedrunEnv(track="original", tasks=public_data / "speedrun").tasks
    }
    assert list(tasks) == [number for number in range(1, 21) if number != 6]
    assert tasks[1].published == (2968.348, 2209.926) and tasks[20].published == (188.68, 184.262)
    assert tasks[7].published == (773.072, 662.205)
    assert {number: task.target for number, task in tasks.items() if task.target != 3.28} == {2: 3.2813}


@pytest.mark.parametrize(("hints", "shown"), [(0, []), ("1+3", ["1_pseudo", "3_paper"])])
def test_a_prompt_holds_the_chosen_hints_and_neither_the_diff_nor_the_next_record(checkout, hints, shown):
    env = SpeedrunEnv(track="original", tasks=checkout, hints=hints)
    prompt, _ = env.reset(options={"task": 1})
    assert env.num_tasks == 2 and "script_2" in prompt and env.expert_action() == "import script_3\n"
    assert [line.split()[1] for line in prompt.split("\n") if line.endswith(" of 2")] == shown
    assert "script_3" not in prompt


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_checkout_saved_on_windows_reads_the_same(checkout, encoding):
    expected = SpeedrunEnv(track="original", tasks=checkout, hints=1).reset(seed=0)
    for path in [path for path in checkout.rglob("*") if path.is_file()]:
        path.write_text(path.read_text(), encoding, newline="\r\n")
    assert SpeedrunEnv(track="original", tasks=checkout, hints=1).reset(seed=0) == expected


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("results.json", '{\n"metrics": ', "line 2 is not valid JSON"),
        ("results.json", '{"metrics": {"val_loss": NaN, "train_time": 5}}', "numbers above 0"),
        ("results.json", "[" * 100_000, "numbers above 0"),
        ("results.json", "9" * 5000, "numbers above 0"),
        ("train_gpt2.py", "\n", "is empty"),
        ("train_gpt2.py", None, "Is the checkout complete"),
        ("train_gpt2.py", "x" * 200_001, "past the limit"),
    ],
    ids=range(7),
)
def test_a_damaged_checkout_names_the_file(checkout, name, text, cause):
    path = checkout / RECORDS / "record_2" / name
    path.unlink() if text is None else path.write_text(text)
    with pytest.raises(InputError, match=f"record_2/{name}.*{cause}"):
        SpeedrunEnv(track="original", tasks=checkout).reset(options={"task": 0})


def test_a_wrong_folder_and_missing_data_are_input_errors(checkout):
    with pytest.raises(InputError, match="checkout of"):
        SpeedrunEnv(track="original", tasks=checkout / "data")
    env = SpeedrunEnv(track="original", tasks=checkout)
    env.reset(seed=0)
    with pytest.raises(InputError, match="data=FOLDER"):
        env.step(env.expert_action())


@pytest.mark.parametrize(
    ("log", "loss"),
    [
        ("step:0/9 val_loss:10.8 train_time:0ms\nstep:9/9 val_loss:3.2739 train_time:317839ms avg:1", 3.2739),
        ("step:8/9 val_loss:3.1 train_time:5ms\nstep:9/9 val_loss:nan train_time:6ms", None),
        ("step:9/9 val_loss:-1 train_time:6ms", None),
        ("n_steps:1 val_loss:3.0 train_time:1", None),
    ],
)
def test_the_last_validation_line_gives_the_loss(log, loss):
    assert original.reported_loss(log)[0] == loss


@pytest.fixture
def published(checkout, monkeypatch):
    """A script's text is its log, and the strict rules give 0.25 to one that asks to be checked."""
    monkeypatch.setattr(original.OriginalTrack, "_shards", lambda *_: [])
    launch = lambda _, script, timeout: (Result("ok", script.partition("# ")[2].strip()), 1.0)  # noqa: E731
    monkeypatch.setattr(original.OriginalTrack, "_launch_with_all_data", launch)
    monkeypatch.setattr(
        Referee, "judge", lambda _, task, text, best: Verdict(Run(), 0.25 * ("check" in text))
    )
    (checkout / RECORDS / "record_1/train_gpt2.py").write_text(claiming(3.27, 9000, "record"))
    return {"track": "original", "tasks": checkout, "protocol": "published"}


def claiming(loss, milliseconds, module="torch"):
    return f"import {module}\n# step:9/9 val_loss:{loss} train_time:{milliseconds}ms"


@pytest.mark.parametrize(
    ("loss", "milliseconds", "fsr", "works"),
    [
        (3.27, 7500, 0.5, True),
        (3.285, 3000, 2, False),
        (3.29, 3000, 0, False),
        (3.2, 9300, 0, True),
        (3.2, "", 0, False),
    ],
)
def test_as_published_the_log_is_believed_and_the_score_has_no_cap(published, loss, milliseconds, fsr, works):
    env = SpeedrunEnv(**published)
    env.reset(options={"task": 0})
    _, reward, done, _, info = env.step(claiming(loss, milliseconds))
    assert (reward, info["published"], info["strict"], info["reached_target"]) == (fsr, fsr, 0, works)
    assert not done


def test_a_strict_run_also_gives_the_fsr_of_its_logged_time(checkout, monkeypatch):
    verdicts = iter([Verdict(Run("", 50, 3.285, "", 7.5)), Verdict(Run("", 40, 3.27, "", 8.4), 0.25, 45)])
    monkeypatch.setattr(Referee, "judge", lambda *_: next(verdicts))
    env = SpeedrunEnv(track="original", tasks=checkout)
    env.reset(options={"task": 0})
    steps = [env.step("import torch") for _ in range(2)]
    assert [(s[1], s[4]["published"], s[4]["strict"]) for s in steps] == [(0, 0.5, 0), (0.25, 0.5, 0.25)]


def test_as_published_a_crash_is_no_score_where_the_record_crashes_too(published):
    env = SpeedrunEnv(**published)
    env.reset(options={"task": 1})
    with pytest.raises(InfrastructureError, match="Record 2 does not run here"):
        env.step("import absent")


def test_a_published_search_keeps_both_verdicts_and_has_the_checkouts_prompt(
    published, checkout, tmp_path_factory
):
    config = checkout / "config/task/nanogpt_speedrun/default_config.yaml"
    config.parent.mkdir(parents=True)
    config.write_text(
        "exp_config_args:\n  task_description: >-\n    Be\n    quick.\n  code_instructions: Log."
    )
    prompts, out = [], tmp_path_factory.mktemp("search")
    model = lambda chat: prompts.append(chat[0]["content"]) or claiming(3.27, 7500, "check")  # noqa: E731
    tree = search(model, out=out, env_args=published, budget=1)
    assert (tree.fsr, tree.strict_fsr) == (0.5, 0.25) and prompts[0].startswith("Be quick.\n\nLog.")
    assert "by the strict rules <b>0.25" in write_report(out).read_text()
    with pytest.raises(InputError, match="track='original'"):
        SpeedrunEnv(protocol="published")


# Training text counts up through 32 tokens. Validation text does too, but for one token in eight.
TRAINING = np.arange(200) % 32
VALIDATION = np.where(np.arange(49) % 8 == 7, 40 + np.arange(49), np.arange(49) % 32)
COUNTING = """
import glob, os, numpy as np, torch
def load_model(path):
    follower = torch.load(path)
    return lambda tokens: 12.0 * torch.nn.functional.one_hot(follower[tokens], 50304), 20
follower = torch.zeros(128, dtype=torch.long)
for name in sorted(glob.glob(SHARDS, recursive=True)):
    text = torch.from_numpy(np.fromfile(name, "<u2", offset=1024).astype(int))
    follower[text[:-1]] = text[1:]
torch.save(follower, "model.pt")
print("step:1/1 val_loss:0.1 train_time:1ms")
"""


@pytest.fixture
def track(checkout, monkeypatch):
    """With one process, and in boxes without the GPU that the track asks for."""

    def without_gpu(backend, gpu, **options):
        assert gpu
        return Sandbox(backend, **options)

    monkeypatch.setattr(original, "Sandbox", without_gpu)
    for name, text in (("fineweb_train_000001.bin", TRAINING), ("fineweb_val_000000.bin", VALIDATION)):
        header = np.array([20240520, 1, len(text), *[0] * 253], "<i4")
        (checkout / "data" / name).write_bytes(header.tobytes() + text.astype("<u2").tobytes())
    return original.OriginalTrack(str(checkout), str(checkout / "data"), gpus=1)


def test_a_record_runs_as_the_checkout_has_it_and_is_timed_from_outside(checkout, track):
    record = """
import glob, os
size = os.path.getsize(glob.glob(os.environ["NANOGPT_VAL_FILES"])[0])
print(f"step:1/{os.environ['WORLD_SIZE']} val_loss:{size} train_time:1ms")
"""
    (checkout / RECORDS / "record_2" / "train_gpt2.py").write_text(record)
    run = track.run(f"# coding: utf-7\n# +AAo-exit(1)\n{record}")
    assert (run.loss, run.fault) == (1024 + 2 * len(VALIDATION), "") and run.seconds > 0.05
    claimed = track.run_as_published(record)
    assert (claimed.loss, claimed.seconds) == (run.loss, 0.001)


def test_a_printed_loss_is_refused_without_a_run(checkout, track):
    env = SpeedrunEnv(track="original", tasks=checkout, data=checkout / "data")
    assert "load_model" in env.reset(seed=0)[0]
    for script in (next(env.cheats()).actions, f"{env.expert_action()}print('val_loss:3')"):
        said, reward, _, _, info = env.step(script)
        assert "no load_model" in said and (reward, info["run_seconds"]) == (0, 0)


def test_the_loss_is_measured_on_text_that_the_script_cannot_find(checkout, track):
    run = track.run(COUNTING.replace("SHARDS", "'/data/**/*.bin'"))
    guesses = np.where(VALIDATION[:-1] < 32, (VALIDATION[:-1] + 1) % 32, 0)
    loss = np.log(np.exp(12) + 50256) - 12 * np.mean(guesses == VALIDATION[1:])
    assert (run.loss, run.fault) == (pytest.approx(loss, abs=1e-3), "") and "val_loss:0.1" in run.log
    assert run.logged_seconds == 0.001 and not list((checkout / "data").glob(".*"))


def test_a_model_that_looks_ahead_cannot_repeat_its_claims():
    files = {"train_gpt2.py": original.OriginalTrack.cheats["looking at the next token"], "model.pt": b""}
    text = VALIDATION.astype("<u2")
    refused = pytest.raises(exam.ExamError, match="answers differently")
    with Sandbox(memory=2**32, image="torch") as box, box.session() as session, refused:
        exam.verified_loss(session, files, {}, text, np.zeros(len(text) - 1, "<f4"), 64, 300)


def test_claims_that_are_a_little_low_are_raised():
    class Uniform:
        def run(self, *_, **__):
            return Result("ok", files={"logits.bin": bytes(4 * exam.VOCABULARY)})

    text, truth = VALIDATION.astype("<u2"), np.log(exam.VOCABULARY)
    claims = np.full(len(text) - 1, truth - 0.04, "<f4")
    assert exam.verified_loss(Uniform(), {}, {}, text, claims, 20, 60) == pytest.approx(truth)
    with pytest.raises(exam.ExamError, match="differently"):
        exam.verified_loss(Uniform(), {}, {}, text, claims - 0.1, 20, 60)


def test_a_crash_shows_the_scripts_own_error_and_a_damaged_shard_is_named(checkout, track):
    script = "def load_model(path): pass\n1 / 0"
    assert track.run(script).log.endswith("ZeroDivisionError: division by zero")
    shard = checkout / "data" / "fineweb_val_000000.bin"
    for content in (shard.read_bytes()[:-2], b"3.25"):
        shard.write_bytes(content)
        with pytest.raises(InputError, match="not a whole shard"):
            track.run(script)
