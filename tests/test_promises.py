"""Released names keep working, and released files keep opening. Add to these lists; never take from them."""

import importlib
import json
import re
import shutil
from pathlib import Path

import gymnasium as gym
import pytest

from spicegym import recipes
from spicegym.benchmarks import compare, evaluate, rescore, write_report
from spicegym.corpus import open_corpus
from spicegym.recipes import make_data, train
from spicegym.runs.folder import in_format_of
from spicegym.world_models import ReplayBuffer
from support import modules

ROOT = Path(__file__).parent.parent
NAMES = {
    "spicegym": "Cheat Episode InfrastructureError InputError Outcome TextEnv Turn pick_split read_tasks",
    "spicegym.agents": "BestOfN Critic DPO GRPO Hero PPO Runner SFT centred clipped_loss normalised "
    "pass_at_k",
    "spicegym.agents.pretraining": "ConceptModel RoutedClassifier RoutedModel",
    "spicegym.agents.search": "Tree search",
    "spicegym.agents.trl": "Rollouts",
    "spicegym.benchmarks": "Audit Comparison Evaluation check compare evaluate rescore score write_report",
    "spicegym.containers": "Result Sandbox Session ToolError",
    "spicegym.corpus": "Corpus Passage open_corpus",
    "spicegym.envs.adapters.mcp": "serve",
    "spicegym.envs.adapters.openenv": "serve",
    "spicegym.envs.adapters.sb3": "SB3Wrapper",
    "spicegym.envs.scaffold": "new_package",
    "spicegym.envs.tools": "State ToolEnv ToolError",
    "spicegym.intervals": "Estimate interval",
    "spicegym.llm": "load",
    "spicegym.recipes": "DataRun RLSettings Recipe Run TrainSettings Training check_premise "
    "grpo_learner make_data sft_learner train",
    "spicegym.rewards": "Criterion Rubric equivalent explain grade trl_reward verl_reward",
    "spicegym.spaces": "UnicodeText",
    "spicegym.world_models": "ExperienceModel ReplayBuffer Result Situation measure replay",
}
IDS = """Aggregate Autodata Chat ColBench-Backend ColBench-Frontend Continuation DreamGym Factuality Judge
Judged Mix NanoGPT-Speedrun OptimalThinking Principia-Math RAG ReasoningGym SPICE-Corpus SelfChallenge Shop
ToolUse-Calc ToolUse-Retail ToolUse-Web"""
RECIPES = """agglm cocomix distill dpo dreamgym early-experience factuality grpo hero igsp j1 paragator
rlhi rllm sd-ra-it self-challenging self-improving-pretraining sft spice sweet-rl
thinking-midtraining"""
DATA_RECIPES = "autodata cot-self-instruct natural-reasoning natural-thoughts principia rewire"


@pytest.mark.parametrize("name", NAMES)
def test_a_module_exports_its_released_names(name):
    module = importlib.import_module(name)
    assert sorted(module.__all__) == NAMES[name].split()
    assert all(getattr(module, each) for each in module.__all__)


def test_no_other_module_exports_names():
    exporting = {
        name for name, path in modules().items() if re.search(r"(?m)^__all__", path.read_text("utf-8"))
    }
    assert exporting == NAMES.keys()


def test_the_manual_lists_exactly_those_names():
    page = (ROOT / "docs/reference/python.md").read_text("utf-8")
    listed = set(re.findall(r"(?m)^### `(\S+)\.(\w+)`", page))
    assert listed == {(module, name) for module, names in NAMES.items() for name in names.split()}


def test_the_released_ids_and_recipes_are_there():
    assert {f"{name}-v0" for name in IDS.split()} <= gym.registry.keys()
    assert set(RECIPES.split()) <= set(recipes.TRAINING)
    assert set(DATA_RECIPES.split()) <= set(recipes.DATA)


@pytest.mark.parametrize("name", ["Chat-v0", "Factuality-v0", "Judge-v0", "OptimalThinking-v0", "RAG-v0"])
def test_stored_episodes_name_their_figures_by_the_environments_id(name, tmp_path):
    episodes = None if name == "Judge-v0" else 2  # Its figures need both sides of a pair.
    arguments = {"max_pairs": 1} if name == "Judge-v0" else {}
    assert evaluate(name, lambda _: "No.", env_args=arguments, episodes=episodes, out=tmp_path).figures
    assert f'"figures_from": "{name}"' in (tmp_path / "episodes.jsonl").read_text()


@pytest.fixture
def stored(tmp_path):
    return Path(shutil.copytree(ROOT / "tests/format_1", tmp_path / "runs"))


def test_a_training_run_of_format_1_reports_and_goes_on(stored, tiny):
    run = stored / "train"
    steps = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    assert "warm-up" in write_report(run).read_text("utf-8")
    assert ReplayBuffer.load(run / "recorded.jsonl.gz").real_steps == steps[0]["real_steps"]
    assert evaluate("Shop-v0", run / "model", episodes=1, max_new_tokens=2).scored == 1
    longer = train("dreamgym", out=run, resume=True, steps=3)
    assert longer.metrics[:-1] == steps and longer.metrics[-1]["step"] == len(steps) + 1
    assert longer.evaluations["before"].episodes == 2


def test_a_default_that_has_since_changed_is_not_refused_as_an_unused_setting(tiny, tmp_path):
    settings = {"steps": 0, "eval_episodes": 0, "premise_tasks": 1, "max_new_tokens": 1, "judge_tokens": 0}
    train("j1", env="Judge-v0", model=tiny(), out=tmp_path, require_premises=False, **settings)
    config = tmp_path / "config.toml"
    config.write_text(config.read_text().replace("collected_tasks = 256", "collected_tasks = 160"))
    assert len(train("j1", out=tmp_path, resume=True, steps=1).metrics) == 1
    assert "collected_tasks = 160" in config.read_text()


def test_a_run_of_format_1_keeps_the_passages_and_sides_of_its_corpus(stored):
    run, corpus = stored / "on_corpus/run", stored / "on_corpus/corpus"
    config = run / "config.toml"
    config.write_text(config.read_text().replace("STORED", str(stored)))

    def sides():
        opened = open_corpus(corpus)
        return {side: [[p.document, p.text] for p in opened.passages(side)] for side in ("train", "test")}

    released = json.loads((stored / "on_corpus/sides.json").read_text())
    with in_format_of(run):
        assert sides() == released
    assert {name for name, _ in sides()["test"]} != {name for name, _ in released["test"]}
    for steps in (4, 8):
        train("grpo", out=run, resume=True, steps=steps)
    episodes = [json.loads(line) for line in (run / "episodes.jsonl").read_text().splitlines()]
    trained = [episode["turns"][0]["observation"] for episode in episodes if episode["stage"] == "grpo"]
    assert len(trained) == 16 and all(any(text in seen for _, text in released["train"]) for seen in trained)
    assert config.read_text().startswith("format = 1")


def test_an_evaluation_of_format_1_is_scored_again_and_compared(stored):
    again = rescore(stored / "eval", out=stored / "again")
    assert (again.episodes, again.success_rate) == (3, 1)
    assert compare(stored / "eval", stored / "again").tasks == 3
    assert write_report(stored / "eval").is_file()


def test_an_interrupted_evaluation_of_format_1_pays_for_no_reply_twice(stored):
    def agent(messages):
        raise AssertionError("It was asked again.")

    result = evaluate("Principia-Math-v0", agent, episodes=2, out=stored / "interrupted", resume=True)
    assert result.scored == 2


def test_a_data_run_of_format_1_is_selected_from_again(stored):
    kept = (stored / "data/data.jsonl").read_text()
    run = make_data("cot-self-instruct", out=stored / "data", resume=True)
    assert Path(run.data).read_text() == kept and run.funnel["kept"] == kept.count("\n") > 0
    assert evaluate("Principia-Math-v0", "expert", env_args={"tasks": run.data}).success_rate == 1
