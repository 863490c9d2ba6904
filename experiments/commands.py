"""What the scripts share: their command lines, running recipes as a user does, and reading the runs."""

import argparse
import contextlib
import json
import subprocess
import sys
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from experiments.tables import Rows
from spicegym.benchmarks.evaluation import Evaluation, compare
from spicegym.benchmarks.evaluation.saved import SavedRun
from spicegym.episode import Episode
from spicegym.errors import InputError, SpicegymError, unknown_name
from spicegym.intervals import Estimate, interval, paired_difference
from spicegym.runs.codec import read_records
from spicegym.runs.folder import METRICS, SUMMARY

SPICEGYM = (sys.executable, "-m", "spicegym.cli")
Measures = dict[str, list[float]]
"""Each measure's value on each held-out episode."""


def add_names(parser: argparse.ArgumentParser, noun: str, known: Collection[str]) -> None:
    """Any number of `known`, as `names`. By default it is all of them."""

    def checked(name: str) -> str:
        if name not in known:
            raise argparse.ArgumentTypeError(str(unknown_name(noun, name, known)))
        return name

    parser.add_argument("names", nargs="*", type=checked, default=list(known), metavar=noun.upper())


def add_overrides(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="For every run.")


@contextlib.contextmanager
def exiting_on_error() -> Iterator[None]:
    """With the message and the status that the `spicegym` command would give."""
    try:
        yield
    except SpicegymError as error:
        print(error, file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)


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


def metrics_of(run: Path, stage: str | None = None) -> list[dict[str, Any]]:
    return [line for line, _ in read_records(run / METRICS) if stage in (None, line["stage"])]


def episodes_of(evaluation: Path) -> list[Episode]:
    return [episode for _, episode in sorted(SavedRun.open(evaluation).episodes().items())]


def mean_of(values: Sequence[float], clusters: Sequence[Hashable]) -> Estimate:
    return Estimate(fmean(values), interval(values, clusters))


def success_gain(control: Path, method: Path) -> Estimate:
    gain = compare(control, method).success
    return Estimate(gain.difference, gain.ci95)


def paired_rows(title: str, arms: Mapping[str, Measures], method: str, clusters: Sequence[Hashable]) -> Rows:
    """Each measure's mean in each arm, and the lead of the arm `method` on each of the others."""
    others = [arm for arm in arms if arm != method]
    yield title, *arms, *(f"{method} - {arm}" for arm in others)
    for name, own in arms[method].items():
        means = (mean_of(measures[name], clusters).written(".3f") for measures in arms.values())
        leads = (paired_difference(arms[arm][name], own, clusters).written("+.3f") for arm in others)
        yield name, *means, *leads
