"""A training run from start to end: open its folder, environment and model, run the recipe, and save."""

import contextlib
import logging
import shutil
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from spicegym.benchmarks.evaluation.comparison import Comparison
from spicegym.benchmarks.evaluation.summary import Evaluation, read_estimate
from spicegym.benchmarks.report import write_report
from spicegym.errors import InfrastructureError, SpicegymError
from spicegym.factory import EnvFactory
from spicegym.intervals import Estimate
from spicegym.runs.codec import read_records
from spicegym.runs.fingerprints import fingerprint
from spicegym.runs.folder import METRICS, PROGRESS, SUMMARY, WEIGHTS, RunFolder
from spicegym.runs.held_out import refuse_held_out_files
from spicegym.runs.launch import Launch
from spicegym.training.recipe import Recipe
from spicegym.training.settings import Config, S
from spicegym.training.splits import Splits, splits_of
from spicegym.training.suite import measure_after, measure_before, suite_of
from spicegym.training.tracking import check_installed

if TYPE_CHECKING:
    from spicegym.llm.local.world import World
    from spicegym.training.loop import Training

_log = logging.getLogger("spicegym")


@dataclass(frozen=True)
class Run:
    """A finished run."""

    path: Path
    evaluations: dict[str, Evaluation]
    """Results on the test split, in order: "before", any that the recipe adds, and "after"."""
    samples: list[str]
    """A few things that the model wrote, such as SPICE's questions."""
    report: Path | None = None
    """Its report.html, or None if that could not be written. Of several processes, only the first has it."""
    figures: dict[str, Estimate] = field(default_factory=dict)
    """Other results, such as bits per byte. A count's interval is the count itself."""
    suite: Comparison | None = None
    """Before against after, on the suite that the settings name."""
    unseen: dict[str, Evaluation] = field(default_factory=dict)
    """As `evaluations`, on kinds of task that training never has. Empty without an unseen split."""

    @property
    def model(self) -> str:
        """The trained model's spec, which is its folder."""
        return str(self.path / "model")

    @property
    def metrics(self) -> list[dict[str, Any]]:
        """The lines of its metrics.jsonl."""
        return [line for line, _ in read_records(self.path / METRICS)]


def run_recipe(recipe: Recipe[S], config: Config[S], launch: Launch) -> Run:
    folder, settings = launch.folder, config.settings
    inputs = {"model": config.model, **settings.stored(), **config.env_args}
    # Whatever is wrong with the arguments shows now, before a model is opened or anything is written.
    check_installed(settings)
    refuse_held_out_files(inputs)
    settings.check_functions()
    if recipe.start:
        settings.refuse_unused(["suite"], f"{config.recipe} has a model of its own kind.")
    if suite := suite_of(settings):
        inputs["suite"] = {name: plan.factory.arguments for name, plan in suite.plans.items()}
    shared = {key: value for key, value in config.env_args.items() if key not in recipe.passes_arguments}
    splits = None if recipe.start else splits_of(EnvFactory(config.env, shared), settings, recipe.plays)

    from spicegym.llm.local.world import join_world

    world = join_world()
    with contextlib.ExitStack() as stack:

        def claim_folder() -> None:
            stack.enter_context(launch.claimed(config.as_table(), inputs))
            shutil.rmtree(folder.path / WEIGHTS, ignore_errors=True)
            stack.callback(shutil.rmtree, folder.path / WEIGHTS, ignore_errors=True)

        def has_progress() -> bool:
            return folder.has_steps() or (folder.path / "model").exists()

        def is_worth_resuming() -> bool:
            return has_progress() or isinstance(sys.exception(), InfrastructureError)

        world.on_leader(claim_folder)
        with launch.freed_on(Exception, unless=is_worth_resuming):
            with launch.freed_on(SpicegymError, unless=has_progress):
                if splits:
                    training = _start(recipe, folder, config, splits, world, stack)
                else:
                    assert recipe.start
                    training = cast("Training", recipe.start(folder, config, world, stack))
            _warn_if_edited(config.recipe, training)
            with training.tracked():
                if suite:
                    measure_before(training, suite)
                recipe.run(training, settings)
                training.save_model("model", adapter_only=settings.save_adapter)
                change = measure_after(training, suite) if suite else None
        summary = training.summary()
        if change:
            summary["suite"] = change.as_dict()

        def finish() -> None:
            folder.write_json(SUMMARY, summary)
            (folder.path / PROGRESS).unlink(missing_ok=True)

        world.on_leader(finish)
        training.hand_over()
    return Run(
        folder.path,
        {label: Evaluation.from_dict(result) for label, result in summary["evaluations"].items()},
        summary["samples"],
        # Only now, so that no server or other process waits while a long log is read.
        _report(folder) if world.is_leader else None,
        {name: read_estimate(estimate) for name, estimate in summary.get("figures", {}).items()},
        change,
        {label: Evaluation.from_dict(result) for label, result in summary.get("unseen", {}).items()},
    )


def _start(
    recipe: Recipe[S],
    folder: RunFolder,
    config: Config[S],
    splits: Splits,
    world: "World",
    stack: contextlib.ExitStack,
) -> "Training":
    from spicegym.llm.local.memory import refuse_what_cannot_fit
    from spicegym.llm.local.model import LocalModel
    from spicegym.training.loop import Training

    prepare = recipe.prepare
    source = world.on_leader(lambda: prepare(folder, config, splits.train)) if prepare else config.model
    if config.settings.steps:
        refuse_what_cannot_fit(source, config.settings, world)
    # Beside the run, where a server on another machine is likeliest to see it.
    staging = {"weights_folder": config.settings.weights_folder or str(folder.path / WEIGHTS)}
    policy = LocalModel(source, config.settings.model_copy(update=staging), world)
    stack.callback(policy.close)
    return stack.enter_context(contextlib.closing(Training(folder, policy, config, splits)))


def _warn_if_edited(recipe: str, training: "Training") -> None:
    """It is not refused, so that a run which a user's recipe crashed can go on once that is mended."""
    if (file := Path(recipe.rpartition(":")[0])).is_file():
        now = fingerprint(str(file), training.folder.path)
        if training.position.memory.setdefault("recipe_file", now) != now:
            _log.warning(f"{file} has changed since this run began. Its further steps follow the new code.")


def _report(folder: RunFolder) -> Path | None:
    try:
        return write_report(folder.path)
    except Exception as error:  # The run is whole without it.
        _log.warning(f"The run is finished, but `spicegym report` could not write its report: {error}")
        return None
