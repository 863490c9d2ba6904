"""Finding the runs in some folders, and reading what each was, how it scored and what it logged by step.

A run may be going on, or come from another release. Fields that a report does not show are ignored.
"""

import contextlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NotRequired, TypedDict

from pydantic import BaseModel, ConfigDict

from spicegym.errors import InputError
from spicegym.runs.codec import read_record, read_records, validated
from spicegym.runs.config import read_config
from spicegym.runs.folder import CHECKPOINT, CONFIG, EPISODES, EVALUATIONS, METRICS, PROGRESS, SUMMARY

if TYPE_CHECKING:
    from spicegym.agents.search import Tree

_TREE = "tree.json"
_SIGNS_OF_A_RUN = (METRICS, EPISODES, EVALUATIONS, SUMMARY, PROGRESS, _TREE, ".lock")
_MAX_DEPTH = 4
_MAX_HEADER = 100_000_000
_MAX_METRIC = 1e300
"""An axis that reaches further would overflow."""
_SCORES = ("mean_reward", "success_rate")
_Bounds = tuple[float | None, float | None]


class _Saved(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True)


class Metric(_Saved):
    mean: float | None = None
    ci95: _Bounds = (None, None)


class _Slice(_Saved):
    success: Metric
    reward: Metric
    episodes: int


class Result(_Saved):
    """An `Evaluation`, as any release stored it."""

    mean_reward: float | None
    success_rate: float | None = None
    ci95: _Bounds = (None, None)
    success_ci95: _Bounds = (None, None)
    episodes: int = 0
    errors: int = 0
    cut_off: int = 0
    out_of_turns: int | None = None
    unanswered: int | None = None
    total_tokens: int | None = None
    turns: Metric | None = None
    prompt_tokens: Metric | None = None
    sampled_tokens: Metric | None = None
    pass_at_k: dict[int, Metric] = {}
    pass_hat_k: dict[int, Metric] = {}
    environments: dict[str, "Result"] = {}
    by: dict[str, dict[str, _Slice]] = {}
    figures: dict[str, Metric] = {}

    def metrics(self) -> dict[str, Metric]:
        metrics = {
            "success_rate": Metric(mean=self.success_rate, ci95=self.success_ci95),
            "mean_reward": Metric(mean=self.mean_reward, ci95=self.ci95),
            "turns": self.turns,
            "prompt_tokens": self.prompt_tokens,
            "sampled_tokens": self.sampled_tokens,
            **{f"pass@{k}": rate for k, rate in self.pass_at_k.items() if k > 1},
            **{f"pass^{k}": rate for k, rate in self.pass_hat_k.items() if k > 1},
        }
        return {name: metric for name, metric in metrics.items() if metric}


class _Best(_Saved):
    step: int
    mean_reward: float


class _Difference(_Saved):
    first: float
    second: float
    difference: float
    ci95: _Bounds
    p_value: float


class _Comparison(_Saved):
    success: _Difference
    tasks: int
    environments: dict[str, "_Comparison"] = {}


class _HeldOut(_Saved):
    evaluations: dict[str, Result]


class _Summary(_HeldOut):
    unseen: dict[str, Result] = {}
    steps: int | None = None
    figures: dict[str, Metric] = {}
    best: dict[str, _Best] = {}
    suite: _Comparison | None = None


class _Step(_Saved):
    step: int
    stage: str = "training"


class Curve(TypedDict):
    """One stage of a run. Each metric has a value, or None, for each step."""

    stage: str
    steps: list[int]
    metrics: dict[str, list[float | None]]
    best: NotRequired[dict[str, float]]


@dataclass
class Run:
    name: str
    folder: Path
    settings: dict[str, str]
    kind: str = "eval"
    """A recipe's name, "eval", "suite" or "search"."""
    finished: bool = False
    in_progress: bool = False
    """Whether its trainer is going on, or was killed."""
    results: dict[str, Result] = field(default_factory=dict)
    metrics: dict[str, Metric] = field(default_factory=dict)
    """Results that are no rate of success, such as bits per byte."""
    best: dict[str, _Best] = field(default_factory=dict)
    """By stage, the checkpoint that was kept."""
    suite: _Comparison | None = None
    """Before against after training."""
    curves: list[Curve] = field(default_factory=list)
    tree: "Tree | None" = None
    in_suite: bool = False
    """Whether its result is shown among its suite's."""

    @property
    def env(self) -> str:
        return self.settings.get("env", "")

    @property
    def model(self) -> str:
        return self.settings.get("model", "")


def find_runs(folders: Sequence[Path]) -> dict[str, Path]:
    """Each run once, named by its path from the folder that holds them all."""
    runs: dict[Path, Path] = {}
    for folder in folders:
        try:
            found = list(_runs_in(folder, _MAX_DEPTH))
        except NotADirectoryError:
            raise InputError(f"{folder} is a file. Give the folder of a run.") from None
        except OSError as error:
            raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None
        if not found and (folder / "funnel.json").is_file():
            raise InputError(f"{folder} is a data run, which has no report. See its funnel.json.")
        if not found:
            raise InputError(f"There is no run in {folder}. Give a folder that train or eval took as --out.")
        for path in found:
            # Named as the user sees it, without following links.
            runs.setdefault(path.resolve(), Path(os.path.normpath(path.absolute())))
    root = os.path.commonpath([path.parent for path in runs.values()])
    return {path.relative_to(root).as_posix(): real for real, path in runs.items()}


def _runs_in(folder: Path, depth: int) -> Iterator[Path]:
    names = {path.name for path in folder.iterdir()}
    # Other programs have a config.toml too.
    config = read_config(folder / CONFIG) if CONFIG in names and names.intersection(_SIGNS_OF_A_RUN) else {}
    if "env" in config:
        yield folder
    for name in sorted(names):
        if depth and not name.startswith(".") and (folder / name).is_dir():
            with contextlib.suppress(FileNotFoundError):  # A run that is going replaces its models' folders.
                yield from _runs_in(folder / name, depth - 1)


def read_runs(folders: Mapping[str, Path]) -> list[Run]:
    """A suite takes in its environments' results, and their own runs come last."""
    runs = {folder: _read_run(name, folder) for name, folder in folders.items()}
    for suite in (run for run in runs.values() if run.kind == "suite"):
        for env in read_config(suite.folder / CONFIG)["environments"]:
            if part := runs.get(suite.folder / env):
                part.in_suite = True
                if part.results:
                    suite.results[env] = next(iter(part.results.values()))
    return sorted(runs.values(), key=lambda run: run.in_suite)


def _read_run(name: str, folder: Path) -> Run:
    config = read_config(folder / CONFIG)
    run = Run(name, folder, dict(_flattened(config)))
    if "recipe" in config:
        run.kind = str(config["recipe"])
        _add_training(run)
    elif "settings.scaffold" in run.settings or (folder / _TREE).exists():
        run.kind = "search"
        _add_search(run, config)
    else:
        label = run.settings.get("env_args.split", "")
        if isinstance(config.get("environments"), dict):
            run.kind, label = "suite", "whole suite"
        # The first episodes to end are the short ones, so an unfinished evaluation is given no score.
        if (folder / SUMMARY).exists():
            run.finished, run.results = True, {label: read_record(folder / SUMMARY, Result)}
            run.metrics = run.results[label].figures
    return run


def _flattened(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value if isinstance(value, str) else json.dumps(value, default=str)


def _add_search(run: Run, config: Mapping[str, Any]) -> None:
    if not (run.folder / _TREE).exists():
        return
    from spicegym.agents.search import Tree  # It loads the speedrun, which other reports can do without.

    run.tree = Tree.load(run.folder / _TREE)
    match config:
        case {"settings": {"budget": int(budget) | float(budget)}}:
            run.finished = run.tree.spent + 1 > budget


def _add_training(run: Run) -> None:
    # In this order, a run that ends meanwhile is never shown as finished without its last steps.
    progress = _summary_at(run.folder / PROGRESS)
    summary = progress or _summary_at(run.folder / SUMMARY)
    stages: dict[str, list[tuple[int, dict[str, Any]]]] = {}
    for record, where in read_records(run.folder / METRICS):
        line = validated(_Step, record, where)
        metrics = {key: value for key, value in record.items() if key not in vars(line) and _is_number(value)}
        stages.setdefault(line.stage, []).append((line.step, metrics))
    logged = sum(map(len, stages.values()))
    if summary and not progress and summary.steps is not None and summary.steps < logged:
        summary = None  # The run was extended past it.
    run.in_progress, run.finished = bool(progress), bool(summary and not progress)
    summary = summary or _Summary(evaluations=_results_in_checkpoint(run.folder / CHECKPOINT))
    unseen = {f"{label}, unseen kinds": result for label, result in summary.unseen.items()}
    for label, result in (summary.evaluations | unseen).items():
        run.results |= {label: result} | {f"{label} · {env}": own for env, own in result.environments.items()}
    run.metrics, run.best, run.suite = summary.figures, summary.best, summary.suite
    for stage, steps in stages.items():
        run.curves.append(_curve(stage, steps))
        if stage in run.best:
            run.curves[-1]["best"] = run.best[stage].model_dump()


def _summary_at(path: Path) -> _Summary | None:
    try:
        return read_record(path, _Summary)
    except InputError:
        if path.exists():  # Asked only now, since the trainer may remove it at any moment.
            raise
        return None


def _results_in_checkpoint(path: Path) -> dict[str, Result]:
    """Only the header is read, and without safetensors, which the light install lacks."""
    try:
        with path.open("rb") as file:
            header = json.loads(file.read(min(int.from_bytes(file.read(8), "little"), _MAX_HEADER)))
        return _HeldOut.model_validate(json.loads(header["__metadata__"]["position"])).evaluations
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, LookupError, TypeError):
        raise InputError(f"{path} is damaged. Was it copied only in part?") from None


def _curve(stage: str, steps: Sequence[tuple[int, Mapping[str, float]]]) -> Curve:
    lines = [line for _, line in steps]
    # A stage that samples nothing logs the scores of its SFT examples, and not the model's.
    left_out = _SCORES if all(line.get("sampled_tokens") == 0 for line in lines) else ()
    metrics = dict.fromkeys(key for line in lines for key in line if key not in left_out)
    return {
        "stage": stage,
        "steps": [step for step, _ in steps],
        "metrics": {key: [line.get(key) for line in lines] for key in metrics},
    }


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and abs(value) < _MAX_METRIC
