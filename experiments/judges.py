"""The tables of "Judges, rewards and aggregation" in docs/results.md.

    python -m experiments.judges FOLDER [EXPERIMENT...]

Each method runs with its defaults, and each control differs only as `CONTROLS` says.
Finished runs are skipped, and others resume.
"""

import argparse
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from experiments.commands import add_names, episodes_of, finish, mean_of, metrics_of, success_gain
from experiments.tables import Rows, print_table
from spicegym.benchmarks import Evaluation, evaluate
from spicegym.episode import Episode, by_group, clusters_of
from spicegym.intervals import paired_difference
from spicegym.runs.folder import CONFIG

_MATHS, _TASKS, _POOL, _TOKENS = "Principia-Math-v0", 300, 4, 24
_PLAIN = f"temperature=1 max_new_tokens={_TOKENS}"
_RANKER = "reward_model=cross-encoder/ms-marco-MiniLM-L6-v2"
"""It ranks search results, and stands in for a reward model."""
CONTROLS = {
    "dpo-semi-online": ("dpo", "sync_every=5"),
    "dpo-offline": ("dpo", "sync_every=0"),
    "hero-control": ("grpo", f"{_PLAIN} steps=20 tasks_per_step=8 learning_rate=4e-5"),
    "rllm-control": ("grpo", f"{_PLAIN} steps=8 tasks_per_step=4 learning_rate=2e-5"),
    "paragator-control": ("paragator", "pass_k=1"),
    "agglm-control": ("agglm", "masked=true"),
    "j1-control": ("j1", "consistency_weight=0"),
}
_START = "start"
"""The model after the warm-up, which is the same in every run."""


@dataclass(frozen=True)
class Bench:
    folder: Path

    def run(self, name: str) -> Path:
        if name not in CONTROLS:
            return finish(self.folder / name, "train", name, settings=[_RANKER] if name == "hero" else [])
        recipe, changes = CONTROLS[name]
        # The method's own file keeps the defaults that it took for the default model.
        source = recipe if recipe == "grpo" else str(self.run(recipe) / CONFIG)
        command = "train", source, f"--env={_MATHS}", f"--model={self.model(_START)}"
        return finish(
            self.folder / name, *command, settings=["warmup_steps=0", "eval_episodes=0", *changes.split()]
        )

    def model(self, name: str) -> Path:
        return self.run("dpo") / "initial_model" if name == _START else self.run(name) / "model"

    def play(self, name: str, way: str, env: str = _MATHS, **options: Any) -> tuple[Evaluation, Path]:
        out = self.folder / "held-out" / way / name
        options = {"episodes": _TASKS, "max_new_tokens": _TOKENS, **options}
        return evaluate(env, self.model(name), out=out, resume=True, **options), out

    def attempts(self, name: str = _START) -> tuple[Evaluation, Path]:
        return self.play(name, "sampled", samples=_POOL)

    def review(self, name: str, solver: str = _START, masked: bool = False) -> tuple[Evaluation, Path]:
        """One greedy review of the solver's attempts at each task."""
        pools = {"episodes": str(self.attempts(solver)[1]), "candidates": _POOL, "easy_per_hard": None}
        return self.play(name, "reviews", "Aggregate-v0", env_args=pools | {"masked": masked}, split="all")


def _gain(control: Path, method: Path) -> str:
    return success_gain(control, method).written("+.1%")


def _paired(control: Sequence[float], method: Sequence[float], episodes: Sequence[Episode]) -> str:
    return paired_difference(control, method, clusters_of(episodes)).written("+.1%")


def _greedy_rows(bench: Bench, control: str, *methods: str) -> Rows:
    yield "Model", "Success", f"Less {control}"
    baseline = bench.play(control, "greedy")[1]
    for name in (_START, control, *methods):
        result, out = bench.play(name, "greedy")
        yield name, result.success.written(".1%"), _gain(baseline, out) if name in methods else ""


def dpo_rows(bench: Bench) -> Rows:
    return _greedy_rows(bench, "dpo-offline", "dpo-semi-online", "dpo")


def hero_rows(bench: Bench) -> Rows:
    return _greedy_rows(bench, "hero-control", "hero")


def rllm_rows(bench: Bench) -> Rows:
    yield from _greedy_rows(bench, "rllm-control", "rllm")
    judge = Evaluation.from_dict(json.loads((bench.run("rllm") / "judge.json").read_text()))
    yield "The judge, on right and wrong replies", judge.success.written(".1%"), ""
    steps = metrics_of(bench.run("rllm"), "policy")
    for label, part in {"first": steps[:4], "last": steps[-4:]}.items():
        paid, true = (fmean(step[key] for step in part) for key in ("mean_reward", "true_reward"))
        yield f"Training, {label} 4 steps", f"paid {paid:.2f}, true {true:.2f}", ""


def paragator_rows(bench: Bench) -> Rows:
    yield "Model", "pass@1", f"pass@{_POOL}", "Its review of those", f"pass@{_POOL}, less the control's"
    solved = {}
    for name in (_START, "paragator-control", "paragator"):
        result, out = bench.attempts(name)
        shares = result.pass_at_k[1], result.pass_at_k[_POOL], bench.review(name, name)[0].success
        groups = by_group(episodes_of(out))
        solved[name] = [float(any(e.success for e in group)) for group in groups]
        firsts = [group[0] for group in groups]
        gain = _paired(solved["paragator-control"], solved[name], firsts) if name == "paragator" else ""
        yield name, *(share.written(".1%") for share in shares), gain


def agglm_rows(bench: Bench) -> Rows:
    yield "Answer by", "Success", "agglm less this"

    def play(name: str, masked: bool = False) -> list[Episode]:
        return episodes_of(bench.review(name, masked=masked)[1])

    episodes = play("agglm")
    scores = {
        "The untrained reviewer": [float(episode.success) for episode in play(_START)],
        "agglm-control": [float(episode.success) for episode in play("agglm-control", masked=True)],
        "A vote": [episode.info["vote_correct"] for episode in episodes],
        "An oracle that picks from the pool": [float(e.info["pool_has_gold"]) for e in episodes],
        "agglm": [float(episode.success) for episode in episodes],
    }
    for name, own in scores.items():
        gain = "" if name == "agglm" else _paired(own, scores["agglm"], episodes)
        yield name, mean_of(own, clusters_of(episodes)).written(".1%"), gain


def j1_rows(bench: Bench) -> Rows:
    figures = "accuracy", "consistent", "flipped"
    yield "Model", *figures, "Accuracy, less the control's"
    options = {"env_args": {"episodes": str(bench.attempts()[1])}, "split": "all", "episodes": None}
    baseline = bench.play("j1-control", "pairs", "Judge-v0", **options)[1]
    for name in (_START, "j1-control", "j1"):
        result, out = bench.play(name, "pairs", "Judge-v0", **options)
        cells = (result.figures[figure].written(".1%") for figure in figures)
        yield name, *cells, _gain(baseline, out) if name == "j1" else ""


EXPERIMENTS: Mapping[str, Callable[[Bench], Rows]] = {
    "dpo": dpo_rows,
    "hero": hero_rows,
    "rllm": rllm_rows,
    "paragator": paragator_rows,
    "agglm": agglm_rows,
    "j1": j1_rows,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    add_names(parser, "experiment", EXPERIMENTS)
    options = parser.parse_args()
    for name in options.names:
        print_table(EXPERIMENTS[name](Bench(options.folder.absolute())))


if __name__ == "__main__":
    main()
