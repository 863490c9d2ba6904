"""Starting and resuming a run."""

import contextlib
import functools
import json
import logging
import math
import os
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from spicegym.benchmarks.evaluation import Evaluation
from spicegym.benchmarks.report import write_report
from spicegym.errors import InputError, SpicegymError, require_extra
from spicegym.factory import EnvFactory, EnvSource
from spicegym.intervals import Estimate
from spicegym.progress import is_follower
from spicegym.recipes.config import Config, configure, recipe_module
from spicegym.recipes.sides import sides_of
from spicegym.recipes.tracking import check_installed
from spicegym.runs.folder import METRICS, SUMMARY, WEIGHTS, RunFolder, keeping_format
from spicegym.runs.held_out import refuse_held_out_files

if TYPE_CHECKING:
    from spicegym.llm.local.world import World
    from spicegym.recipes.training import Training

_log = logging.getLogger("spicegym")


@dataclass(frozen=True)
class Run:
    """A finished run."""

    path: Path
    evaluations: dict[str, Evaluation]
    """Held-out results in order: "before", any that the recipe adds, and "after"."""
    samples: list[str]
    """A few things that the model wrote, such as SPICE's questions."""
    report: Path | None = None
    """Its report.html, or None if that could not be written. Of several processes, only the first has it."""
    figures: dict[str, Estimate] = field(default_factory=dict)
    """Other results, such as bits per byte. A count's interval is the count itself."""

    @property
    def model(self) -> str:
        """The trained model's spec, which is its folder."""
        return str(self.path / "model")

    @property
    def metrics(self) -> list[dict[str, Any]]:
        log = self.path / METRICS
        return [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []


@keeping_format
def train(
    recipe: str | os.PathLike[str],
    *,
    out: str | os.PathLike[str],
    env: EnvSource | None = None,
    model: str | os.PathLike[str] | None = None,
    env_args: Mapping[str, Any] | None = None,
    resume: bool = False,
    **settings: Any,
) -> Run:
    """Run a recipe, a preset or a TOML file, and keep everything in the folder `out`.

    With `resume`, a run in `out` goes on from its checkpoint, with the settings that it started with.
    """
    require_extra("train", "Training", "torch", "transformers", "peft")
    folder = RunFolder(out)
    resuming = resume and folder.holds_run
    if not resuming and not is_follower():  # A follower could mistake the leader's new files for an old run.
        folder.check_is_free(", or pass --resume to go on with it" * folder.holds_run)
    config = configure(recipe, env, model, env_args or {}, settings, folder if resuming else None)
    check_installed(config.settings)
    module = recipe_module(config.recipe)
    folder = RunFolder(out, writes=getattr(module, "WRITES", ()))
    inputs = {"model": config.model, **config.settings.stored(), **config.env_args}
    refuse_held_out_files(inputs)
    # A recipe's `start` opens a model or data of its own kind. Otherwise a bad environment shows now.
    start = getattr(module, "start", None) or functools.partial(
        _start,
        sides_of(EnvFactory(config.env, config.env_args), config.settings, getattr(module, "PLAYS", True)),
    )

    from spicegym.llm.local.world import join_world

    world = join_world()
    with contextlib.ExitStack() as stack:

        def claim_folder() -> None:
            stack.enter_context(folder.locked())
            if not resuming:
                folder.check_is_free()
            folder.pin_inputs(inputs)
            if not resuming:
                folder.write_config(config.as_table())
            shutil.rmtree(folder.path / WEIGHTS, ignore_errors=True)
            stack.callback(shutil.rmtree, folder.path / WEIGHTS, ignore_errors=True)

        world.on_leader(claim_folder)
        with _freeing(folder, InputError):
            training = start(folder, config, world, resuming, stack)
            with training.tracked():
                module.run(training, config.settings)
                training.save_model("model", adapter_only=config.settings.save_adapter)
        results, memory = training.position.evaluations, training.position.memory
        samples, figures = memory.get("samples", []), memory.get("figures", {})
        summary = {"evaluations": results, "samples": samples, "steps": training.steps_done}
        world.on_leader(
            lambda: folder.write_json(SUMMARY, summary | ({"figures": figures} if figures else {}))
        )
        training.hand_over()
    evaluations = {label: Evaluation.from_dict(result) for label, result in results.items()}
    # Only now, so that no server or other process waits while a long log is read.
    report = None if is_follower() else _report(folder)
    return Run(folder.path, evaluations, samples, report, {k: _estimate(**v) for k, v in figures.items()})


def _start(
    sides: tuple[EnvFactory, EnvFactory | None],
    folder: RunFolder,
    config: Config,
    world: "World",
    resuming: bool,
    stack: contextlib.ExitStack,
) -> "Training":
    from spicegym.llm.local.model import LocalModel
    from spicegym.recipes.training import Training

    # Beside the run, where a server on another machine is likeliest to see it.
    staging = {"weights_folder": config.settings.weights_folder or str(folder.path / WEIGHTS)}
    with _freeing(folder, SpicegymError):
        source = world.on_leader(lambda: _starting_model(folder, config, sides[0], resuming))
        policy = LocalModel(source, config.settings.model_copy(update=staging), world)
    stack.callback(policy.close)
    return stack.enter_context(contextlib.closing(Training(folder, policy, config, *sides)))


def _estimate(mean: float, ci95: list[float | None]) -> Estimate:
    low, high = ci95
    return Estimate(mean, (-math.inf if low is None else low, math.inf if high is None else high))


def _report(folder: RunFolder) -> Path | None:
    try:
        return write_report(folder.path)
    except Exception as error:  # The run is whole without it.
        _log.warning(f"The run is finished, but `spicegym report` could not write its report: {error}")
        return None


def _starting_model(folder: RunFolder, config: Config, train_env: EnvFactory, resuming: bool) -> str:
    """A recipe's `prepare` gathers what it needs before there is a model, and may build one."""
    prepare = getattr(recipe_module(config.recipe), "prepare", None)
    return str(prepare(folder, config, train_env, resuming)) if prepare else config.model


@contextlib.contextmanager
def _freeing(folder: RunFolder, kind: type[Exception]) -> Iterator[None]:
    """After such an error, a corrected command may use the folder if no step was recorded."""
    try:
        yield
    except kind:
        if not is_follower():
            folder.abandon_if_unstarted()
        raise
