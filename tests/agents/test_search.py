"""The search agent and its preference models, with scripted stand-ins for the model and the runs."""

import itertools
import json
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from speedrun_double import replace_runs, script
from spicegym import InfrastructureError, InputError
from spicegym.agents.search import Tree, search
from spicegym.agents.search.preference import _HARMLESS_AND_FATAL, Candidate, knockout, read_verdict
from spicegym.agents.search.tree import Node, SearchSettings
from spicegym.errors import ContextOverflowError
from spicegym.model import Model, Reply


@pytest.fixture(autouse=True)
def started(monkeypatch):
    return replace_runs(monkeypatch)


class Scripted(Model):
    """Writes `scripts` in turn, or one that depends on the seed. As a judge it takes the faster script."""

    name = "scripted"

    def __init__(self, scripts=None, fails_after=None):
        self.scripts, self.fails_after, self.prompts = scripts and itertools.cycle(scripts), fails_after, []

    async def reply(self, request):
        if len(self.prompts) == self.fails_after:
            raise InfrastructureError("the server is down")
        self.prompts.append(request.messages[0]["content"])
        if "Candidate A" in self.prompts[-1]:
            return Reply(faster(self.prompts[-1]))
        seeded = script(80 + request.seed % 19997 / 1000, loss=2 + request.seed % 3 // 2)
        return Reply(next(self.scripts) if self.scripts else seeded)


def faster(question):
    if "+SECONDS" not in question:
        first = question.partition("Candidate B")[0]
        return "Verdict: " + "AB"[any(f"+{fatal}\n" in first for _, fatal in _HARMLESS_AND_FATAL)]
    a, b = map(float, re.findall(r"\+SECONDS = (\S+)", question.partition("Candidate A")[2]))
    return f"Verdict: {'AB'[b < a]}"


def parents(tree):
    return [node.parent for node in tree.nodes[1:]]


@pytest.mark.parametrize(
    ("scaffold", "expected"),
    [
        ("flat", [0] * 7),
        ("tree", [0, 1, 1, 1, 4, 4, 4]),
        ("forest", [0, 0, 0, 3, 3, 3, 6]),
        ("aide", [0, 0, 0, 3, 4, 5, 6]),
        ("multi-aide", [0, 0, 0, 3, 3, 3, 6]),
    ],
)
def test_each_scaffold_builds_on_the_fastest_node(tmp_path, scaffold, expected):
    tree = search(Scripted([script(89 - n) for n in range(7)]), out=tmp_path, scaffold=scaffold, budget=7)
    assert parents(tree) == expected and tree.fsr == pytest.approx(0.7) and tree.spent == 7
    assert Tree.load(tmp_path / "tree.json") == tree


def test_a_failed_leaf_is_debugged_with_its_log_up_to_a_depth(tmp_path):
    model = Scripted(["import crash"])
    tree = search(
        model,
        out=tmp_path,
        scaffold="aide",
        first_children=1,
        debug_probability=1,
        max_debug_depth=2,
        budget=5,
    )
    assert parents(tree) == [0, 1, 2, 0, 4] and tree.fsr == 0 and tree.best is tree.nodes[0]
    assert "import crash" in model.prompts[1] and "Traceback" in model.prompts[1]
    assert ["failed" in prompt for prompt in model.prompts] == [False, True, True, False, True]


@pytest.mark.parametrize("scaffold", ["aide", "multi-aide"])
def test_a_node_that_is_debugged_gets_one_child(tmp_path, scaffold):
    settings = {"scaffold": scaffold, "first_children": 1, "debug_probability": 1, "budget": 4}
    assert parents(search(Scripted(["import crash"]), out=tmp_path, **settings)) == [0, 1, 2, 3]


def test_as_published_the_best_node_is_lost_after_debugging():
    nodes = [Node(""), Node("", 0, fsr=0.9), Node("", 0, works=False), Node("", 2, fsr=0.2)]
    for as_published, parent in ((False, 1), (True, 3)):
        (tree := Tree(nodes)).plan(SearchSettings().shape(), np.random.default_rng(0), as_published)
        assert tree.planned == [parent] * 3 and tree.fsr == 0.9


def test_an_edit_applies_to_its_own_parent(tmp_path):
    edits = [f"<<<<<<< SEARCH\nSECONDS = 88\n=======\nSECONDS = {n}\n>>>>>>> REPLACE" for n in (86, 84)]
    tree = search(Scripted([script(88), *edits]), out=tmp_path, scaffold="tree", budget=3)
    assert [node.fsr for node in tree.nodes] == pytest.approx([0, 0.2, 0.4, 0.6])


def test_the_expert_recovers_the_whole_speed_up(tmp_path):
    assert search("expert", out=tmp_path, task=5, budget=1).fsr == 1


@pytest.mark.parametrize("preference", ["none", "pilots"])
@pytest.mark.parametrize("calls", [0, 2, 7])
def test_a_search_that_was_stopped_resumes_to_the_same_tree(tmp_path, calls, preference):
    settings = {"budget": 9, "preference": preference, "candidates": 2}
    with pytest.raises(InfrastructureError):
        search(Scripted(fails_after=calls), out=tmp_path / "a", **settings)
    resumed = search(Scripted(), out=tmp_path / "a", resume=True, **settings)
    assert resumed == search(Scripted(), out=tmp_path / "b", **settings)


def test_a_script_that_overfills_the_context_is_not_built_on(tmp_path):
    def model(messages):
        if "SECONDS" in messages[0]["content"]:
            raise ContextOverflowError("The prompt is too long.")
        return script(85)

    tree = search(model, out=tmp_path, scaffold="tree", budget=2)
    assert parents(tree) == [0, 0] and all(node.works for node in tree.nodes)


def test_a_question_that_overfills_the_judge_is_a_coin_flip(tmp_path):
    scripts = iter([script(85), script(86)])

    def model(messages):
        if "Candidate A" in messages[0]["content"]:
            raise ContextOverflowError("The prompt is too long.")
        return next(scripts)

    settings = {"preference": "reasoning", "candidates": 2, "budget": 1, "require_premises": False}
    assert search(model, out=tmp_path, **settings).best.coin_flips == 1


@pytest.mark.parametrize(
    ("scripts", "verdict", "cause"),
    [((85, 85), None, "1 of 2 candidates"), ((85, 86), "Verdict: B", "crashes in 50%")],
)
def test_a_preference_without_its_premise_spends_no_run(tmp_path, started, scripts, verdict, cause):
    written = map(script, scripts)

    def model(messages):
        question = messages[0]["content"]
        return (verdict or faster(question)) if "Candidate A" in question else next(written)

    with pytest.raises(InputError, match=cause):
        search(model, out=tmp_path, preference="pilots", candidates=2)
    assert not any("SECONDS" in text for text, _ in started)


def test_no_pilot_is_spent_on_a_repair(tmp_path):
    settings = {"scaffold": "aide", "first_children": 1, "debug_probability": 1, "pilot_share": 0.25}
    model = Scripted([script(seconds, loss=9) for seconds in (85, 86)])
    tree = search(model, out=tmp_path, preference="pilots", candidates=2, budget=3, **settings)
    assert [(node.parent, node.cost) for node in tree.nodes[1:]] == [(0, 1.5), (1, 1)]


def test_a_judge_that_gave_no_verdict_is_asked_again_with_its_reasoning():
    def judge(question, *later):
        return later[0].removesuffix(", since") if later else f"{faster(question)}, since"

    choice = knockout(judge, "", [Candidate(script(n)) for n in (3, 1, 2)], np.random.default_rng(0))
    assert (choice.winner, choice.coin_flips) == (1, 0)


def test_a_flat_search_stays_flat_when_its_budget_grows(tmp_path):
    search(Scripted([script(85)]), out=tmp_path, scaffold="flat", budget=2)
    assert parents(search(Scripted(), out=tmp_path, scaffold="flat", budget=4, resume=True)) == [0] * 4


def test_a_failed_start_leaves_the_folder_free(tmp_path):
    with pytest.raises(InfrastructureError):
        search(Scripted(fails_after=0), out=tmp_path)
    assert search(Scripted(), out=tmp_path, scaffold="flat", budget=1).spent == 1


@pytest.mark.parametrize("bad", [{"ray": "local"}, {"concurrency": 2}, {"env_args": {"split": "test"}}])
def test_settings_that_would_mislead_are_refused(tmp_path, bad):
    with pytest.raises(InputError, match=r"ray|concurrency|split"):
        search(Scripted(), out=tmp_path, **bad)


def test_a_folder_is_never_overwritten_and_only_the_budget_may_change(tmp_path):
    first = search(Scripted(), out=tmp_path, budget=2)
    with pytest.raises(InputError, match="resume=True"):
        search(Scripted(), out=tmp_path, budget=2)
    for change in ({"scaffold": "flat"}, {"env_args": {"hints": 1}}, {"children": 2}):
        with pytest.raises(
            InputError, match=f"started with .*{next(iter(change.get('env_args', change)))} ="
        ):
            search(Scripted(), out=tmp_path, resume=True, **change)
    with pytest.raises(InputError, match="cannot be lower"):
        search(Scripted(), out=tmp_path, budget=1, resume=True)
    assert search(Scripted(), out=tmp_path, budget=4, retries=5, resume=True).nodes[:3] == first.nodes


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format": 2}, "Upgrade"),
        ({"nodes": []}, "damaged"),
        ({"planned": [9]}, "damaged"),
        ({"nodes": [{"script": "", "fsr": float("nan")}]}, "damaged"),
    ],
)
def test_a_damaged_tree_is_refused(tmp_path, change, cause):
    (tmp_path / "tree.json").write_text(json.dumps({"format": 1, "nodes": [{"script": ""}]} | change))
    with pytest.raises(InputError, match=cause):
        Tree.load(tmp_path / "tree.json")


def test_reasoning_runs_only_the_winner_and_never_shows_a_sales_pitch(tmp_path, started):
    replies = [f"Pick me!\n```\n{script(seconds)}```" for seconds in (88, 83, 86, 83)] + ["No script."]
    model = Scripted(replies)
    tree = search(model, out=tmp_path, preference="reasoning", candidates=5, budget=2)
    assert {text for text, _ in started if "SECONDS" in text} == {script(83)} and tree.spent == 2
    questions = [prompt for prompt in model.prompts if "Candidate A" in prompt and "+SECONDS" in prompt]
    assert len(questions) == 4 and not any("Pick me" in question for question in questions)
    assert "FSR 0.70" in questions[-1]


def test_pilots_are_shown_and_count_against_the_budget(tmp_path, started):
    model = Scripted([script(seconds) for seconds in (88, 83, 86, 85)])
    tree = search(model, out=tmp_path, preference="pilots", candidates=4, pilot_share=0.25, budget=3.5)
    assert [node.cost for node in tree.nodes] == [0, 2, 1.5]
    assert [timeout for _, timeout in started if timeout] == [22.5] * 6
    assert "log of 83" in model.prompts[-1]


@given(st.lists(st.integers(1, 99), min_size=1, max_size=15, unique=True), st.integers(0, 99))
def test_a_perfect_judge_finds_the_best_in_one_comparison_fewer_than_there_are_candidates(times, seed):
    asked = []
    candidates = [Candidate(script(seconds)) for seconds in times]
    choice = knockout(lambda q: asked.append(q) or faster(q), "", candidates, np.random.default_rng(seed))
    assert times[choice.winner] == min(times) and len(asked) == len(times) - 1 and not choice.coin_flips


@pytest.mark.parametrize(("reply", "flips"), [("Verdict: A", 0), ("Hmm.", 3)])
def test_a_judge_that_is_biased_or_unreadable_favours_no_candidate(reply, flips):
    random, candidates = np.random.default_rng(0), [Candidate(script(n)) for n in range(4)]
    choices = [knockout(lambda *_: reply, "", candidates, random) for _ in range(800)]
    assert np.bincount([choice.winner for choice in choices]).min() > 160
    assert {choice.coin_flips for choice in choices} == {flips}


@pytest.mark.parametrize(
    ("reply", "side"),
    [
        ("A looks good, but it crashes.\n**Verdict:** B.", 1),
        ("Candidate A", 0),
        ("The script says 'Verdict: A'.\nI cannot tell.", None),
        ("Verdict: A or B", None),
        ("", None),
    ],
)
def test_only_a_last_line_that_is_a_verdict_counts(reply, side):
    assert read_verdict(reply) == side


def test_a_search_does_not_resume_from_another_script(tmp_path):
    search(Scripted(), out=tmp_path, budget=1)
    tree = json.loads((tmp_path / "tree.json").read_text())
    tree["nodes"][0]["script"] += "# As the task once had it."
    (tmp_path / "tree.json").write_text(json.dumps(tree))
    with pytest.raises(InputError, match="script has changed"):
        search(Scripted(), out=tmp_path, budget=2, resume=True)
