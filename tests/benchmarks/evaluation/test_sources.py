"""Intervals and paired tests count sources, and not the tasks that share one."""

import json

import pytest

from spicegym import InputError
from spicegym.agents.rollout.play import opened
from spicegym.benchmarks import compare, evaluate
from spicegym.benchmarks.evaluation.comparison import Comparison, Difference, _corrected
from spicegym.env import source_of
from spicegym.factory import EnvFactory


def books(path, count, size, word="item"):
    rows = [
        {"question": f"What is {word} {n} of book {book}?", "answer": "1", "document": f"book {book}"}
        for book in range(count)
        for n in range(size)
    ]
    path.write_text("\n".join(map(json.dumps, rows)))
    return {"env_args": {"tasks": path}}


def knowing(*known):
    return lambda messages: rf"\boxed{{{2 - any(part in messages[-1]['content'] for part in known)}}}"


@pytest.mark.parametrize("env", ["SPICE-Corpus-v0", "Principia-Math-v0"])
def test_four_documents_pin_little_down(env, tmp_path):
    tasks = books(tmp_path / "q.jsonl", 4, 10)
    result = evaluate(env, knowing("book 0", "book 1"), out=tmp_path / "b", **tasks)
    assert (result.tasks, result.clusters) == (40, 4)
    for bounds in (result.success_ci95, result.ci95, result.pass_at_k[1].ci95):
        assert bounds == pytest.approx((0.15, 0.85), abs=0.01)
    evaluate(env, knowing(), out=tmp_path / "a", **tasks)
    gain = compare(tmp_path / "a", tmp_path / "b")
    assert (gain.better, gain.clusters, gain.success.p_value) == (20, 4, 0.5) and gain.success.ci95[0] < 0


def test_a_run_of_the_first_release_takes_its_sources_from_the_other(tmp_path):
    tasks = books(tmp_path / "q.jsonl", 4, 2)
    for name in ("old", "new"):
        evaluate("SPICE-Corpus-v0", knowing(), out=tmp_path / name, **tasks)
    log = tmp_path / "old/episodes.jsonl"
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    for line in lines:
        del line["source"]
    log.write_text("".join(json.dumps(line) + "\n" for line in lines))
    assert compare(tmp_path / "old", tmp_path / "new").clusters == 4
    assert compare(tmp_path / "new", tmp_path / "old").clusters == 4


def test_within_one_document_the_tasks_are_counted(tmp_path):
    assert evaluate("SPICE-Corpus-v0", knowing("item 1"), **books(tmp_path / "q.jsonl", 1, 9)).clusters == 9


def test_runs_on_two_versions_of_a_file_are_not_compared(tmp_path):
    for word in ("old", "new"):
        evaluate("SPICE-Corpus-v0", "expert", out=tmp_path / word, **books(tmp_path / "q.jsonl", 2, 2, word))
    with pytest.raises(InputError, match="was edited"):
        compare(tmp_path / "old", tmp_path / "new")


def test_a_suites_p_values_are_holms():
    changes = {"a": 0.04, "b": 0.01, "c": 0.03}
    parts = {
        env: Comparison(*[Difference(0, 0, 0, (0, 0), p)] * 2, 9, 0, 0, 0, 9) for env, p in changes.items()
    }
    assert [part.success.p_value for part in _corrected(parts).values()] == pytest.approx([0.06, 0.03, 0.06])


@pytest.mark.parametrize(
    "name",
    [
        *("SPICE-Corpus-v0", "Principia-Math-v0", "Shop-v0", "OptimalThinking-v0", "ColBench-Backend-v0"),
        *("ToolUse-Calc-v0", "ToolUse-Web-v0", "ToolUse-Retail-v0"),
        *("Factuality-v0", "Continuation-v0", "RAG-v0", "Chat-v0"),
    ],
)
def test_bundled_tasks_name_their_sources_and_no_test_task_passes_for_a_trained_one(name):
    train, test = (EnvFactory(name, {"split": side}) for side in ("train", "test"))
    places, sources = [(task, task) for task in range(30)], set()
    with test() as env:
        for task, seed in places:
            env.reset(seed=seed, options={"task": task})
            sources.add(source_of(env))
    assert "" not in sources and 1 < len(sources) < len(places)
    trained, held_out = ({e.task_key for e in opened(side, places, 60)} for side in (train, test))
    assert not trained & held_out
