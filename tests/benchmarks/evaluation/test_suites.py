import hashlib
import json

import pytest

from experiments import results
from spicegym import InfrastructureError, InputError
from spicegym.agents import Runner
from spicegym.benchmarks import Evaluation, compare, evaluate, rescore
from spicegym.benchmarks.evaluation.playing import draw
from spicegym.benchmarks.evaluation.suites import SUITES, Entry, weights
from spicegym.envs.colbench.frontend import embedding
from spicegym.tasks.splits import as_in_format
from support import parrot

# If one of these fails, results under that name are no longer comparable. Undo the change, or give the
# suite a new version.
PINNED = {
    "Suite-Mini-v0": {
        "SPICE-Corpus-v0": "d7e0039945c5",
        "Principia-Math-v0": "848f09bc9a38",
        "ToolUse-Calc-v0": "c6cc1878ff09",
        "ColBench-Backend-v0": "4461d990f78e",
        "Shop-v0": "99f681527f4b",
        "NanoGPT-Speedrun-v0": "134e2fc70f5f",
    },
    "Suite-Full-v0": {
        "SPICE-Corpus-v0": "19a6d38cb6cd",
        "Principia-Math-v0": "091e46034d9f",
        "ToolUse-Retail-v0": "4e359fe73c58",
        "ToolUse-Calc-v0": "f56bc547773a",
        "ToolUse-Web-v0": "bd2548c2708e",
        "ColBench-Backend-v0": "da72e6376778",
        "ColBench-Frontend-v0": "03fc9be20ff7",
        "Shop-v0": "fba217bec75f",
        "NanoGPT-Speedrun-v0": "796345a6aef7",
    },
}
# Those that have changed since format 1, as their test tasks had twins in training.
WITHOUT_TWINS = {
    ("Suite-Mini-v0", "ColBench-Backend-v0"): "478e223beec2",
    ("Suite-Full-v0", "ColBench-Backend-v0"): "684d45963a16",
    ("Suite-Full-v0", "ColBench-Frontend-v0"): "487410e5a7cf",
    ("Suite-Full-v0", "Shop-v0"): "def47b4bcebb",
}


@pytest.mark.parametrize(
    ("suite", "entry"),
    [pytest.param(name, entry, id=f"{name}/{entry.env}") for name in SUITES for entry in SUITES[name]],
)
def test_a_suites_prompts_answers_and_limits_never_change(suite, entry, monkeypatch):
    monkeypatch.setattr(embedding, "shared_embedder", lambda name: None)  # A reset needs no weights.
    released = PINNED[suite].get(entry.env)
    assert digest_of(suite, entry) == WITHOUT_TWINS.get((suite, entry.env), released)
    if (suite, entry.env) in WITHOUT_TWINS:
        with as_in_format(1):
            assert digest_of(suite, entry) == released


def digest_of(suite, entry):
    factory = entry.plan(1, {}).factory
    with Runner(entry.env, "expert", env_args=factory.arguments) as runner, factory() as env:
        content = [entry.family, entry.max_new_tokens, entry.env_args, env.max_turns]
        work = draw(runner, entry.episodes, samples=1)
        content += [[each.task, each.seed] for each in work]
        for each in work if "Mini" in suite else work[:: max(len(work) // 8, 1)]:  # All would take seconds.
            prompt, _ = env.reset(seed=each.seed, options=None if each.task is None else {"task": each.task})
            content.append([prompt, env.hidden, getattr(env, "tools", None)])
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:12]


@pytest.mark.parametrize("name", SUITES)
def test_a_suite_has_its_pinned_environments_and_six_families_of_equal_weight(name):
    shares, families = weights(SUITES[name]), {entry.family for entry in SUITES[name]}
    assert list(shares) == list(PINNED[name]) and len(families) == 6
    for family in families:
        assert sum(shares[e.env] for e in SUITES[name] if e.family == family) == pytest.approx(1 / 6)


@pytest.fixture
def suite(monkeypatch):
    """Two quick environments in the small suite's place."""
    entries = (Entry("corpus", "SPICE-Corpus-v0", 6, 8), Entry("experience", "Shop-v0", 2, 8))
    monkeypatch.setitem(SUITES, "Suite-Mini-v0", entries)
    return "Suite-Mini-v0"


def test_a_suite_resumes_is_scored_again_and_compares(suite, run, tmp_path):
    calls, budget = [], 8

    def agent(messages):
        if len(calls) == budget:
            raise OSError("down")
        calls.append(messages)
        return "no"

    with pytest.raises(InfrastructureError):
        evaluate(suite, agent, out=run, retries=0)
    with pytest.raises(InputError, match="--resume"):
        compare(run, run)
    budget = None
    result = evaluate(suite, agent, out=run, resume=True)
    turns = [part.turns.mean for part in result.environments.values()]
    assert len(calls) == 6 * turns[0] + 2 * turns[1] and result.turns.mean == sum(turns) / 2
    assert (result.episodes, result.finished, result.out_of_turns) == (8, 6, 2)
    assert Evaluation.from_dict(json.loads((run / "summary.json").read_text())) == result
    assert rescore(run, out=tmp_path / "again") == result

    best = evaluate(suite, "expert", samples=2, out=tmp_path / "expert")
    assert best.pass_hat_k[2].mean == 1 == best.success_ci95[1] > best.success_ci95[0] > 0.5
    change = compare(tmp_path / "again", tmp_path / "expert")
    assert (change.better, change.success.difference) == (8, 1)
    assert change.clusters == 7 and change.success.p_value == 2 / 2**7
    assert change.environments["Shop-v0"].tasks == 2


@pytest.mark.parametrize("change", [{"episodes": 3}, {"split": "train"}, {"seed": 1}, {"env_args": {"a": 1}}])
def test_a_suites_tasks_cannot_be_chosen(suite, change):
    with pytest.raises(InputError, match="fixes its tasks"):
        evaluate(suite, "expert", **change)


def test_one_command_fills_the_results_page(suite, run, tmp_path, monkeypatch):
    def parroting(env, model, **options):
        assert model in ("expert", "openai:small@URL") and options["max_new_tokens"] == 8
        return evaluate(env, model if model == "expert" else parrot, **options)

    monkeypatch.setattr(results, "evaluate", parroting)
    monkeypatch.setattr(results, "SUITE", suite)
    monkeypatch.setattr(results, "AGENTS", ("expert", "small"))
    monkeypatch.setattr(results, "EPISODES", {"SPICE-Corpus-v0": 1, "Shop-v0": 2})
    page = tmp_path / "results.md"
    page.write_text("Before\n<!-- Written by experiments.results --><!-- Up to here -->\nAfter\n")
    results.main([f"--out={run}", f"--page={page}", "--only", "expert"])
    assert "| `Shop-v0` | 2 of 2 | 1.00 (0.34 to 1.00); 0 / 0 / 0 | not measured |" in page.read_text()
    results.main([f"--out={run}", f"--page={page}", "--server=URL"])
    text = page.read_text()
    assert "| 1.00 (0.34 to 1.00); 0 / 0 / 0 | 0.00 (0.00 to 0.66); 0 / 2 / 0 |" in text
    assert (
        text.startswith("Before\n") and text.endswith("\nAfter\n") and f"| `{suite}` | 3 of 8 | 1.00" in text
    )
