"""Reading runs and writing the page, without a browser."""

import base64
import errno
import gzip
import json
import re
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import matplotlib
import pytest
from hypothesis import given
from hypothesis import strategies as st
from selectolax.lexbor import LexborHTMLParser

from report_runs import (
    HOSTILE,
    answers,
    episode,
    play_quiz,
    png,
    record_held_out,
    record_step,
    start,
    write_search,
    write_validated,
)
from spicegym import InfrastructureError, InputError
from spicegym.benchmarks import evaluate, write_report
from spicegym.benchmarks.evaluation import suites
from spicegym.benchmarks.report import runs, transcripts
from spicegym.episode import Episode, Turn
from spicegym.model import Usage
from support import Plain, parrot


class Page:
    def __init__(self, path):
        self.tree = LexborHTMLParser(path.read_text(encoding="utf-8"))
        self.data = json.loads(self.tree.css_first("#data").text())
        self.rows = [dict(zip(self.data["columns"], row, strict=True)) for row in self.data["rows"]]
        self.names = [run["name"] for run in self.data["runs"]]
        self.table = " ".join(self.tree.css_first("table").text(separator=" ").split())
        self.images = {node.id: node.text() for node in self.tree.css("script[id^=file-]")}

    def charts(self):
        """By metric and stages."""
        layouts = self.data["charts"]
        return {
            (layout["metric"], *(band["stage"] for band in layout["bands"])): LexborHTMLParser(
                template.html.partition(">")[2]
            )
            for layout, template in zip(layouts, self.tree.css("template"), strict=True)
        }

    def texts(self, row):
        chunk, place = row["entry"]
        return unpacked(self.tree.css_first(f"#chunk-{chunk}").text())[place]


def unpacked(chunk):
    return json.loads(gzip.decompress(base64.b64decode(chunk)))


@pytest.fixture
def run(tmp_path):
    folder = start(tmp_path / "run", recipe="grpo")
    record_step(folder, 1, "warm-up", [episode("café", 1)], mean_reward=1, loss=2.5)
    record_step(folder, 2, "grpo", [episode("two")], mean_reward=0, loss=float("nan"), note="text")
    record_step(folder, 3, "grpo", [episode("three")], mean_reward=0.5, loss=0.1)
    return folder.path


def test_an_evaluations_row_has_its_own_figures_whatever_else_its_summary_holds(tmp_path):
    replies = iter(range(99))
    result = evaluate(Plain, lambda m: parrot(m) * (next(replies) < 3), episodes=8, out=tmp_path / "a")
    summary = tmp_path / "a" / "summary.json"
    summary.write_text(json.dumps(json.loads(summary.read_text()) | {"from_the_future": {"k": [1]}}))
    page = Page(write_report(tmp_path / "a"))
    low, high = result.success_ci95
    assert f"37.5% {low:.1%} to {high:.1%}" in page.table and "unfinished" not in page.table
    assert len(page.rows) == 8 and sum(row["success"] for row in page.rows) == 3
    summary.unlink()
    assert re.search("unfinished .* Not measured yet", Page(write_report(tmp_path / "a")).table)


def test_a_suite_is_one_run_with_a_row_for_each_environment(tmp_path, monkeypatch):
    envs = ["SPICE-Corpus-v0", "Shop-v0"]
    monkeypatch.setitem(suites.SUITES, "Suite-Two-v0", [suites.Entry(env, env, 3, 64) for env in envs])
    result = evaluate("Suite-Two-v0", "expert", samples=2, out=tmp_path / "a")
    start(tmp_path / "b").write_json("summary.json", {"mean_reward": 0.25})
    page = Page(write_report(tmp_path / "a", tmp_path / "b", out=tmp_path / "both.html"))
    assert page.names == ["a", "b", *(f"a/{env}" for env in envs)] and len(page.rows) == 12
    assert len(page.tree.css("tbody")) == 2 and "Mean reward pass@2 pass^2 Turns Episodes" in page.table
    *own, older = page.data["results"]
    assert [record["measured"] for record in own] == ["whole suite", *envs]
    for record, wanted in zip(own, [result, *result.environments.values()], strict=True):
        assert (record["pass^2_low"], record["episodes"]) == (wanted.pass_hat_k[2].ci95[0], wanted.episodes)
        assert f"100.0% 100.0% {wanted.turns.mean:.1f} {wanted.episodes}" in page.table
    assert list(older) == list(own[0]) and (older["mean_reward"], older["pass@2"]) == (0.25, None)

    for folder in (tmp_path / "a", tmp_path / "a" / "Shop-v0"):
        (folder / "summary.json").unlink()
    page = Page(write_report(tmp_path / "a"))
    assert "unfinished" in page.table and [record["measured"] for record in page.data["results"]] == envs[:1]


def test_a_row_counts_what_went_wrong_and_shortens_paths(tmp_path):
    counts = {"episodes": 2000, "errors": 1000, "cut_off": 3, "out_of_turns": 4}
    start(tmp_path / "a", model="/home/me/runs/a/model").write_json(
        "summary.json", {"mean_reward": 1} | counts
    )
    table = Page(write_report(tmp_path / "a")).table
    assert "2,000 (1,000 failed to run) (3 cut off, 0.3%) (4 out of turns)" in table
    assert "Some-v0 · …/a/model" in table and "model /home/me/runs/a/model" in table


def test_the_scores_of_imitated_examples_are_not_drawn_as_the_models(tmp_path):
    folder = start(tmp_path / "run", recipe="spice")
    record_step(folder, 1, "warm-up", [], mean_reward=1, success_rate=1, sampled_tokens=0, loss=2)
    record_step(folder, 2, "play", [], mean_reward=0.5, sampled_tokens=9)
    warm_up, play = Page(write_report(folder.path)).data["runs"][0]["curves"]
    assert list(warm_up["metrics"]) == ["sampled_tokens", "loss"] and play["metrics"]["mean_reward"] == [0.5]


def test_curves_go_by_stage_and_hold_only_numbers(run):
    assert Page(write_report(run)).data["runs"][0]["curves"] == [
        {"stage": "warm-up", "steps": [1], "metrics": {"mean_reward": [1], "loss": [2.5]}},
        {"stage": "grpo", "steps": [2, 3], "metrics": {"mean_reward": [0, 0.5], "loss": [None, 0.1]}},
    ]


def test_a_chart_is_drawn_for_each_metric_and_stage_in_which_a_value_changes(tmp_path):
    charts = Page(write_report(write_validated(tmp_path / "run").path)).charts()
    assert list(charts) == [
        ("loss", "warm-up", "grpo"),
        ("loss", "warm-up"),
        ("loss", "grpo"),
        *((metric, "grpo") for metric in ("mean_reward", "entropy", r"reward/$\frac_a$", "reward/length")),
    ]
    reward = charts["mean_reward", "grpo"]
    assert [len(reward.css(f".{kind} use")) for kind in ("curve", "validation", "best")] == [4, 2, 1]
    assert [tick.text() for tick in reward.css(".xtick text")] == ["3", "4", "5", "6"]
    assert not charts["entropy", "grpo"].css(".validation, .best")


def test_a_long_stage_is_drawn_from_means_that_keep_a_straight_line_straight(tmp_path):
    folder = start(tmp_path / "run", recipe="grpo")
    folder.append("metrics.jsonl", [{"step": step, "loss": step + step % 2 * 50} for step in range(1, 801)])
    (chart,) = Page(write_report(folder.path)).charts().values()
    for kind in ("raw", "smoothed"):
        heights = [
            float(y) for y in re.findall(r"[ML] \S+ (\S+)", chart.css_first(f".{kind} path").attrs["d"])
        ]
        assert heights == pytest.approx(
            [heights[0] + (heights[-1] - heights[0]) * n / 399 for n in range(400)]
        )


@pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")
@pytest.mark.parametrize(
    "values", [(-9e299, 9e299, 1e308), (0, 5e-324, 10**400), (1e9, 1e9 + 1e-6, None), (-0.3, 0.3, "text")]
)
def test_any_numbers_and_names_can_be_charted(tmp_path, values):
    folder, name = start(tmp_path / "run", recipe="grpo"), f"$\\nonsense$ \0 \ud800 {HOSTILE}"
    for step, value in enumerate(values):
        record_step(folder, step, name, [], **{name: value})
    chart = Page(write_report(folder.path)).charts()[name, name]
    ticks = [float(tick.text()) for tick in chart.css(".ytick text")]
    assert len(chart.css(".curve use")) == 2 and 0 in ticks and len(set(ticks)) == len(ticks) > 2


def test_matplotlibs_settings_neither_change_a_report_nor_are_changed_by_it(run):
    plain = write_report(run).read_bytes()
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30, "svg.fonttype": "path"}):
        before = matplotlib.rcParams.copy()
        assert write_report(run).read_bytes() == plain
        assert dict.__eq__(matplotlib.rcParams, before)


def test_matplotlib_is_loaded_only_for_a_chart_and_pyplot_never(run, tmp_path):
    record_step(start(tmp_path / "new", recipe="grpo"), 1, "grpo", [], loss=1)
    program = (
        "import sys; from spicegym.benchmarks import write_report\n"
        "for run in sys.argv[1:]: write_report(run); "
        "print({'matplotlib', 'matplotlib.pyplot'} & set(sys.modules))"
    )
    printed = subprocess.check_output([sys.executable, "-c", program, tmp_path / "new", run], text=True)
    assert printed.splitlines() == ["set()", "{'matplotlib'}"]


def test_progress_overrules_the_summary_and_dates_the_report(tmp_path):
    folder = write_validated(tmp_path / "run")
    page = Page(write_report(folder.path))
    assert "Step 4 the best of grpo, chosen on validation tasks, where its mean reward is 0.750" in page.table
    assert "unfinished" not in page.table and not page.tree.css("#progress")

    folder.write_json("progress.json", {"evaluations": {"before": {"mean_reward": 0.5}}, "steps": 5})
    page = Page(write_report(folder.path))
    assert "unfinished" in page.table and "kept" not in page.table and page.tree.css("#follow[checked]")
    assert [(result["measured"], result["mean_reward"]) for result in page.data["results"]] == [
        ("before", 0.5)
    ]
    written = datetime.fromisoformat(page.tree.css_first("#progress time").attrs["datetime"])
    assert 0 <= (datetime.now(UTC) - written).total_seconds() < 600
    assert Page(write_report(folder.path, out=tmp_path / "copy.html")).tree.css("#follow:not([checked])")


def test_a_run_may_end_while_it_is_read(tmp_path, monkeypatch):
    folder, read = write_validated(tmp_path / "run", "progress.json"), runs.read_record

    def ending_first(path, kind):
        if path.name == "progress.json":
            path.rename(path.with_name("summary.json"))
        return read(path, kind)

    monkeypatch.setattr(runs, "read_record", ending_first)
    page = Page(write_report(folder.path))
    assert "unfinished" not in page.table and len(page.data["results"]) == 2


def test_every_evaluation_of_a_large_run_keeps_the_same_tasks(tmp_path, monkeypatch):
    monkeypatch.setattr(transcripts, "MAX_EPISODES", 4)
    folder = start(tmp_path / "run", recipe="grpo")
    for step in range(4):
        record_held_out(folder, step, "validation", answers("try", 0))
    rows = Page(write_report(folder.path)).rows
    assert [(row["step"], row["task"], row["line"]) for row in rows] == [(n, "0", 3 * n) for n in range(4)]


def test_a_log_from_another_program_needs_only_turns_and_a_reward(run):
    call = {"type": "function", "function": {"name": "add", "arguments": "{}"}}
    turn = {"observation": "1 + 1", "action": 2, "reward": 1, "tool_calls": [call]}
    (run / "episodes.jsonl").write_text(
        json.dumps({"turns": [turn], "reward": 1, "task": "sums/7", "other": []})
    )
    (row,) = Page(write_report(run)).rows
    assert (row["task"], row["preview"], row["role"]) == ("sums/7", "2", "agent")


def test_a_folder_stands_for_the_runs_in_it_and_each_counts_once(run, tmp_path, monkeypatch):
    for name in ("trained", "trained/measured", "other/A-v0"):
        start(tmp_path / "all" / name).append_episodes([episode(name)])
    (tmp_path / "all" / "config.toml").write_text("not = ours = at all")
    monkeypatch.chdir(tmp_path)
    assert write_report("all") == tmp_path / "all" / "report.html"
    assert Page(write_report("all/trained")).names == ["trained", "trained/measured"]
    report = write_report("run", "all/other", run, "all/../run/")
    assert report == tmp_path / "report.html" and Page(report).names == ["run", "all/other/A-v0"]


def test_a_search_is_finished_when_its_budget_is_spent(tmp_path):
    for budget, state in [(3, "search Some-v0"), (4, "search unfinished")]:
        table = Page(write_report(write_search(tmp_path / str(budget), budget))).table
        assert state in table and "Best FSR 0.75" in table


def test_children_find_the_very_episode_and_turn_that_they_were_played_in(tmp_path):
    folder = start(tmp_path / "run", recipe="grpo")
    for step in (1, 2):
        record_step(folder, step, "quiz", play_quiz())
    rows = Page(write_report(folder.path)).rows
    pupils = [row for row in rows if row["role"] == "pupil"]
    assert len(pupils) == 16 and all(row["parent"] is None for row in rows if row not in pupils)
    for row in pupils:
        parent = rows[row["parent"]]
        assert row["preview"] == f"pupil of {parent['preview'].split(' → ')[1]}"
        assert (row["step"], row["parent_turn"]) == (parent["step"], 1)


def test_a_run_too_large_for_a_page_keeps_whole_groups_from_all_along_it(run, tmp_path, monkeypatch):
    monkeypatch.setattr(transcripts, "MAX_EPISODES", 63)
    large, played = start(tmp_path / "large", recipe="grpo"), play_quiz()
    for step in range(1, 21):
        record_step(large, step, "quiz", played)
    page = Page(write_report(large.path, run, out=tmp_path / "both.html"))
    kept = [row for row in page.rows if row["run"] == 0]
    assert (len(kept), len(page.rows)) == (60, 63) and {row["step"] for row in kept} == set(range(1, 21, 2))
    assert sum(row["parent"] is not None for row in kept) == 40
    assert re.search(r"large is too large.* 180\s+episodes", page.tree.css_first("#transcripts .note").text())


@given(st.lists(st.text(st.characters(codec=None)) | st.just("\ud800"), max_size=20))
def test_the_archive_gives_back_any_text(texts):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(transcripts, "_CHUNK_CHARACTERS", 30)
        packed = transcripts.Archive()
        places = [packed.add(text) for text in texts]
    found = [unpacked(packed.chunks()[chunk])[place] for chunk, place in places]
    assert json.dumps(found) == json.dumps(texts)


def test_only_pictures_inside_the_run_are_embedded_and_only_so_many(tmp_path, monkeypatch):
    folder, played = start(tmp_path / "run"), [episode("a"), episode("b")]
    played[0].turns[0].files = {"a.png": png(1), "fake.png": b"<svg onload=x()>", "huge.png": None}
    played[1].turns[0].files = {"b.png": png(2)}
    folder.append_episodes(played)
    (tmp_path / "private.png").write_bytes(png(3))
    (folder.path / "attachments" / "link.png").symlink_to(tmp_path / "private.png")
    record = episode("c").record()
    outside = [
        "../private.png",
        str(tmp_path / "private.png"),
        "attachments/link.png",
        "attachments/gone.png",
    ]
    record["turns"][0]["files"] = {path: path for path in outside}
    folder.append("episodes.jsonl", [record])

    def embedded():
        urls = Page(write_report(folder.path)).images.values()
        return {base64.b64decode(url.removeprefix("data:image/png;base64,")) for url in urls}

    assert embedded() == {png(1), png(2)}
    monkeypatch.setattr(transcripts, "MAX_IMAGE_BYTES", len(png(1)) + len(png(2)) - 1)
    assert len(embedded()) == 1


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_logs_saved_on_windows_or_cut_by_a_kill_read_like_clean_ones(run, encoding):
    clean = write_report(run).read_bytes()
    for log in run.glob("*.jsonl"):
        lines = [json.dumps(json.loads(line), ensure_ascii=False) for line in log.read_text().splitlines()]
        log.write_bytes("\r\n\r\n".join([*lines, '{"step": 4, "sta']).encode(encoding))
    assert write_report(run).read_bytes() == clean


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("episodes.jsonl", "\n{oops\n", r"episodes.jsonl, line 2 is damaged \(not valid JSON"),
        ("episodes.jsonl", '{"turns": [], "reward": NaN}\n', "line 1 is damaged .reward: .*finite"),
        ("episodes.jsonl", "[" * 100_000 + "\n", "not valid JSON"),
        ("metrics.jsonl", "[1]\n", "metrics.jsonl, line 1 .*not a JSON object"),
        ("summary.json", "{}", "summary.json is damaged .evaluations"),
        ("progress.json", '{"evaluations": {}, "best": {"grpo": {}}}', "progress.json is damaged .best"),
        ("evaluations.jsonl", "{}\n", "evaluations.jsonl, line 1 is damaged .turns"),
        ("checkpoint.safetensors", "half a file", "checkpoint.safetensors is damaged"),
        ("config.toml", "format = 3", "Upgrade"),
    ],
    ids=range(9),
)
def test_a_damaged_file_is_named_and_the_last_report_stays(run, name, text, message):
    before = write_report(run).read_bytes()
    (run / name).write_text(text)
    with pytest.raises(InputError, match=message):
        write_report(run)
    assert (run / "report.html").read_bytes() == before


def test_bad_arguments_are_named_and_overwrite_nothing(run, tmp_path):
    (tmp_path / "empty").mkdir()
    (run / "report.html").write_text("My own page")
    files = {path: path.read_bytes() for path in run.iterdir()}
    for folders, out, message in [
        ([], None, "Give each run"),
        ([[run]], None, "Give each run"),
        ([tmp_path / "absent"], None, "Cannot read .*absent"),
        ([run, tmp_path / "empty"], None, "no run in .*empty"),
        ([Path(__file__).parents[2] / "format_1/data"], None, "is a data run"),
        ([run / "config.toml"], None, "is a file"),
        ([run], run / "episodes.jsonl", "ends in .html"),
        ([run], run / "config.toml" / "a.html", "Cannot write"),
        ([run], None, "not one of spicegym's reports"),
    ]:
        with pytest.raises(InputError, match=message):
            write_report(*folders, out=out)
    assert {path: path.read_bytes() for path in run.iterdir()} == files


def test_a_full_disk_leaves_no_half_page(run, monkeypatch):
    def fails(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = set(run.iterdir())
    monkeypatch.setattr(Path, "replace", fails)
    with pytest.raises(InfrastructureError, match="No space left"):
        write_report(run)
    assert set(run.iterdir()) == before


def test_a_challengers_questions_are_shown_early_and_late_with_their_difficulty_and_flaws(tmp_path):
    def proposal(text, flaw="", pass_rate=0.0, usage=Usage(9, 9)):  # noqa: B008 - a tuple
        turns, info = [Turn("Ask.", text, 0.0, usage=usage)], {"flaw": flaw, "pass_rate": pass_rate}
        return Episode("0", "challenger", turns=turns, last_observation=f"Too {flaw}.", info=info)

    folder = start(tmp_path / "run", recipe="spice")
    record_step(folder, 1, "warm-up", [proposal("An example", usage=None)])
    record_step(folder, 2, "self-play", [proposal("Easy?", "", 1.0), proposal("Eh", "garbled")])
    late = [
        proposal(HOSTILE, "", 0.5),
        proposal("Hard?"),
        proposal("Um", "garbled"),
        proposal("Or", "coin_flip"),
    ]
    record_step(folder, 3, "self-play", late)
    page = Page(write_report(folder.path))
    section = page.tree.css_first("#challenger")
    assert [[cell.text() for cell in row.css("th, td")] for row in section.css("tr")] == [
        ["Steps", "Proposals", "Valid", "Pass rate", "Always right", "Never right", "Garbled", "Coin flip"],
        ["2", "2", "50%", "100%", "100%", "0%", "50%", "0%"],
        ["3", "4", "50%", "25%", "0%", "50%", "25%", "25%"],
    ]
    lists = {each.css_first("h3").text(): each.css("a") for each in section.css(".proposals > div")}
    linked = {
        heading: [page.texts(page.rows[int(a.attributes["href"][9:]) - 1])["turns"][0]["action"] for a in own]
        for heading, own in lists.items()
    }
    assert linked == {"Early": ["Easy?"], "Late": [HOSTILE, "Hard?"], "Refused": ["Um", "Or"]}
    assert (
        not section.css("script, img") and lists["Refused"][1].css_first("small").text() == "Too coin_flip."
    )
