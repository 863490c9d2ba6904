"""What the commands print."""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from spicegym.benchmarks import Evaluation
    from spicegym.recipes import Run

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def show(text: str) -> None:
    """Print text from a model or a file, which must not be able to command the terminal."""
    print(_CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text), flush=True)


def success(result: "Evaluation") -> str:
    low, high = result.success_ci95
    return f"{result.success_rate:6.1%}  (95% interval {low:.1%} to {high:.1%})"


def show_evaluation(result: "Evaluation") -> None:
    low, high = result.ci95
    counts = f"{result.scored} scored, {result.errors} errors, {result.cut_off} cut off"
    rows = {
        "success": success(result),
        "mean reward": f"{result.mean_reward:6.3f}  (95% interval {low:.3f} to {high:.3f})",
        **{name: f"{mean:6.3f}" for name, mean in result.parts.items()},
        "episodes": f"{result.episodes:6}  ({counts})",
    }
    for name, value in rows.items():
        show(f"{name:16} {value}")


def show_run(run: "Run") -> None:
    if run.evaluations:
        show("Held-out success")
    for label, result in run.evaluations.items():
        errors = f", {result.errors} errors" if result.errors else ""
        show(f"  {label:8} {success(result)}  {result.scored} episodes{errors}")
    if run.samples:
        show("Questions and tasks that the model wrote")
    for sample in run.samples:
        show(f"  {sample}")
    show(f"The model is in {run.model}")
    if run.report:
        show(f"Open {run.report} for its learning curves and transcripts")
