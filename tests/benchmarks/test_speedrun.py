"""The speedrun's statistics and benchmarks, on fixed times."""

from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from experiments import speedrun_preference
from experiments.speedrun import main
from experiments.speedrun_preference import best_for_budget, pool, preference_table
from experiments.speedrun_results import summarise
from speedrun_double import replace_runs, script
from spicegym.agents.search import search
from spicegym.envs.speedrun.mini import MiniTrack


@pytest.fixture
def started(monkeypatch):
    return replace_runs(monkeypatch)


@pytest.mark.parametrize(
    ("scores", "mean", "interquartile_mean"),
    [
        ([0, 0, 0, 0.1, 0.3, 0.5, 0.9, 1.4], 0.4, 0.225),
        ([0, 0, 0.2, 0.4, 0.6, 1.5], 0.45, 0.3),
        ([0] * 15 + [1] * 4, 0.210526, 0),
    ],
)
def test_mean_and_interquartile_mean(scores, mean, interquartile_mean):
    summary = summarise([score] for score in scores)
    assert summary.mean == (pytest.approx(mean, abs=1e-6), None)
    assert summary.interquartile_mean.value == pytest.approx(interquartile_mean)


def test_runs_are_resampled_within_their_task():
    assert summarise([[0, 0, 0], [1, 1, 1]]).mean == (0.5, (0.5, 0.5))
    assert summarise([[0, 1] * 50]).mean.interval == pytest.approx((0.4, 0.6), abs=0.011)


@given(st.lists(st.lists(st.floats(0, 2), min_size=2, max_size=3), min_size=1, max_size=3))
def test_estimates_stay_within_the_scores(tasks):
    summary = summarise(tasks)
    for value, (low, high) in (summary.mean, summary.interquartile_mean):
        assert (
            min(map(min, tasks)) - 1e-9 <= min(low, value) <= max(high, value) <= max(map(max, tasks)) + 1e-9
        )


def test_results_have_a_row_for_each_hint_level(started, tmp_path, capsys):
    for run, (hints, seconds) in enumerate([(0, 95), (0, 86), ("2+1", 80), ([1, 2], 78)]):
        out, arguments = tmp_path / str(run), {"hints": hints}
        search(lambda _, seconds=seconds: script(seconds), out=out, env_args=arguments, budget=1)
    main(["results", str(tmp_path)])
    rows = [line.split(" | ")[5:9] for line in capsys.readouterr().out.splitlines()[2:]]
    assert rows == [["0", "1", "2", "0.20 (0.00 to 0.40)"], ["1+2", "1", "2", "1.10 (1.00 to 1.20)"]]


def test_unlike_searches_do_not_share_a_row(started, tmp_path, capsys):
    for children in (2, 3):
        search(lambda _: script(85), out=tmp_path / str(children), budget=1, children=children)
    main(["results", str(tmp_path)])
    rows = [line.split(" | ")[2] for line in capsys.readouterr().out.splitlines()[2:]]
    assert rows == ["multi-aide, children=2", "multi-aide, children=3"]


def test_a_folder_with_no_search_exits_2(tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["results", str(tmp_path)])
    assert "no finished search" in capsys.readouterr().err


def test_the_ladder_is_tabled_and_plotted(started, tmp_path, capsys):
    main(["ladder", "--plot", str(tmp_path / "ladder.svg")])
    assert (
        "| 7 | Narrower MLPs | 30.00 (0.00) | 1.33, 1.33, 1.33 | 2.000 | 3 of 3 |" in capsys.readouterr().out
    )
    plot = ElementTree.parse(tmp_path / "ladder.svg")
    assert [len(plot.findall(f".//*[@id='points {row}']//{{*}}use")) for row in range(7)] == [3] * 7
    assert {"7. Narrower MLPs", "30.0"} <= {text.text for text in plot.findall(".//{*}text")}


def test_the_expert_and_the_starting_script_are_scored(started, capsys):
    main(["rewards", "--runs", "1"])
    printed = capsys.readouterr().out
    assert "| The next record | 1.00 |" in printed and "idle line | 0.00 |" in printed


@pytest.mark.parametrize("record", range(1, 7))
def test_every_edit_in_the_pool_changes_the_record(record):
    start, after = MiniTrack().record(record), MiniTrack().record(record + 1)
    edits = pool(start, after)
    assert len({start, *edits.values()}) == 9 and "LAYERS = 64, 2, 4\n" in edits["twice the layers"]
    assert "\nMLP_WIDTH = 128\n" in edits["a narrower MLP"]


@pytest.mark.parametrize(
    ("cost", "budget", "expected"), [(1, 1, 3 / 8), (2, 1, 1 / 8), (2, 3, 3 / 8 + 5 / 8 / 7)]
)
def test_a_replay_finds_the_one_good_edit_as_often_as_it_should(cost, budget, expected):
    best = best_for_budget([1, *[0] * 7], lambda drawn, _: min(drawn), cost, budget)
    assert best.mean() == pytest.approx(expected, abs=0.04)


def test_the_comparison_runs_and_asks_nothing_twice(started, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(speedrun_preference, "_REPLAYS", 5)
    asked = []

    def judge(messages):
        asked.append(messages[0]["content"])
        return "Verdict: B"

    table, runs = preference_table(tmp_path, judge, 8, "test"), len(started)
    assert "| Reasoning | 50% (" in table and "| Oracle |  | " in table
    assert "to one that crashes in 50% (" in capsys.readouterr().out
    questions = len(asked)
    assert preference_table(tmp_path, judge, 8, "test") == table
    assert len(asked) == questions and len(started) == runs
