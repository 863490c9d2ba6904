"""Running recipes for a benchmark, and reading what they leave.

Recipes are a layer above this one, so they are run as a user runs them.
"""

import json
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from spicegym.benchmarks.evaluation import Evaluation, compare
from spicegym.intervals import Estimate
from spicegym.runs.codec import read_records
from spicegym.runs.folder import METRICS, SUMMARY

SPICEGYM = (sys.executable, "-m", "spicegym.cli")


def finish(out: Path, *arguments: str, settings: Iterable[str] = (), last_file: str = SUMMARY) -> Path:
    """Start the run in `out`, or resume it, unless it has written its last file."""
    if not (out / last_file).exists():
        options = [f"--out={out}", "--resume", *(f"--set={pair}" for pair in settings)]
        subprocess.run([*SPICEGYM, *arguments, *options], check=True, stdout=sys.stderr)
    return out


def summary_of(run: Path) -> Any:
    return json.loads((run / SUMMARY).read_text())


def evaluations_of(run: Path) -> dict[str, Evaluation]:
    return {label: Evaluation.from_dict(result) for label, result in summary_of(run)["evaluations"].items()}


def metrics_of(run: Path, stage: str) -> list[dict[str, Any]]:
    return [line for line, _ in read_records(run / METRICS) if line["stage"] == stage]


def success_gain(control: Path, method: Path) -> Estimate:
    gain = compare(control, method).success
    return Estimate(gain.difference, gain.ci95)
