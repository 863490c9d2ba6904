"""What holds for any data recipe, whatever the model or the machine does."""

import asyncio
import itertools
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import spicegym
from experiments.data_simulation import instant, scripted, write_input
from spicegym.cli.commands import app
from spicegym.errors import ContextOverflowError
from spicegym.recipes import make_data
from support import data_rows, eventually

ROWS, SETTINGS = 24, {"samples": 2, "concurrency": 4}
RESULTS = ("data.jsonl", "rejected.jsonl", "funnel.json")
INSTANT = "experiments.data_simulation:instant"
HANGS = """
import itertools, os, time
from experiments.data_simulation import scripted
calls = itertools.count()
def reply(messages):
    if "HANG" in os.environ and next(calls) == 40:
        open(os.environ["HANG"], "w").close()
        time.sleep(60)
    return scripted(messages)
"""


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_input(tmp_path_factory.mktemp("input") / "seeds.jsonl", ROWS)


@pytest.fixture
def make(source, tmp_path):
    def make(model=instant, **settings):
        options = {"input": source, "out": tmp_path / "run", **SETTINGS} | settings
        return make_data("cot-self-instruct", model=model, **options)

    return make


@pytest.fixture(scope="module")
def whole(source, tmp_path_factory):
    """A run that nothing disturbed."""
    out = tmp_path_factory.mktemp("whole")
    return make_data("cot-self-instruct", model=instant, input=source, out=out, **SETTINGS)


def results(run):
    return [(run.path / name).read_text() for name in RESULTS]


def finished(folder):
    return (folder / "steps/input.write.jsonl").read_bytes().count(b"\n")


def except_for(whole, number, misbehave):
    """A writer that treats one kept record's prompt in its own way."""
    seed = data_rows(whole)[number]["seeds"][0]
    return lambda messages: (
        misbehave() if f"Task 1: {seed}" in messages[-1]["content"] else scripted(messages)
    )


def test_a_large_run_stops_once_a_sample_from_all_over_its_input_yields_nothing(
    make, whole, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr("spicegym.agents.curation.pipeline._PILOT", 6)
    for resume in (False, True):
        with pytest.raises(spicegym.InputError, match="None of a sample of 6 records passed: 6 at malformed"):
            make(lambda messages: "No.", concurrency=1, resume=resume)
    log = (tmp_path / "run/steps/input.write.jsonl").read_text().splitlines()
    assert [json.loads(line)["id"] for line in log] == [0, 4, 8, 12, 16, 20]
    run = make(lambda messages: "No.", resume=True, require_premises=False)
    assert run.funnel["rejected"] == {"malformed": ROWS}

    with caplog.at_level("INFO", "spicegym"):
        assert results(make(out=tmp_path / "sound")) == results(whole)
    assert "of a sample of 6 records pass" in caplog.text


def test_a_run_that_is_killed_resumes_with_no_record_lost_or_doubled(source, whole, tmp_path, monkeypatch):
    (tmp_path / "hangs.py").write_text(HANGS)
    out, sign, model = tmp_path / "run", tmp_path / "hung", f"{tmp_path}/hangs.py:reply"
    command = [sys.executable, "-m", "spicegym.cli", "data", "cot-self-instruct", f"--model={model}"]
    command += [f"--input={source}", f"--out={out}", *(f"--set={key}={v}" for key, v in SETTINGS.items())]
    with subprocess.Popen(command, env=os.environ | {"HANG": str(sign)}) as process:
        try:
            assert eventually(sign.exists, seconds=120)
            with pytest.raises(spicegym.InputError, match="Another process"):
                make_data("cot-self-instruct", out=out, resume=True)
        finally:
            process.send_signal(signal.SIGKILL)
    assert process.returncode == -9 and 0 < finished(out) < ROWS and not (out / "funnel.json").exists()
    with (out / "steps/input.write.jsonl").open("a") as log:
        log.write('{"id": 23, "question": "as if the kill came in the middle of a li')
    assert results(make_data("cot-self-instruct", out=out, resume=True)) == results(whole)
    assert finished(out) == ROWS


def test_a_short_outage_pauses_the_run_and_repeats_no_call(make, whole, caplog):
    answered, outage = [], []

    def model(messages):
        if len(answered) == 30:
            outage.append(time.monotonic())
            if outage[-1] < outage[0] + 0.2:
                raise ConnectionError
        answered.append(messages)
        return scripted(messages)

    assert results(make(model, retries=0)) == results(whole)
    assert len(answered) == 3 * ROWS and len(outage) > 1 and "Paused" in caplog.text


def test_a_long_outage_stops_the_run_and_rejects_nothing(make, whole, tmp_path):
    calls, limit = itertools.count(), [40]

    def model(messages):
        if next(calls) >= limit[0]:
            raise ConnectionError
        return scripted(messages)

    with pytest.raises(spicegym.InfrastructureError, match="every finished record saved"):
        make(model, server_patience=0, retries=0)
    done, calls, limit = finished(tmp_path / "run"), itertools.count(), [10**6]
    assert done and results(make(model, resume=True)) == results(whole)
    assert next(calls) == 3 * (ROWS - done)


def test_a_record_that_keeps_failing_can_be_passed_and_is_tried_again_on_resuming(make, whole):
    model = except_for(whole, 3, lambda: 1 / 0)
    run = make(model, max_error_rate=0.1, server_patience=0, retries=0)
    assert run.funnel["rejected"]["error"] == 1 and len(data_rows(run)) == whole.funnel["kept"] - 1
    assert results(make(lambda messages: scripted(messages), resume=True)) == results(whole)


def overflow():
    raise ContextOverflowError("It does not fit.")


@pytest.mark.parametrize(
    ("misbehave", "stage"),
    [(lambda: "", "malformed"), (lambda: "Question: \ud800{\x00", "malformed"), (overflow, "too_long")],
)
def test_a_bad_reply_rejects_its_record_alone(make, whole, misbehave, stage):
    run, expected = make(except_for(whole, 3, misbehave)), data_rows(whole)
    fallen = expected.pop(3)
    assert data_rows(run) == expected and run.funnel["rejected"] == {**whole.funnel["rejected"], stage: 1}
    assert [r["source"] for r in data_rows(run, "rejected") if r["stage"] == stage] == [fallen["source"]]


def test_a_slow_record_holds_up_no_other(make, whole, tmp_path):
    async def wait_for_the_rest():
        async with asyncio.timeout(20):
            while (
                not (tmp_path / "run/steps/input.write.jsonl").exists()
                or finished(tmp_path / "run") < ROWS - 1
            ):
                await asyncio.sleep(0.01)
        return "Late."

    assert (
        make(except_for(whole, 0, wait_for_the_rest), server_patience=0).funnel["rejected"]["malformed"] == 1
    )


def test_a_run_that_keeps_nothing_exits_0_and_names_the_stage(source, tmp_path, caplog, capsys):
    (tmp_path / "mute.py").write_text("def reply(messages): return 'Hm.'")
    command = ["data", "principia", f"--model={tmp_path}/mute.py:reply", f"--input={source}", "--set=limit=5"]
    assert not app([*command, f"--out={tmp_path}/run"], standalone_mode=False)
    funnel = json.loads((tmp_path / "run/funnel.json").read_text())
    assert funnel == {"generated": 5, "rejected": {"malformed": 5}, "kept": 0}
    assert "No record was kept: 5 at malformed" in caplog.text and "malformed" in capsys.readouterr().out
    assert (tmp_path / "run/data.jsonl").read_text() == ""


def test_planted_test_questions_and_duplicates_are_removed(whole, tmp_path):
    first, second, third, *others = (record["question"] for record in data_rows(whole))
    (tmp_path / "a.csv").write_text(f'Problem\n"{first}"\n')
    (tmp_path / "b.jsonl").write_text(json.dumps({"question": second}))
    planted = [first, first.upper(), second.replace(" ", " \n "), f"Now this. {second.title()} Be brief."]
    questions = [*planted, third, third.lower(), third.replace("Given", "Knowing"), *others[:2]]
    (tmp_path / "in.jsonl").write_text("".join(json.dumps({"question": text}) + "\n" for text in questions))
    options = {"select": "all", "decontaminate": f"{tmp_path}/a.csv,{tmp_path}/b.jsonl"}
    run = make_data(
        "natural-thoughts", model=instant, input=tmp_path / "in.jsonl", out=tmp_path / "r", **options
    )
    assert run.funnel["rejected"] == {"contaminated": 4, "duplicate": 1, "near_duplicate": 1}
    assert [record["question"] for record in data_rows(run)] == [third, *others[:2]]
    assert "a.csv, line 2" in data_rows(run, "rejected")[1]["reason"]


def test_a_finished_run_is_decontaminated_with_no_call_and_its_config_runs_it_again(make, whole, tmp_path):
    run = make(INSTANT)
    assert results(make_data(run.path / "config.toml", out=tmp_path / "again")) == results(whole)
    (tmp_path / "test.json").write_text(json.dumps([{"question": data_rows(whole)[0]["question"]}]))
    cleaned = make(INSTANT, resume=True, decontaminate=tmp_path / "test.json")
    assert data_rows(cleaned) == data_rows(whole)[1:] and finished(run.path) == ROWS
    with pytest.raises(spicegym.InputError, match="already holds a run"):
        make(INSTANT)
    with pytest.raises(spicegym.InputError, match="started with samples = 2"):
        make(INSTANT, resume=True, samples=3)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"sampels": 3}, "Did you mean 'samples'"),
        ({"limit": 0}, "limit cannot be 0"),
        ({"input": "absent.jsonl"}, "absent.jsonl"),
        ({"input": Path(__file__)}, "test_data_pipeline.py"),
        ({"decontaminate": "absent.csv"}, "absent.csv"),
        ({"solver": "expert"}, "must be a model"),
        ({"solver": "absent.py:reply"}, "absent.py"),
        ({"model": None}, "needs --model"),
    ],
)
def test_a_mistake_is_named_and_leaves_the_folder_free(make, mistake, message):
    with pytest.raises(spicegym.InputError, match=message):
        make(**mistake)
    assert make(limit=2).funnel["generated"] == 2


@pytest.mark.parametrize(
    ("recipe", "settings"), [("autodata", {"examiner": instant}), ("rewire", {"per_input": 2})]
)
def test_nothing_is_kept_that_was_written_from_a_document_with_a_test_question(recipe, settings, tmp_path):
    planted = "Which of the two ships reached the harbour first?"
    text = f"In 1872 the council of Port Skerra built a harbour. {planted.upper()}"
    (tmp_path / "page.txt").write_text(text)
    (tmp_path / "test.csv").write_text(f"question\n{planted}\n")
    options = {"input": tmp_path / "page.txt", "out": tmp_path / "run", "model": instant} | settings
    if recipe == "rewire":
        options |= {"raw_share": 0, "rewriter": lambda _: "Rewrite: Port Skerra built a harbour in 1872."}
        options |= {"quality": lambda _, text: -len(text), "faithful": False}
    assert make_data(recipe, **options).funnel["kept"] == 1
    cleaned = make_data(recipe, **options, resume=True, decontaminate=tmp_path / "test.csv").funnel
    assert cleaned["rejected"] == {"contaminated": cleaned["generated"]}


def test_a_test_set_without_questions_gets_advice_that_works(make, tmp_path):
    (tmp_path / "test.csv").write_text("item,key\nWho wrote Emma?,Austen\n")
    with pytest.raises(spicegym.InputError, match=r"^decontaminate: test\.csv.* Rename the right one\.$"):
        make(decontaminate=tmp_path / "test.csv")
