"""A run at a glance: what it was, how it scored, and its learning curves."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from spicegym.benchmarks.report.finding import TREE
from spicegym.benchmarks.report.records import (
    Figure,
    HeldOut,
    Result,
    StepRecord,
    TrainingSummary,
    read_log,
)
from spicegym.benchmarks.report.trees import Search, read_search
from spicegym.errors import InputError
from spicegym.runs.codec import read_record
from spicegym.runs.config import read_config
from spicegym.runs.folder import CONFIG, METRICS, SUMMARY

_CHECKPOINT = "checkpoint.safetensors"
_MAX_HEADER = 100_000_000
_SCORES = ("mean_reward", "success_rate")


@dataclass
class Overview:
    name: str
    folder: Path
    kind: str
    """A recipe's name, "eval", "suite" or "search"."""
    env: str
    model: str
    settings: dict[str, str]
    finished: bool = False
    results: dict[str, Result] = field(default_factory=dict)
    figures: dict[str, Figure] = field(default_factory=dict)
    """Results that are no rate of success, such as bits per byte."""
    curves: list[dict[str, Any]] = field(default_factory=list)
    search: Search | None = None
    in_suite: bool = False
    """Whether its result is shown among its suite's."""


def read_overviews(folders: Mapping[str, Path]) -> list[Overview]:
    """A suite takes in its environments' results, and their own runs come last."""
    runs = {folder: _read_overview(name, folder) for name, folder in folders.items()}
    for suite in (run for run in runs.values() if run.kind == "suite"):
        for env in read_config(suite.folder / CONFIG)["environments"]:
            if part := runs.get(suite.folder / env):
                part.in_suite = True
                if part.results:
                    suite.results[env] = next(iter(part.results.values()))
    return sorted(runs.values(), key=lambda run: run.in_suite)


def _read_overview(name: str, folder: Path) -> Overview:
    config = read_config(folder / CONFIG)
    settings = dict(_flattened(config))
    run = Overview(name, folder, "eval", settings.get("env", ""), settings.get("model", ""), settings)
    run.finished = (folder / SUMMARY).exists()
    if "recipe" in config:
        run.kind = str(config["recipe"])
        _add_training(run, folder)
    elif "settings.scaffold" in settings or (folder / TREE).exists():
        run.kind, run.search = "search", read_search(folder / TREE, config)
        run.finished = bool(run.search and run.search.finished)
    else:
        label = settings.get("env_args.split", "")
        if isinstance(config.get("environments"), dict):
            run.kind, label = "suite", "whole suite"
        # The first episodes to end are the short ones, so an unfinished evaluation is given no score.
        if run.finished:
            run.results = {label: read_record(folder / SUMMARY, Result)}
    return run


def _add_training(run: Overview, folder: Path) -> None:
    steps = list(read_log(folder / METRICS, StepRecord))
    run.curves = [
        _curves(stage, [step for step in steps if step.stage == stage])
        for stage in dict.fromkeys(step.stage for step in steps)
    ]
    summary = read_record(folder / SUMMARY, TrainingSummary) if run.finished else None
    if summary and summary.steps is not None and summary.steps < len(steps):
        summary, run.finished = None, False  # The run is being extended past its summary.
    results = summary.evaluations if summary else _results_in_checkpoint(folder / _CHECKPOINT)
    for label, result in results.items():
        run.results |= {label: result} | {f"{label} · {env}": own for env, own in result.environments.items()}
    run.figures = summary.figures if summary else {}


def _curves(stage: str, steps: Sequence[StepRecord]) -> dict[str, Any]:
    lines = [
        {key: value for key, value in (step.model_extra or {}).items() if _is_finite(value)} for step in steps
    ]
    # A stage that samples nothing logs the scores of the examples that it imitates, and not the model's.
    left_out = _SCORES if all(line.get("sampled_tokens") == 0 for line in lines) else ()
    metrics = dict.fromkeys(key for line in lines for key in line if key not in left_out)
    return {
        "stage": stage,
        "steps": [step.step for step in steps],
        "metrics": {key: [line.get(key) for line in lines] for key in metrics},
    }


def _is_finite(value: object) -> bool:
    return isinstance(value, int | float) and abs(value) < math.inf


def _results_in_checkpoint(path: Path) -> dict[str, Result]:
    """Only the header is read, and without safetensors, which the light install lacks."""
    try:
        with path.open("rb") as file:
            header = json.loads(file.read(min(int.from_bytes(file.read(8), "little"), _MAX_HEADER)))
        return HeldOut.model_validate(json.loads(header["__metadata__"]["position"])).evaluations
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, LookupError, TypeError):
        raise InputError(f"{path} is damaged. Was it copied only in part?") from None


def _flattened(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value if isinstance(value, str) else json.dumps(value, default=str)
