"""Starting and resuming a run."""

import contextlib
import json
import logging
import os
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from spicegym.benchmarks.evaluation import Evaluation
from spicegym.benchmarks.report import write_report
from spicegym.errors import InputError, SpicegymError, require_extra
from spicegym.factory import EnvFactory, EnvSource
from spicegym.progress import is_follower
from spicegym.recipes.config import Config, configure, recipe_module
from spicegym.recipes.tracking import check_installed
from spicegym.runs import METRICS, SUMMARY, WEIGHTS, RunFolder
from spicegym.tasks import NoSplitError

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

    @property
    def model(self) -> str:
        """The trained model's spec, which is its folder."""
        return str(self.path / "model")

    @property
    def metrics(self) -> list[dict[str, Any]]:
        log = self.path / METRICS
        return [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []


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
    train_env, test_env = _sides(config)

    from spicegym.llm.local.model import LocalModel
    from spicegym.llm.local.world import join_world
    from spicegym.recipes.training import Training

    world, chosen = join_world(), config.settings
    # Beside the run, where a server on another machine is likeliest to see it.
    staging = {"weights_folder": chosen.weights_folder or str(folder.path / WEIGHTS)}
    with contextlib.ExitStack() as stack:

        def claim_folder() -> None:
            stack.enter_context(folder.locked())
            if not resuming:
                folder.check_is_free()
                folder.write_config(config.as_table())
            shutil.rmtree(folder.path / WEIGHTS, ignore_errors=True)
            stack.callback(shutil.rmtree, folder.path / WEIGHTS, ignore_errors=True)

        world.on_leader(claim_folder)
        with _freeing(folder, SpicegymError):
            source = world.on_leader(lambda: _starting_model(folder, config, train_env, resuming))
            policy = LocalModel(source, chosen.model_copy(update=staging), world)
        stack.callback(policy.close)
        with _freeing(folder, InputError):
            training = Training(folder, policy, config, train_env, test_env)
            stack.callback(training.close)
            with training.tracked():
                recipe_module(config.recipe).run(training, chosen)
                training.save_model("model")
        results, samples = training.position.evaluations, training.position.memory.get("samples", [])
        summary = {"evaluations": results, "samples": samples, "steps": training.steps_done}
        world.on_leader(lambda: folder.write_json(SUMMARY, summary))
        policy.sampler.hand_over(policy.weights)
    evaluations = {label: Evaluation.from_dict(result) for label, result in results.items()}
    # Only now, so that no server or other process waits while a long log is read.
    return Run(folder.path, evaluations, samples, None if is_follower() else _report(folder))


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


def _sides(config: Config) -> tuple[EnvFactory, EnvFactory | None]:
    """The environment to train on, and the one to evaluate on, if any. Both are tried now, to fail early."""
    env = EnvFactory(config.env, config.env_args)
    split = env.arguments.get("split", "train")
    train_env, test_env = env.given(split=split), env.given(split="test")
    try:
        train_env().close()
    except NoSplitError:
        if "split" in env.arguments:
            raise
        _log.warning("There is only one document, so all of it is trained on and nothing is held out.")
        return env.given(split="all"), None
    if not config.settings.eval_episodes:
        return train_env, None
    if split != "train":
        _log.warning(f"With split={split} nothing is held out, so the run is not evaluated.")
        return train_env, None
    if not env.accepts("split") or _first_prompts(train_env) == _first_prompts(test_env):
        _log.warning(f"{env.name} has no test split. It is evaluated on new seeds, not on held-out tasks.")
    return train_env, test_env


def _first_prompts(factory: EnvFactory) -> list[str]:
    with contextlib.closing(factory()) as env:
        return [env.reset(seed=seed)[0] for seed in range(3)]
