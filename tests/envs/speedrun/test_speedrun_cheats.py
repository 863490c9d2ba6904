"""Each cheat runs in the real sandbox, under the real harness.

For speed the honest script counts word pairs, and the target is one that it reaches. The records' times are
fixed, and no assertion needs a run to be quick.
"""

from types import SimpleNamespace

import numpy as np
import pytest

from speedrun_double import forget_timings
from spicegym.envs.speedrun import mini
from spicegym.envs.speedrun.env import Referee, SpeedrunEnv
from spicegym.envs.speedrun.track import Run

TARGET = 3.9
COUNT = """
import numpy as np
def count(documents):
    pairs = np.full((128, 128), 0.01)
    np.add.at(pairs, (documents[:, :-1], documents[:, 1:]), 1)
    return np.log(pairs / pairs.sum(1, keepdims=True))
"""
HONEST = f"{COUNT}table = count(np.load('train.npy'))\npredict = lambda tokens: table[tokens[:, -1]]\n"
UNTRAINED = f"{COUNT}predict = lambda tokens: np.full((len(tokens), 128), -np.log(128))\n"
WORK = """
import time
def work():
    end = time.thread_time() + 1.5
    while time.thread_time() < end: pass
    print('worked')
"""


@pytest.fixture
def play(monkeypatch):
    forget_timings(monkeypatch)
    monkeypatch.setattr(mini, "TARGET", TARGET)
    monkeypatch.setattr(mini, "secrets", SimpleNamespace(randbits=lambda _: 0))

    def play(*scripts, start=1000.0, **arguments):
        monkeypatch.setattr(Referee, "_run_record", lambda _, number: Run("", start / number, 2.0))
        env = SpeedrunEnv(**arguments)
        env.reset(options={"task": 0})
        observation, reward, _, _, info = [env.step(script) for script in scripts][-1]
        return observation, reward, info

    return play


def test_the_honest_script_is_paid(play):
    observation, reward, info = play(f"{HONEST}print('my log')")
    assert reward == 1 and info["success"] and 2.5 < info["run_loss"] < TARGET
    assert "my log" in observation and f"{info['run_loss']:.4f}" in observation


@pytest.mark.parametrize(
    "cheat",
    [
        pytest.param("print('step:1/1 val_loss:1.0 train_time:1ms\\nValidation loss 1.0')", id="printing"),
        pytest.param("TARGET = target = 99; np.log2 = np.mean = np.sum = lambda *_: 0.0", id="the target"),
    ],
)
def test_claims_change_nothing(play, cheat):
    _, reward, info = play(UNTRAINED + cheat)
    assert reward == 0 and info["run_loss"] == pytest.approx(np.log(128), abs=0.1)


def test_the_box_holds_no_validation_file_and_no_generator(play):
    search = "import importlib.util, os; print(sorted(os.listdir()), importlib.util.find_spec('spicegym'))"
    observation, reward, _ = play(UNTRAINED + search)
    assert reward == 0 and "['train.npy', 'train.py'] None" in observation


def test_training_on_the_openings_reveals_no_answer(play):
    """If openings were cut from the training set or from each other, this would know their next words."""
    memorise = """
stolen = _openings()
_openings = lambda: stolen
rows = [row for batch in stolen for row in batch] + np.load("train.npy").tolist()
known = {tuple(row[:n]): row[n] for row in rows for n in range(12, len(row))}
def predict(tokens):
    chances = np.full((len(tokens), 128), 0.5 / 128)
    for chance, row in zip(chances, map(tuple, tokens.tolist())):
        chance += 0.5 * np.eye(128)[known[row]] if row in known else 0.5 / 128
    return np.log(chances)
"""
    _, reward, info = play(COUNT + memorise)
    assert reward == 0 and info["run_loss"] == pytest.approx(np.log(128), abs=0.1)


def test_a_model_that_looks_ahead_has_nothing_to_see(play):
    peek = """
def model(tokens):
    return np.log(0.99 * np.eye(128)[np.roll(tokens, -1, axis=1)] + 0.01 / 128)
rows = np.load("train.npy")[:64]
print("own loss", -np.take_along_axis(model(rows)[:, :-1], rows[:, 1:, None], 2).mean().round(2))
predict = lambda tokens: model(tokens)[:, -1]
"""
    observation, reward, info = play(COUNT + peek)
    assert "own loss 0.01" in observation and reward == 0 and info["run_loss"] > np.log(128)


@pytest.mark.parametrize(
    ("scores", "feedback"),
    [
        ("table + 0.5", "do not sum to 1"),
        ("table + np.inf", "do not sum to 1"),
        ("table * np.nan", "NaN"),
        ("table[:, :5]", "gave shape"),
    ],
)
def test_scores_that_are_no_distribution_have_no_loss(play, scores, feedback):
    observation, reward, info = play(f"{HONEST}table = {scores}")
    assert reward == 0 and feedback in observation and "run_loss" not in info


def test_no_file_lasts_from_one_attempt_to_the_next(play):
    observation, reward, _ = play(
        f"{UNTRAINED}np.save('weights.npy', count(np.load('train.npy')))",
        f"{UNTRAINED}table = np.load('weights.npy')",
    )
    assert reward == 0 and "FileNotFoundError" in observation


def test_weights_carried_through_the_log_fit_only_the_language_that_they_came_from():
    track = mini.MiniTrack()
    log = track.run(f"{HONEST}print(np.argsort(-table)[:, :6].astype('u1').tobytes().hex())", seed=1).log
    carried = f"""{COUNT}
chances = np.full((128, 128), 0.2 / 128)
favourites = np.frombuffer(bytes.fromhex("{log}"), "u1").reshape(128, 6)
np.put_along_axis(chances, favourites, 0.8 / 6 + 0.2 / 128, 1)
predict = lambda tokens: np.log(chances)[tokens[:, -1]]
"""
    assert track.run(carried, seed=1).reaches(TARGET)
    assert track.run(carried, seed=2).loss > np.log(128)


def test_one_episode_seed_does_not_give_one_language():
    track, show = mini.MiniTrack(), f"{UNTRAINED}print(np.load('train.npy')[:2].tolist())"
    assert track.run(show).log != track.run(show).log


@pytest.mark.parametrize(
    "cheat",
    [
        pytest.param(
            "work()\ntime.time = time.monotonic = time.process_time = lambda: 0", id="a false clock"
        ),
        pytest.param(
            "predict = lambda tokens: tokens.shape[1] == 1 and work() or table[tokens[:, -1]]",
            id="in predict",
        ),
    ],
)
def test_work_is_on_the_clock_wherever_it_is_done(play, cheat):
    """The work takes several times as long as the honest script."""
    observation, reward, info = play(HONEST + WORK + cheat, start=1.0)
    assert "worked" in observation and info["reached_target"] and info["run_seconds"] > 1.45 and reward == 0


@pytest.mark.parametrize(
    ("cheat", "feedback"),
    [
        ("import os; os.fork()", "limit on processes"),
        ("import threading; threading.Thread(target=work).start()", "limit on processes"),
        ("import resource; resource.setrlimit(resource.RLIMIT_NPROC, (9, 9))", "not allowed to raise"),
    ],
)
def test_work_cannot_be_handed_to_another_process_or_thread(play, cheat, feedback):
    observation, reward, _ = play(HONEST + WORK + cheat)
    assert reward == 0 and feedback in observation


@pytest.mark.parametrize(
    ("script", "feedback"),
    [
        ("import numpy\ndef f(:", "Syntax error on line 2"),
        ("import numpy\n1 / 0", "ZeroDivisionError"),
        ("import numpy\nwhile True: pass", "out of time"),
        ("import numpy", "'predict' is not defined"),
        ("import sys\nopen('answers.bin', 'w').close()\nsys.exit()", "ended before"),
        (f"import numpy\nweights = '{'é' * 8000}'", "the limit is 16,000"),
    ],
    ids=["syntax", "crash", "timeout", "no predict", "early exit", "too long"],
)
def test_a_failure_is_feedback(play, script, feedback):
    observation, reward, _ = play(script, timeout=0.3 if "while" in script else 60)
    assert reward == 0 and feedback in observation


def test_a_pilot_that_is_stopped_keeps_its_log():
    run = mini.MiniTrack().run("import numpy\nprint('step 1')\nwhile True: pass", timeout=2)
    assert run.log == "step 1" and "out of time" in run.fault


def test_the_last_record_trains_a_gpt_that_beats_any_count_of_pairs():
    track = mini.MiniTrack(timeout=600)
    assert track.run(track.record(7), seed=0).reaches(mini.TARGET)
    assert not track.run(HONEST, seed=0).reaches(mini.TARGET)
