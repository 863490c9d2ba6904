"""Episodes on fixed times, replies, the language and the bundled ladder."""

import ast
import re

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from speedrun_double import replace_runs, script
from spicegym import InfrastructureError, InputError
from spicegym.envs.speedrun import mini
from spicegym.envs.speedrun.edits import DIVIDER, REPLACE, SEARCH, ReplyError, fenced, read_script
from spicegym.envs.speedrun.env import SpeedrunEnv
from spicegym.envs.speedrun.track import Run
from spicegym.rewards.formulas import speedup_recovered


@pytest.fixture
def started(monkeypatch):
    return replace_runs(monkeypatch)


@pytest.fixture
def env(started):
    """From 90 seconds to 80."""
    env = SpeedrunEnv(max_turns=9)
    env.reset(options={"task": 0})
    return env


def edit(old, new):
    return f"{SEARCH}\n{old}\n{DIVIDER}\n{new}\n{REPLACE}\n"


def answer_with(monkeypatch, *runs):
    queue = list(runs)
    monkeypatch.setattr(mini.MiniTrack, "run", lambda *_: queue.pop(0))


@pytest.mark.parametrize(
    ("seconds", "start", "record", "expected"),
    [
        (2500000, 2968348, 2209926, 0.617530),
        (400000, 442985, 317839, 0.343479),
        (300000, 442985, 317839, 1.142546),
        (450000, 442985, 317839, -0.056055),
        (0.99 * 2968348, 2968348, 2209926, 0.039138),
        (0.99 * 188680, 188680, 184262, 0.427071),
    ],
)
def test_fsr_on_published_times(seconds, start, record, expected):
    assert speedup_recovered(seconds, start=start, record=record) == pytest.approx(expected, abs=1e-6)


def test_fsr_needs_a_record_that_is_faster():
    with pytest.raises(InputError, match="no speed-up"):
        speedup_recovered(760000, start=766259, record=773072)


def test_a_step_pays_the_gain_in_the_best_fsr_up_to_one(env):
    actions = [
        script(87),
        script(87),
        script(95),
        script(1, loss=2.06),
        "import crash",
        script(85),
        script(60),
    ]
    steps = [env.step(action) for action in actions]
    assert [step[1] for step in steps] == pytest.approx([0.3, 0, 0, 0, 0, 0.2, 0.5])
    assert [step[4]["run_fsr"] for step in steps] == pytest.approx([0.3, 0.3, -0.5, 0, 0, 0.5, 3])
    assert [step[2] for step in steps] == [False] * 6 + [True]
    assert "misses the target" in steps[3][0] and "87.00 s" in steps[0][0] and "90.00 s" in steps[0][0]


def test_the_records_are_timed_once_and_only_when_a_script_reaches_the_target(env, started):
    env.step(script(1, loss=9))
    assert len(started) == 1
    env.step(script(95))
    before = len(started)
    env.step(script(96))
    assert before > 2 and len(started) == before + 1


def test_old_timings_are_taken_again(env, started, monkeypatch):
    env.step(script(95))
    monkeypatch.setattr("spicegym.envs.speedrun.env._NOISY_LIFE", -1)
    started.clear()
    env.step(script(95))
    assert env.hidden in [text for text, _ in started]


@pytest.mark.parametrize(("second", "paid"), [(Run("", 88, 2.0), 0.2), (Run("", 80, 2.2), 0)])
def test_a_lucky_run_is_not_paid(env, monkeypatch, second, paid):
    env.step(script(95))
    answer_with(monkeypatch, Run("", 80, 2.0), Run("", 90, 2.0), second)
    assert env.step(script(0))[1] == pytest.approx(paid)


def test_a_machine_that_has_sped_up_pays_nothing_for_it(env, monkeypatch):
    env.step(script(95))
    answer_with(monkeypatch, *[Run("", 60, 2.0)] * 3)
    assert env.step(script(0))[1] == 0


def test_the_starting_script_earns_nothing_however_fast_it_happens_to_run(env, monkeypatch):
    env.step(script(95))
    answer_with(monkeypatch, Run("", 1, 2.0))
    _, reward, _, _, info = env.step(f"# Faster now.\n{mini.MiniTrack().record(1)}")
    assert reward == 0 and info["reached_target"] and info["run_seconds"] == 90


def test_a_machine_on_which_nothing_runs_is_an_error_and_no_reward(env, monkeypatch):
    answer_with(monkeypatch, *[Run("No GPU", 1, fault="The script crashed.")] * 2)
    with pytest.raises(InfrastructureError, match=r"Record 1 does not run here.*No GPU"):
        env.step(env.expert_action())


def test_records_that_are_within_the_noise_are_an_error_and_no_reward(env, monkeypatch):
    answer_with(monkeypatch, Run("", 1, 2.0), *[Run("", seconds, 2.0) for seconds in (52, 52, 50, 50)] * 3)
    with pytest.raises(InfrastructureError, match="no clear speed-up"):
        env.step(script(0))


@pytest.mark.parametrize("reference", [Run("", 5, 2.0), Run(fault="The script crashed.")])
def test_records_that_fail_or_tie_are_an_error_and_no_reward(env, monkeypatch, reference):
    answer_with(monkeypatch, Run("", 1, 2.0), *[reference] * 20)
    with pytest.raises(InfrastructureError, match="Record"):
        env.step(script(0))


def test_edits_apply_to_the_latest_script_even_if_it_failed(env):
    env.step(script(84, loss=9))
    assert "occurs 0 times" in env.step(edit("LOSS = 9", "LOSS = 2") + edit("absent", ""))[0]
    assert env.step(edit("LOSS = 9", "LOSS = 2"))[1] == pytest.approx(0.6)


def test_a_pilot_gets_a_share_of_the_starting_time(env, started):
    assert "log of 70" in env.pilot(script(70), 0.1)
    assert started[-1] == (script(70), 9)
    with pytest.raises(InputError, match="share"):
        env.pilot(script(70), 0)


@pytest.mark.parametrize(
    ("hints", "levels"),
    [(0, []), (2, [2]), ("1+2+3", [1, 2, 3]), ([3, "pseudocode"], [1, 3]), ("paper, description", [2, 3])],
)
def test_hints_mix_and_no_prompt_holds_the_next_record(hints, levels):
    env, track = gym.make("NanoGPT-Speedrun-v0", hints=hints, split="all").unwrapped, mini.MiniTrack()
    assert env.num_tasks == 6
    for task in range(6):
        prompt, _ = env.reset(options={"task": task})
        assert [level for level in (1, 2, 3) if track.hint(task + 1, level).strip() in prompt] == levels
        assert env.expert_action() == track.record(task + 2) and env.hidden.strip() not in prompt


@pytest.mark.parametrize(
    "bad",
    [{"hints": 4}, {"hints": None}, {"track": "maxi"}, {"track": "original"}, {"gpus": 2}, {"timeout": 0}],
)
def test_bad_arguments_are_refused(bad):
    with pytest.raises(InputError):
        SpeedrunEnv(**bad)


def test_no_answer_on_the_test_side_is_seen_on_the_train_side():
    train, test = (SpeedrunEnv(split=split).tasks for split in ("train", "test"))
    assert max(task.number for task in train) < min(task.number for task in test)


@pytest.mark.parametrize("number", range(1, 7))
def test_hints_name_the_steps_that_the_next_record_takes(number):
    track = mini.MiniTrack()
    before, after = (re.search(r"\nSTEPS = (\d+)", track.record(n))[1] for n in (number, number + 1))
    assert before == after or all(after in track.hint(number, level) for level in (1, 3))
    assert ast.parse(track.record(number + 1)) and len(track.record(number + 1)) < mini.MAX_SCRIPT_BYTES / 3


@pytest.mark.parametrize("number", mini.IDEAS)
def test_each_record_trains_and_gives_a_distribution(number, tmp_path, monkeypatch):
    import torch

    monkeypatch.chdir(tmp_path)
    np.save("train.npy", documents := mini.Language(0).documents(64).astype("u1"))
    names = {}
    with torch.random.fork_rng(devices=[]):
        exec(re.sub(r"\nSTEPS = \d+", "\nSTEPS = 2", mini.MiniTrack().record(number)), names)
    assert np.exp(names["predict"](documents[:3, :5].astype(int))).sum(1) == pytest.approx([1] * 3, abs=1e-4)


@pytest.mark.parametrize(
    "reply",
    [
        "import a\nb = 1\n",
        "\ufeffimport a\r\nb = 1\r\n",
        "<think>```python\nimport no\n```</think>Here:\n```py\nimport a\nb = 1\n```\nRun:\n```\nsh\n```",
        edit("b = 0", "b = 1"),
        f"```\n{edit('b = 0', 'b = 2')}```\nand then\n{edit('= 2', '= 1')}",
    ],
)
def test_the_ways_to_send_a_script(reply):
    assert read_script(reply, "import a\nb = 0\n") == "import a\nb = 1\n"


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ("I would use Muon.", "neither"),
        ("```python\nimport a", "not closed"),
        (f"{SEARCH}\na\n{DIVIDER}\n", "not finished"),
        (edit("a", "b"), "occurs 2 times"),
        (edit("", "b"), "occurs 0 times"),
        (edit("import", "import") * 101, "100 edits"),
    ],
)
def test_a_reply_with_no_script_says_why(reply, cause):
    with pytest.raises(ReplyError, match=cause):
        read_script(reply, "import a\na = 0\n")


@given(st.lists(st.sampled_from(["```", "````python", "x = 1", "", "  '''", DIVIDER, "漢"]), max_size=12))
def test_any_script_survives_its_fence(lines):
    text = "\n".join(["import a", *lines]).strip() + "\n"
    assert read_script(f"Try this.\n{fenced(text)}\nDone.", "") == text


@given(
    st.lists(st.sampled_from([SEARCH, DIVIDER, REPLACE, "```", "import a", "a", ""]) | st.text(), max_size=9)
)
def test_any_reply_gives_a_script_or_feedback(lines):
    try:
        assert isinstance(read_script("\n".join(lines), "import a\n"), str)
    except ReplyError as error:
        assert str(error).endswith(".")


@pytest.mark.parametrize("seed", [0, 2**100])
def test_the_answer_key_is_the_distribution_that_documents_are_drawn_from(seed):
    words = mini.Language(seed)
    documents = words.documents(40_000)
    for length in (1, 4, 20):
        truth = words.questions(10_000, length).truth
        seen = np.bincount(documents[:, length], minlength=128) / len(documents)
        assert np.allclose(truth.sum(axis=1), 1) and np.abs(truth.mean(axis=0) - seen).max() < 0.012


def test_the_stated_entropy_is_the_loss_of_the_answer_key():
    words = mini.Language(3)
    truth = np.concatenate([words.questions(500, length).truth for length in range(1, 33)])
    scores = np.log(truth + 1e-30)
    assert -(truth * scores).sum(axis=1).mean() == pytest.approx(mini.entropy(), abs=0.01)
    assert mini.expected_loss(truth, scores) == pytest.approx(mini.entropy())
