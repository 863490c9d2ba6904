"""The experiments of docs/dreamgym.md: `python -m experiments.dreamgym FOLDER [NAME...]`.

Finished runs are skipped, and others resume. With names, only those run, so that several processes can
share the work. The name `report` prints the tables, and draws FOLDER/dreamgym.svg, of what has finished.
"""

import argparse
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from experiments.commands import add_names, evaluations_of, finish, metrics_of
from experiments.plots import Point, reward_by_real_steps
from experiments.tables import markdown, print_table
from spicegym.runs.folder import SUMMARY
from spicegym.world_models import ReplayBuffer, measure
from spicegym.world_models.experience import RetrievalExperience
from spicegym.world_models.language import LanguageExperience
from spicegym.world_models.real import record

_CURVE = {"eval_every": 8}
RUNS: dict[str, tuple[str, dict[str, Any]]] = {
    "dream-0": ("dreamgym", _CURVE),
    "dream-1": ("dreamgym", {"seed": 1}),
    "real": ("dreamgym", _CURVE | {"steps": 0, "real_training_steps": 24}),
    "dream-real": ("dreamgym", _CURVE | {"real_training_steps": 8}),
    "long-warm-up": ("dreamgym", {"steps": 0, "warmup_steps": 36}),
    **{
        method: ("early-experience", {"method": method})
        for method in ("imitation", "world-model", "reflection", "both")
    },
}
_CONTINUES = {"dream-real": "dream-0"}
_FIDELITY_EPISODES, _FIDELITY_NOISE = 412, 0.5
_METRICS = (
    "observation",
    "reward",
    "final_reward",
    "false_success",
    "overpaid",
    "missed_success",
    "malformed",
)


def run(folder: Path, name: str) -> None:
    out, (recipe, settings) = folder / name, RUNS[name]
    if name in _CONTINUES and not out.exists():
        run(folder, _CONTINUES[name])
        draft, skipped = folder / f".{name}", shutil.ignore_patterns(SUMMARY)
        shutil.copytree(folder / _CONTINUES[name], draft, ignore=skipped, dirs_exist_ok=True)
        draft.rename(out)
    finish(out, "train", recipe, settings=(f"{key}={value}" for key, value in settings.items()))


def curve(out: Path) -> dict[str, Point]:
    """Each held-out evaluation of a run, at the real steps that it had learned from by then."""
    lines = metrics_of(out)
    real = [line["real_steps"] for line in lines if line["stage"] == "real"]
    points = {}
    for label, result in evaluations_of(out).items():
        steps = lines[-1 if label == "after" else 0]["real_steps"]
        steps = real[int(label.split()[1]) - 1] if label.startswith("real ") else steps
        points[label] = Point(steps, result)
    return points


def share_of_real_steps(dreamed: Point, real: Sequence[Point]) -> str:
    """Real-only training passed the dream's reward somewhere between two of its evaluations."""
    target, before = dreamed.result.mean_reward, real[0].real_steps
    for point in real:
        if point.result.mean_reward >= target:
            shares = f"{dreamed.real_steps / point.real_steps:.1%} to {dreamed.real_steps / before:.1%}"
            return f"Real-only reaches {target:.3f} within {point.real_steps:,} real steps. Share: {shares}."
        before = point.real_steps
    share = dreamed.real_steps / before
    return f"Real-only is still below {target:.3f} at {before:,} real steps. Share: under {share:.1%}."


def fidelity_table(out: Path) -> str:
    saved = out / "fidelity.md"
    if not saved.exists():
        buffer = ReplayBuffer.load(out / "recorded.jsonl.gz")
        held_out = record("Shop-v0", _FIDELITY_EPISODES, env_args={"split": "test"}, noise=_FIDELITY_NOISE)
        models = (RetrievalExperience(buffer), LanguageExperience(out / "experience_model", buffer))
        baseline, trained = (vars(measure(model, held_out)) for model in models)
        rows = [(f"`{metric}`", baseline[metric], trained[metric]) for metric in _METRICS]
        saved.write_text(markdown([(out.name, "Retrieval only", "Trained"), *rows]))
    return saved.read_text()


def report(folder: Path) -> None:
    curves = {name: curve(folder / name) for name in RUNS if (folder / name / SUMMARY).exists()}
    rows = [["Run", "Evaluation", "Real steps", "Reward", "Success"]]
    for name, points in curves.items():
        for label, (steps, result) in points.items():
            rows.append(
                [name, label, f"{steps:,}", result.reward.written(".3f"), result.success.written(".1%")]
            )
    print_table(rows)
    if "dream-0" in curves and "real" in curves:
        print(f"\n{share_of_real_steps(curves['dream-0']['after'], list(curves['real'].values()))}")
    for name in ("dream-0", "dream-1"):
        if name in curves:
            print(f"\n{fidelity_table(folder / name)}")
    titles = {"real": "real only", "dream-real": "dream, then real", "dream-0": "dream only"}
    if lines := {title: list(curves[name].values()) for name, title in titles.items() if name in curves}:
        (folder / "dreamgym.svg").write_text(reward_by_real_steps(lines), encoding="utf-8")


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    add_names(parser, "run", [*RUNS, "report"])
    options = parser.parse_args(arguments)
    for name in options.names:
        if name != "report":
            run(options.folder, name)
    if "report" in options.names:
        report(options.folder)


if __name__ == "__main__":
    main(sys.argv[1:])
