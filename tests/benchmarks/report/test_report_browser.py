"""The page in headless Chromium, opened as a file with no network."""

import contextlib
import csv

import pytest
from playwright.sync_api import expect, sync_playwright

from report_runs import (
    HOSTILE,
    answers,
    episode,
    play_quiz,
    record_held_out,
    record_step,
    start,
    write_search,
    write_validated,
)
from spicegym import Episode
from spicegym.benchmarks import write_report
from spicegym.benchmarks.report import transcripts
from spicegym.envs.colbench.frontend.chromium import find_chromium
from spicegym.episode import ModelCall, ProgramRun
from spicegym.model import ToolCall

PATIENCE_MS = 120_000
NAME = "<b>odd & 'name\""
RISKY = ["=1+1", "+1", "-1", "@SUM(A1)", "\t1", " =1", "＝1", "007", "1/2", "1e5", "TRUE", "March 3", "'x"]
INNER = {"a;=1\t+1": "a;'=1\t'+1", 'a\n "@x': "a\n' \"@x", "b" * 40_000: "b" * 32_000 + " [cut short]"}
HARMLESS = ["plain", 'a, "b"\r\nc', "Éa", "Maybe so", ""]


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    quiz = start(root / "a-quiz", recipe="grpo")
    for step in range(1, 4):
        many = [episode(f"filler {step}.{n}", n / 100, f"g{n}", task=n) for n in range(50)]
        record_step(quiz, step, "warm-up", many, mean_reward=step / 4, loss=1 / step, grad_norm=0)
    record_step(quiz, 4, "quiz", play_quiz(), mean_reward=-0.5)

    odd = start(root / f"b-{NAME}", recipe=HOSTILE, env=HOSTILE, model=HOSTILE, settings={HOSTILE: HOSTILE})
    hostile = episode(HOSTILE, 1, HOSTILE, role=HOSTILE, last_observation=HOSTILE + "\ud800", seed=2**62 + 1)
    hostile.info[HOSTILE], hostile.turns[0].files[HOSTILE] = HOSTILE, HOSTILE.encode()
    record_step(odd, 1, HOSTILE, [hostile], mean_reward=1, **{HOSTILE: 1, "__proto__": 2})
    long = episode("start " + "x" * 9000 + " needle " + "x" * 9000 + " end")
    long.turns[0].cut_off = True
    record_step(odd, 2, "other", [long, Episode("1", error="Server down")])
    record_step(odd, 3, "cells", [episode(text, -1.5) for text in [*RISKY, *HARMLESS, *INNER]])
    result = {"mean_reward": -0.5, "ci95": [None, None], "success_rate": 0.5, "success_ci95": [0.25, 0.75]}
    odd.write_json("summary.json", {"evaluations": {"=after": result}})
    write_search(root / "c-search")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(transcripts, "_CHUNK_CHARACTERS", 300)  # More chunks than the page keeps unpacked.
        return write_report(root)


@pytest.fixture(scope="module")
def tab():
    program = find_chromium()
    expect.set_options(timeout=PATIENCE_MS)
    flags = ["--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server", "--disable-gpu"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=flags)
        page = browser.new_page(offline=True)
        page.set_default_timeout(PATIENCE_MS)
        yield page
        browser.close()


@contextlib.contextmanager
def opened(tab, report):
    """Every test also shows that the page asks for nothing, and that its policy had nothing to block."""
    faults = []
    listeners = {
        "pageerror": lambda error: faults.append(error),
        "console": lambda message: faults.append(message.text),
        "request": lambda r: r.url.startswith((report.as_uri(), "data:", "blob:")) or faults.append(r.url),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)
    tab.goto(report.as_uri())
    tab.wait_for_selector("body[data-ready]")
    yield tab
    assert not faults and tab.evaluate("window.ran") is None and tab.locator("#fault").is_hidden()
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)


@pytest.fixture
def page(tab, report):
    with opened(tab, report):
        yield tab


@pytest.fixture(scope="module")
def validated_report(tmp_path_factory):
    root = tmp_path_factory.mktemp("validated")
    write_validated(root / "a")
    diverged = start(root / "b", recipe="grpo")
    for step in range(1, 21):
        record_step(diverged, step, "grpo", [], entropy=1000 * step)
    return write_report(root)


@pytest.fixture
def validated(tab, validated_report):
    with opened(tab, validated_report):
        yield tab


@pytest.fixture
def timed_tab(tab):
    """A tab whose clock a test can move."""
    page = tab.context.browser.new_page(offline=True)
    page.set_default_timeout(PATIENCE_MS)
    page.clock.install()
    yield page
    page.close()


def chart_of(page, metric):
    return page.locator(".chart", has=page.locator(f"h3[title={metric}]"))


def plotted(chart, kind):
    """The values of a line's markers, as read off the lowest and highest lines of the grid."""
    (low, bottom), *_, (high, top) = (
        (float(tick.text_content()), float(tick.locator("path").get_attribute("d").split()[2]))
        for tick in chart.locator(".ytick").all()
    )
    heights = [float(marker.get_attribute("y")) for marker in chart.locator(f".{kind} use").all()]
    return [low + (high - low) * (bottom - y) / (bottom - top) for y in heights]


def narrow(page, **filters):
    """Returns the previews of the rows that are left."""
    for name, value in filters.items():
        if name in ("search", "step", "task"):
            page.fill(f"[name={name}]", value)
        else:
            page.select_option(f"[name={name}]", label=value)
    page.wait_for_selector("#list[aria-busy=false]", state="attached")
    return page.locator("#list .preview").all_text_contents()


def exported(page, button):
    with page.expect_download() as download:
        page.click(button)
    with download.value.path().open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_text_stays_text_everywhere(page):
    assert len(narrow(page, search="</SCRIPT><script>")) == 1
    assert page.text_content("#transcript .action pre") == HOSTILE
    assert page.locator("#transcript .action mark").all_text_contents() == ["</script><script>"]
    assert page.locator("#transcript dd").all_text_contents() == ["true", HOSTILE, str(2**62 + 1)]
    page.check("#all-metrics")
    assert HOSTILE in page.locator(".chart h3").all_text_contents()
    table = page.text_content("table")
    assert f"b-{NAME}" in table and f"{HOSTILE} · {HOSTILE}" in table
    assert f"+# {HOSTILE.splitlines()[0]}\n" in page.locator("#node .added").all_text_contents()
    assert page.locator("main script, main img, .name b").count() == 0


def test_filters_combine_and_clear(page):
    assert page.text_content("#count") == "186 episodes"
    assert narrow(page, stage="warm-up", task="7", order="Last played") == [
        f"filler {n}.7" for n in (3, 2, 1)
    ]
    assert narrow(page, search="2.") == ["filler 2.7"] and page.text_content("#count") == "1 of 186 episodes"
    assert narrow(page, step="3") == [] and "No episode matches" in page.text_content("#transcript")
    page.click("[type=reset]")
    assert narrow(page, order="Lowest reward")[0] == RISKY[0]
    assert len(narrow(page, role="pupil", outcome="Success")) == 4
    assert narrow(page, role="All roles", outcome="Error") == ["Server down"]
    assert page.text_content("#transcript .reward") == "error"


def test_a_long_list_grows_as_it_is_scrolled_and_a_long_text_unfolds(page):
    expect(page.locator(".row")).to_have_count(60)
    page.locator(".row").last.focus()
    expect(page.locator(".row")).to_have_count(120)
    page.keyboard.press("ArrowDown")
    expect(page.locator("#transcript h3")).to_have_text("Episode 61")
    narrow(page, outcome="Cut off")
    assert "needle" not in page.text_content("#transcript")
    page.click(".unfold")
    assert len(page.text_content("#transcript .action pre")) == 18018
    narrow(page, search="needle")
    assert page.text_content("#transcript mark") == "needle"


def test_a_transcript_has_step_rewards_a_screenshot_children_and_an_address(page):
    _, said = narrow(page, outcome="Has children")[3].split(" → ")
    page.locator(".row").nth(3).click()
    expect(page.locator("#transcript h3")).to_have_text("Episode 154")
    assert page.locator(".action .reward").all_text_contents() == ["reward +0.25", "reward -0.75"]
    first, second = page.locator(".turn").all()
    expect(second.locator("img")).to_have_js_property("naturalWidth", 33)
    assert first.locator(".relatives, img").count() == 0
    second.locator(".relatives button").last.click()
    # A list waits for the old transcript to go, where one string fails at once on its two actions.
    expect(page.locator("#transcript .action pre")).to_have_text([f"pupil of {said}"])
    page.reload()
    expect(page.locator("#transcript .action pre")).to_have_text([f"pupil of {said}"])
    page.locator(".relatives", has_text="Played inside").get_by_role("button").click()
    expect(page.locator("#transcript h3")).to_have_text("Episode 154")


def test_curves_go_by_stage_and_lead_to_a_steps_episodes(page):
    assert page.locator(".chart h3").all_text_contents() == ["mean reward", "loss"]
    page.select_option("#curve-stage", "warm-up")
    chart = page.locator(".chart").first
    assert plotted(chart, "curve") == pytest.approx([0.25, 0.5, 0.75], abs=0.001)
    chart.locator(".curve use").nth(1).hover()
    expect(chart.locator("figcaption small")).to_have_text("0.5 step 2 · a-quiz")
    page.mouse.down()
    page.mouse.up()
    expect(page.locator("#count")).to_have_text("50 of 186 episodes")
    assert page.text_content("#list .preview") == "filler 2.0"
    assert chart.locator(".stage").get_attribute("title") == "warm-up · steps 1 to 3"
    page.click("#legend button:has-text('a-quiz')")
    assert page.locator(".chart").count() == 0


def test_validation_and_the_kept_checkpoint_are_on_the_training_curve(validated):
    chart = chart_of(validated, "mean_reward")
    for kind, values in {"curve": [0.3, 0.4, 0.5, 0.6], "validation": [0.75, 0.25], "best": [0.75]}.items():
        assert plotted(chart, kind) == pytest.approx(values, abs=0.001)
    at_step_4 = (".curve use >> nth=1", ".validation use >> nth=0", ".best use")
    assert len({chart.locator(marker).get_attribute("x") for marker in at_step_4}) == 1
    chart.locator(".best use").click()
    expect(validated.locator("#list .preview")).to_have_text([f"try at 4, {task}" for task in range(3)])
    chart.locator(".best use").hover()
    expect(chart.locator("figcaption small")).to_have_text("0.75 step 4 · validation · kept · a")


def test_a_stage_or_the_runs_that_are_left_get_a_scale_of_their_own(validated):
    validated.select_option("#curve-stage", "grpo")
    assert plotted(chart_of(validated, "loss"), "curve") == pytest.approx([0.003, 0.004, 0.005, 0.006])
    entropy = chart_of(validated, "entropy")
    expect(entropy.locator(".smoothed")).to_be_visible()
    validated.uncheck("#smooth")
    expect(entropy.locator(".smoothed")).to_be_hidden()
    validated.click("#legend button:text-is('b')")
    assert plotted(entropy, "curve") == pytest.approx([1 / 3, 1 / 4, 1 / 5, 1 / 6], abs=0.002)
    assert entropy.locator(".raw").count() == 0 and entropy.locator(".curve").bounding_box()["height"] > 100
    entropy.locator(".curve use").nth(2).hover()
    expect(entropy.locator("figcaption small")).to_have_text("0.2 step 5 · a")


def test_reward_parts_keep_their_names_and_a_flat_metric_is_listed(validated):
    main = ["mean reward", "loss", "entropy"]
    assert validated.locator(".chart h3").all_text_contents() == main
    validated.check("#reward-parts")
    assert validated.locator(".chart h3").all_text_contents() == [*main, r"reward/$\frac_a$", "reward/length"]
    validated.check("#all-metrics")
    assert chart_of(validated, "errors").locator("button").all_text_contents() == ["0 steps 3 to 6 · a"]


def test_held_out_episodes_are_apart_and_a_task_is_shown_before_and_after(validated):
    actions = validated.locator("#transcript .action pre")
    assert [text.split()[0] for text in narrow(validated)] == ["practice"] * 12
    assert actions.count() == 1 and validated.locator(".held-out").count() == 0
    validated.check("[name=kind][value=test]")
    assert narrow(validated, stage="test, after") == ["answer 2", "answer 1", "answer 0"]
    expect(actions).to_have_text(["guess 2", "answer 2"])
    expect(validated.locator(".relatives button")).to_have_text(["before0", "after✓ 1"])
    validated.click("[type=reset]")
    assert len(narrow(validated)) == 6 and validated.locator(".held-out").count() == 2
    expect(actions).to_have_text(["guess 0", "answer 0"])
    assert {turn["kind"] for turn in exported(validated, "#export-episodes")} == {"test"}
    validated.evaluate("location.hash = 'episode-17'")
    expect(actions).to_have_text(["try at 4, 1", "try at 6, 1"])
    expect(validated.locator("[name=kind]:checked")).to_have_value("validation")


@contextlib.contextmanager
def reloading(page):
    with page.expect_event("load"):
        yield
    page.wait_for_selector("body[data-ready]")


def stays_for(page, seconds):
    """Whether the page is still there when its clock has moved on by so much."""
    page.evaluate("window.stays = true")
    page.clock.fast_forward(seconds * 1000)
    page.wait_for_timeout(300)
    return page.evaluate("window.stays")


def test_an_open_report_follows_its_run_to_the_end_and_keeps_the_readers_place(timed_tab, tmp_path):
    folder = write_validated(tmp_path / "run", "progress.json")
    record_held_out(folder, 7, "validation", answers("long\n" * 900, 0))
    scrolled = "[scrollY, document.querySelector('#transcript').scrollTop]"
    with opened(timed_tab, write_report(folder.path)) as page:
        page.check("#reward-parts")
        page.check("[name=kind][value=validation]")
        narrow(page, step="7")
        page.locator(".row").nth(1).click()
        expect(page.locator("#transcript h3").last).to_have_text("Episode 26")
        page.click(".unfold")
        page.evaluate("scrollTo(0, 700); document.querySelector('#transcript').scrollTop = 9000")

        record_step(folder, 7, "grpo", answers("more", 0), mean_reward=1)
        write_report(folder.path)
        with reloading(page):
            page.clock.fast_forward(70_000)
        assert page.locator("#transcript h3").last.text_content() == "Episode 29"
        assert page.url.endswith("#episode-29") and page.evaluate(scrolled) == [700, 9000]
        assert len(narrow(page)) == 3 and page.locator(".chart").count() == 5

        (folder.path / "progress.json").unlink()
        folder.write_json("summary.json", {"evaluations": {}})
        write_report(folder.path)
        page.evaluate("getSelection().selectAllChildren(document.querySelector('#transcript pre'))")
        assert stays_for(page, 300)
        with reloading(page):
            page.evaluate("getSelection().empty()")
        assert page.locator("#progress").count() == 0 and page.evaluate(scrolled) == [700, 9000]
        assert stays_for(page, 600)


def test_the_report_of_a_dead_run_reloads_ever_more_rarely_and_then_says_so(timed_tab, tmp_path):
    with opened(timed_tab, write_report(write_validated(tmp_path / "run", "progress.json").path)) as page:
        with reloading(page):
            page.clock.fast_forward(1_200_000)
        assert page.locator("#stale").is_hidden()
        assert stays_for(page, 600)
        with reloading(page):
            page.clock.fast_forward(2_000_000)
        assert page.locator("#stale").is_visible()
        assert not page.is_checked("#follow") and stays_for(page, 10_000)


def test_a_tree_opens_on_its_best_node_and_shows_each_change(page):
    labels = [node.get_attribute("aria-label") for node in page.locator(".node").all()]
    assert labels == ["Node 0: start", "Node 1: failed", "Node 2: 0.75", "Node 3: -0.50"]
    assert page.text_content("#node h3") == "Node 2" and page.locator(".edge.best").count() == 2
    page.get_by_label("Node 1").click()
    expect(page.locator("#node .removed, #node .added")).to_have_text(["-rate = 1", "+rate = ?"])
    assert "SyntaxError" in page.text_content("#node")


def test_csv_has_the_filtered_turns_and_no_text_that_a_spreadsheet_would_read_otherwise(page):
    narrow(page, stage="cells")
    turns = exported(page, "#export-episodes")
    assert [turn["action"] for turn in turns] == [f"'{text}" for text in RISKY] + [*HARMLESS, *INNER.values()]
    assert {(turn["reward"], turn["step"], turn["success"]) for turn in turns} == {("-1.5", "3", "false")}
    narrow(page, stage="other")
    failed = exported(page, "#export-episodes")[1]
    assert (failed["error"], failed["episode_reward"], failed["success"]) == ("Server down", "", "")
    (result,) = exported(page, "#export-runs")
    wanted = {
        "measured": "'=after",
        "mean_reward": "-0.5",
        "mean_reward_low": "",
        "success_rate_high": "0.75",
    }
    assert wanted.items() <= result.items()


def test_an_agent_programs_calls_times_and_stderr_are_shown_as_text(tab, tmp_path):
    calls = [
        ModelCall(
            0,
            None,
            [{"role": "user", "content": HOSTILE}],
            "",
            "",
            (ToolCall("add", {"a": 1}),),
            False,
            12,
            3,
        ),
        ModelCall(None, 0, [{"role": "tool", "content": "needle"}], "Bye.", started=1.5, seconds=0.25),
    ]
    program = ProgramRun(calls, [0.125], 2.0, "exited with status 3", stderr=HOSTILE)
    record_step(
        start(tmp_path / "run", recipe="grpo"), 1, "grpo", [episode("add", program=program)], mean_reward=0
    )
    with opened(tab, write_report(tmp_path)) as page:
        first, late = page.locator(".turn .call"), page.locator(".call").last
        for text in ("12 tokens in, 3 out", HOSTILE, '{"name": "add", "arguments": {"a": 1}}'):
            expect(first).to_contain_text(text)
        expect(late).to_contain_text("0.25 s, from 1.5 s · follows call 1")
        expect(page.locator(".turn .action .label")).to_contain_text("0.125 s")
        expect(page.locator(".message.failure")).to_contain_text("It exited with status 3.")
        expect(page.locator(".message.output")).to_contain_text(HOSTILE)


def test_every_result_is_on_the_screen_of_a_phone(validated):
    usual = validated.viewport_size
    validated.set_viewport_size({"width": 360, "height": 800})
    try:
        edges = validated.locator("#runs td b").evaluate_all(
            "all => all.map(b => b.getBoundingClientRect().right)"
        )
    finally:
        validated.set_viewport_size(usual)
    assert edges and all(0 < edge < 360 for edge in edges)
