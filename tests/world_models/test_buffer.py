import json
import pickle
import shutil

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spicegym import InputError
from spicegym.agents import Runner
from spicegym.benchmarks import evaluate
from spicegym.envs.retrieval.index import TextIndex, best_first
from spicegym.episode import Episode, Turn
from spicegym.world_models import ReplayBuffer, Situation, bundled, replay
from spicegym.world_models.branching import branch, foresight_lesson
from spicegym.world_models.env import BUNDLED_EXPERIENCE
from spicegym.world_models.real import record
from spicegym.world_models.transitions import episode_of, transitions_of


def episode(page, action, result="end", *, dreamed=False, more=0):
    turns = [Turn(page, action, 0.0), *(Turn("later", "wait", 0.0) for _ in range(more))]
    return Episode(turns=turns, last_observation=result, info={"predicted": dreamed})


def results(found):
    return [step.result.observation for step in found]


def test_cosines_and_their_order():
    index = TextIndex(json.loads)
    for vector in ("[1,0,0]", "[1,2,0]", "[0,1,1]"):
        index.add(vector)
    cosines = index.cosines("[1,1,0]")
    assert cosines == pytest.approx([0.707107, 0.948683, 0.5], abs=1e-6)
    assert list(best_first(cosines)) == [1, 0, 2]


@given(st.lists(st.integers(0, 40), max_size=700))
def test_rows_come_as_a_stable_sort_gives_them(values):
    expected = sorted(range(len(values)), key=lambda row: -values[row])
    assert list(best_first(np.array(values, np.float32))) == expected


def test_ties_go_to_the_older_entry_and_new_entries_are_found():
    buffer = ReplayBuffer([episode("hall", "go north", "first"), episode("hall", "go north", "second")])
    assert results(buffer.search(Situation("hall", (), "go north"), 2)) == ["first", "second"]
    buffer.add([episode("cellar", "light lamp", "bright")])
    assert results(buffer.search(Situation("cellar", (), "light the lamp"), 1)) == ["bright"]


def test_a_prediction_is_never_evidence_for_itself():
    buffer = ReplayBuffer(
        [episode("yard", "dig", "real"), episode("hall", "go north", "dream", dreamed=True)]
    )
    similar = Situation("hall", (), "go south")
    assert results(buffer.search(similar)) == ["real"]
    assert results(buffer.search(similar, dreamed=True)) == ["dream", "real"]
    assert results(buffer.search(Situation("hall", (), "GO  north"), dreamed=True)) == ["real"]


def test_the_oldest_dreams_go_whole_and_real_steps_never_do():
    buffer = ReplayBuffer([episode("real", "a")], capacity=6)
    for number in range(20):
        buffer.add([episode(f"dream {number}", "a", dreamed=True, more=1)])
        nearest = buffer.search(Situation(f"dream {number}", (), "a b"), 1, dreamed=True)
        assert nearest[0].situation.task == f"dream {number}"
    assert [steps[0].situation.task for steps in buffer.trajectories()] == ["real", "dream 18", "dream 19"]
    with pytest.raises(InputError, match="Nothing was added"):
        buffer.add([episode("long", "a", more=5)])
    assert (len(buffer), buffer.real_steps) == (5, 1)


@pytest.mark.parametrize("name", ["buffer.jsonl", "buffer.jsonl.gz"])
def test_a_saved_buffer_reopens_whole(tmp_path, name):
    odd = episode("漢字\n\u2028\x00", '"\\', "", dreamed=True)
    buffer = ReplayBuffer([*record("Shop-v0", 9, noise=0.6), odd], capacity=99)
    next(iter(buffer)).reasoning = "because"
    buffer.save(tmp_path / name)
    for copy in (ReplayBuffer.load(tmp_path / name), pickle.loads(pickle.dumps(buffer))):
        assert list(copy) == list(buffer) and copy.capacity == 99


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda lines: lines[:-1], "saved with 2 episodes, and has 1"),
        (lambda lines: [lines[0].replace('"format": 1', '"format": 9'), *lines[1:]], "format 9"),
        (lambda lines: [lines[1].replace('"action"', '"act"')], "line 1.*action: Field required"),
        (lambda lines: lines + lines, "second buffer"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, spoil, message):
    path = tmp_path / "buffer.jsonl"
    ReplayBuffer([episode("a", "b"), episode("c", "d")]).save(path)
    path.write_text("".join(spoil(path.read_text().splitlines(keepends=True))))
    with pytest.raises(InputError, match=message):
        ReplayBuffer.load(path)


def test_a_users_file_needs_only_turns_and_a_last_observation(tmp_path):
    turn = {"observation": "hall", "action": "go", "reward": 1, "legal_actions": None, "text": 7}
    row = {"turns": [turn], "last_observation": "yard", "task": "any label", "seed": None, "info": None}
    (tmp_path / "mine.json").write_text(json.dumps([row]))
    (step,) = ReplayBuffer.load(tmp_path / "mine.json")
    assert (step.situation, step.result) == (("hall", (), "go"), ("yard", 1, True, False))


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        ("[1]\n", "line 3 is not a JSON object"),
        ('{"turns": [7], "last_observation": ""}\n', "line 3.*turns.0"),
        ('{"turns": [{"observation": "", "action": "", "reward": NaN}]}\n', "line 3.*reward.*finite"),
    ],
)
def test_a_killed_runs_half_line_is_skipped_and_a_damaged_whole_one_is_named(tmp_path, ending, message):
    evaluate("Shop-v0", "expert", split="train", episodes=2, out=tmp_path)
    log = tmp_path / "episodes.jsonl"
    whole = log.read_text()
    log.write_text(whole + whole[:50])
    assert ReplayBuffer.load(tmp_path).real_steps == 8
    log.write_text(whole + ending)
    with pytest.raises(InputError, match=message):
        ReplayBuffer.load(tmp_path)


def test_a_run_seeds_a_buffer_unless_it_played_test_tasks(tmp_path):
    evaluate("Shop-v0", "expert", split="train", episodes=3, out=tmp_path / "train")
    assert ReplayBuffer.load(tmp_path / "train").real_steps == 12
    evaluate("Shop-v0", "expert", episodes=3, out=tmp_path / "test")
    log = tmp_path / "test" / "episodes.jsonl"
    copy = shutil.copy(log, tmp_path / "copy.jsonl")
    log.write_text(log.read_text().replace('"split": "test", ', ""))  # As format 1 had it.
    for source in (copy, log):
        with pytest.raises(InputError, match="test split"):
            ReplayBuffer.load(source)


def test_nothing_made_from_a_test_episode_enters_a_buffer():
    arguments = {"env_args": {"split": "test"}}
    played = record("Shop-v0", 2, noise=0, **arguments)
    with Runner("DreamGym-v0", "expert", **arguments) as runner:
        dreamed = runner.collect(1)[0]
    steps = transitions_of(played[0])
    lessons = [episode_of(steps), foresight_lesson(steps[0])]
    assert {lesson.split for lesson in lessons} == {"test"}
    for made in (
        played,
        dreamed,
        branch("Shop-v0", played, 1, **arguments),
        replay("Shop-v0", dreamed, **arguments),
    ):
        with pytest.raises(InputError, match="test split"):
            ReplayBuffer(made)


def test_a_buffer_of_all_tasks_serves_no_dream_that_holds_some_out(tmp_path):
    ReplayBuffer(record("Shop-v0", 2, env_args={"split": "all"})).save(tmp_path / "all.jsonl")
    gym.make("DreamGym-v0", experience=tmp_path / "all.jsonl", split="all")
    with pytest.raises(InputError, match="split=all"):
        gym.make("DreamGym-v0", experience=tmp_path / "all.jsonl")


def test_an_error_is_no_experience():
    failed = episode("a", "b")
    failed.error = "lost"
    assert not len(ReplayBuffer([failed]))


def test_an_episode_survives_the_round_trip():
    for played in record("Shop-v0", 9, noise=0.8):
        steps = transitions_of(played)
        assert [t.result for t in transitions_of(episode_of(steps))] == [t.result for t in steps]


def test_the_bundled_recording_is_current():
    is_current = list(ReplayBuffer.load(BUNDLED_EXPERIENCE)) == list(bundled.make())
    assert is_current, "Run: python -m spicegym.world_models.bundled"
