"""Trials of the recipes for judges, rewards and aggregation, each against its paper's baseline.

    python -m experiments.judges FOLDER [EXPERIMENT...]

The task is a mix of the two on which SmolLM2-360M is right about half the time, so that groups hold right
and wrong replies and there is room to improve. Its templates and articles give an interval its clusters.
A run whose premise fails stops the trial. Finished runs are skipped, and others resume.
"""

import argparse
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from experiments.commands import (
    add_names,
    add_overrides,
    episodes_of,
    finish,
    mean_of,
    metrics_of,
    success_gain,
    summary_of,
)
from experiments.tables import Rows, print_table
from spicegym.benchmarks import Evaluation, evaluate
from spicegym.benchmarks.evaluation.summary import figures_of
from spicegym.episode import Episode, clusters_of, scored
from spicegym.intervals import Estimate, paired_difference

_MIX = "Mix-v0", {"envs": "Principia-Math-v0,SPICE-Corpus-v0,SPICE-Corpus-v0"}
_UNSEEN: tuple[str, dict[str, str]] = "Principia-Math-v0", {}
"""The part of the mix whose tasks are generated."""
_SMALL, _POLICY = (f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M"))
_POOL, _TOKENS, _JUDGE_TOKENS = 8, 48, 192
_START = "start"
"""The policy after a warm-up. Every other run but the students' begins with it."""
_COUNTS = ("steps", "collected_tasks", "premise_tasks")
_SHARED = f"steps=100 tasks_per_step=8 group_size=8 learning_rate=1e-5 temperature=1 max_new_tokens={_TOKENS}"
_PAIRS = "collected_tasks=1024 attempts=6 premise_tasks=128"
_JUDGING = f"{_PAIRS} worked=true judge_warmup_steps=40 judge_tokens={_JUDGE_TOKENS}"
_AGGLM = f"collected_tasks=2048 candidates={_POOL} review_steps=16"
RUNS = {
    _START: ("grpo", "warmup_steps=16 steps=0"),
    "dpo": ("dpo", "learning_rate=5e-6 sync_reference=true"),
    "dpo-semi-online": ("dpo", "learning_rate=5e-6 sync_reference=true sync_every=10"),
    "dpo-offline": ("dpo", "learning_rate=5e-6 sync_reference=true sync_every=0"),
    "hero": ("hero", f"{_PAIRS} reward_model_steps=60 reward_model_learning_rate=2e-5"),
    "rllm": ("rllm", f"{_JUDGING} reference=true judge_model={{judge}} judge_steps=30"),
    "verifier": ("grpo", "steps=208"),  # It plays as many episodes as the policy of hero or rllm does in all.
    "paragator": ("paragator", "rounds=0"),
    "paragator-control": ("paragator", "rounds=0 pass_k=1"),
    "agglm": ("agglm", _AGGLM),
    "agglm-control": ("agglm", f"{_AGGLM} masked=true"),
    "j1": ("j1", f"{_JUDGING} group_size=5"),
    "j1-control": ("j1", f"{_JUDGING} group_size=5 consistency_weight=0"),
    "j1-warm-up": ("j1", f"{_JUDGING} steps=0"),
    "distill": ("distill", "teacher={start} group_size=2 learning_rate=2e-5"),
    "distill-control": ("sft", "teacher={start} group_size=2 learning_rate=2e-5"),
}
"""Each one's recipe, and what it adds to `_SHARED`."""


@dataclass(frozen=True)
class Bench:
    folder: Path
    policy: str
    judge: str
    student: str
    env: tuple[str, dict[str, str]]
    scale: float
    episodes: int
    split: str
    overrides: Sequence[str]

    def run(self, name: str) -> Path:
        recipe, own = RUNS[name]
        start = self.policy if name == _START else self.model(_START)
        pairs = f"{_SHARED} warmup_steps=0 eval_episodes=0 {own}".split()
        settings = dict(pair.format(judge=self.judge, start=start).split("=", 1) for pair in pairs)
        settings |= {key: str(self.scaled(int(n))) for key, n in settings.items() if key.endswith(_COUNTS)}
        settings |= dict(pair.split("=", 1) for pair in self.overrides)
        if recipe == "sft":
            del settings["warmup_steps"]
        env, arguments = self.env
        model = self.student if name.startswith("distill") else start
        command = [
            recipe,
            f"--env={env}",
            f"--model={model}",
            *(f"--arg={k}={v}" for k, v in arguments.items()),
        ]
        return finish(self.folder / name, "train", *command, settings=map("=".join, settings.items()))

    def scaled(self, count: int) -> int:
        return math.ceil(self.scale * count)

    def model(self, name: str) -> Path:
        return self.run(name) / "model"

    def play(self, name: str, way: str, env: str | None = None, **options: Any) -> tuple[Evaluation, Path]:
        out = self.folder / self.split / way / name
        source, arguments = _UNSEEN if self.split == "unseen" and self.env == _MIX else self.env
        sizes = {"episodes": self.episodes, "max_new_tokens": _TOKENS}
        options = {"env_args": arguments, "split": self.split, **sizes, **options}
        return evaluate(env or source, self.model(name), out=out, resume=True, **options), out

    def premises(self, name: str) -> Rows:
        for figure, found in summary_of(self.run(name)).get("figures", {}).items():
            yield f"{name}'s {figure}", Estimate(**found).written(".2f")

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


def _review_gain(control: Path, method: Path) -> str:
    """Each reviews pools of its own, so `compare` would take them for different tasks."""
    first, second = map(episodes_of, (control, method))
    return _paired([float(e.success) for e in first], [float(e.success) for e in second], second)


def _greedy_rows(bench: Bench, control: str, *methods: str) -> Rows:
    yield "Model", "Success", f"Less {control}"
    baseline = bench.play(control, "greedy")[1]
    for name in (_START, control, *methods):
        result, out = bench.play(name, "greedy")
        yield name, result.success.written(".1%"), _gain(baseline, out) if name in methods else ""


def dpo_rows(bench: Bench) -> Rows:
    return _greedy_rows(bench, "dpo-offline", "dpo-semi-online", "dpo")


def hero_rows(bench: Bench) -> Rows:
    return _greedy_rows(bench, "verifier", "hero")


def distill_rows(bench: Bench) -> Rows:
    """The start is the teacher. The control imitates its samples, in place of being scored on its own."""
    return _greedy_rows(bench, "distill-control", "distill")


def rllm_rows(bench: Bench) -> Rows:
    """The paper's other baseline is a prompted judge, but one of this size seldom reaches a verdict."""
    yield from _greedy_rows(bench, "verifier", "rllm")
    steps = metrics_of(bench.run("rllm"), "policy")
    for label, part in {"first": steps[:4], "last": steps[-4:]}.items():
        paid, true = (fmean(step[key] for step in part) for key in ("mean_reward", "true_reward"))
        yield f"Training, {label} 4 steps", f"paid {paid:.2f}, true {true:.2f}", ""


def paragator_rows(bench: Bench) -> Rows:
    yield "Model", "pass@1", f"pass@{_POOL}", "Its review of those", "Less the control's review"
    baseline = bench.review("paragator-control", "paragator-control")[1]
    for name in (_START, "paragator-control", "paragator"):
        result, (reviewed, out) = bench.attempts(name)[0], bench.review(name, name)
        shares = result.pass_at_k[1], result.pass_at_k[_POOL], reviewed.success
        gain = _review_gain(baseline, out) if name == "paragator" else ""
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
    yield "Model", *figures, "j1's accuracy, less this"
    options: dict[str, Any] = {
        "env_args": {"episodes": str(bench.attempts()[1])},
        "split": "all",
        "episodes": None,
    }
    options["max_new_tokens"] = _JUDGE_TOKENS
    method = bench.play("j1", "pairs", "Judge-v0", **options)[1]
    for name in ("j1-warm-up", "j1-control", "j1"):
        out = bench.play(name, "pairs", "Judge-v0", **options)[1]
        found = figures_of(scored(episodes_of(out)))  # A mix's result has them only for each of its parts.
        cells = (found[figure].written(".1%") for figure in figures)
        yield name, *cells, "" if name == "j1" else _gain(out, method)


EXPERIMENTS: Mapping[str, Callable[[Bench], Rows]] = {
    "dpo": dpo_rows,
    "hero": hero_rows,
    "rllm": rllm_rows,
    "paragator": paragator_rows,
    "agglm": agglm_rows,
    "j1": j1_rows,
    "distill": distill_rows,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    add_names(parser, "experiment", EXPERIMENTS)
    for role, default in {"policy": _POLICY, "judge": _POLICY, "student": _SMALL}.items():
        parser.add_argument(f"--{role}", default=default)
    parser.add_argument("--env", help="In place of the mix.")
    parser.add_argument(
        "--scale", type=float, default=1.0, help="Multiplies the steps and tasks of training."
    )
    parser.add_argument("--episodes", type=int, default=900, help="Held-out tasks to measure on.")
    parser.add_argument("--split", choices=("test", "unseen"), default="test")
    add_overrides(parser)
    given = parser.parse_args()
    env = (given.env, {}) if given.env else _MIX
    models, sizes = (given.policy, given.judge, given.student), (given.scale, given.episodes)
    bench = Bench(given.folder.absolute(), *models, env, *sizes, given.split, given.set)
    for name in given.names:
        print_table(EXPERIMENTS[name](bench))
        for premise in bench.premises(name):
            print(*premise, sep=": ")


if __name__ == "__main__":
    main()
