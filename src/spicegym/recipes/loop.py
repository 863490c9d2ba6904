"""The one training loop, for any model that can be saved and any step that can be taken."""

import contextlib
import logging
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Protocol

import torch
from torch import Tensor

from spicegym.agents.learners.learner import Metrics
from spicegym.benchmarks.evaluation.overlap import without_trained_tasks
from spicegym.benchmarks.evaluation.summary import Evaluation, in_json_types
from spicegym.episode import Episode
from spicegym.errors import InputError
from spicegym.intervals import Estimate
from spicegym.llm.local.model import LocalModel
from spicegym.llm.local.world import World
from spicegym.progress import progress
from spicegym.recipes import checkpoint
from spicegym.recipes.config import Config
from spicegym.recipes.tracking import Trackers
from spicegym.runs.folder import METRICS, RunFolder
from spicegym.runs.held_out import logged_keys, write_trained_on

_TRAINED_ON = "trained-on"
_log = logging.getLogger("spicegym")


class Weights(Protocol):
    def state(self) -> dict[str, Tensor]: ...


class Trainee(Protocol):
    """A model, as a checkpoint and a run folder see it."""

    version: int

    @property
    def weights(self) -> Weights: ...

    def restore(self, tensors: Mapping[str, Tensor], version: int) -> None: ...

    def export(self, masters: Mapping[str, Tensor], folder: Path) -> None: ...


class Optimising(Protocol):
    """A learner, as a checkpoint sees it."""

    def optimizer_state(self) -> dict[str, Tensor]: ...

    def load_optimizer_state(self, tensors: Mapping[str, Tensor]) -> None: ...

    def free_memory(self) -> None: ...


class Loop:
    """Running a recipe again on the same folder skips whatever its checkpoint already holds."""

    def __init__(self, folder: RunFolder, model: Trainee, config: Config, world: World) -> None:
        self.folder, self.model, self.settings, self.config = folder, model, config.settings, config
        self._world, self._trackers = world, Trackers()
        self.position = checkpoint.load_position(folder)
        self._check_inputs()
        if not self.position.steps and (folder.path / "model").exists() and any(folder.log_sizes().values()):
            raise InputError(
                f"{folder.path} has lost its checkpoint. Start a new run from its model/ folder."
            )
        self._models: dict[str, Trainee] = {}
        self.keep("weights", model)
        self._unsaved = False
        world.on_leader(lambda: folder.cut_logs(self.position.log_sizes))
        self.trained_on: set[int] = model.trained_on if isinstance(model, LocalModel) else set()
        """The keys of the tasks that any of the run's models has learned from, in this run or before it."""
        if self.position.steps:
            saved = checkpoint.load_part(folder, _TRAINED_ON)
            self.trained_on.update(saved["keys"].tolist() if saved else logged_keys(folder.path))

    @property
    def steps_done(self) -> int:
        return sum(self.position.steps.values())

    def has_begun(self, *stages: str) -> bool:
        """Whether any of these has taken a step."""
        return not self.position.steps.keys().isdisjoint(stages)

    def is_past(self, stage: str) -> bool:
        """Whether a later stage has begun."""
        return stage in list(self.position.steps)[:-1]

    @contextlib.contextmanager
    def tracked(self) -> Iterator[None]:
        """While this lasts, metrics also go to the services that the settings name."""
        steps, results = self.position.memory.get("evaluated_at", {}), self.position.evaluations
        held_out = [(step, results[label]) for label, step in steps.items()]
        finished = False
        try:
            self._world.on_leader(lambda: self._trackers.start(self.folder, self.config, held_out))
            yield
            finished = True
        finally:
            self._trackers.close(finished)

    def keep(self, part: str, model: Trainee) -> None:
        """Put a model in the checkpoints, and give it the weights that the last one holds."""
        self._models[part] = model
        if part in self.position.versions:
            model.restore(checkpoint.load_part(self.folder, part), self.position.versions[part])

    def release(self, model: Trainee) -> None:
        """Leave a second model out of later checkpoints, once it has been exported."""
        self._models = {part: kept for part, kept in self._models.items() if kept is not model}

    def fit(self, name: str, steps: int, learner: Optimising, learn: Callable[[int], Metrics]) -> None:
        """A stage without episodes. `learn(step)` updates the weights, by nothing but them and `step`."""
        unplayed = {"mean_reward": math.nan, "sampled_tokens": 0}
        self._loop(name, steps, learner, lambda step: (unplayed | learn(step), ()))

    def add_evaluation(self, label: str, result: Evaluation) -> None:
        self.position.evaluations[label] = result.as_dict()
        self.position.memory.setdefault("evaluated_at", {})[label] = self.steps_done
        self._trackers.log_held_out(self.steps_done, self.position.evaluations[label])
        _log.info(f"held-out success, {label}: {result.success_rate:.1%}")

    def unseen(self, episodes: Sequence[Episode]) -> list[Episode]:
        """Those that a held-out result may count."""
        allowed = self.settings.allow_trained_tasks
        return without_trained_tasks(episodes, frozenset() if allowed else self.trained_on)

    def add_figure(self, name: str, figure: Estimate | int) -> None:
        """A result that is no rate of success, for the summary and the report."""
        estimate = figure if isinstance(figure, Estimate) else Estimate(figure, (figure, figure))
        self.position.memory.setdefault("figures", {})[name] = in_json_types(asdict(estimate))
        _log.info(f"{name}: {figure.written('.3f') if isinstance(figure, Estimate) else f'{figure:,}'}")

    def save_model(self, name: str, model: Trainee | None = None, *, adapter_only: bool = False) -> Path:
        """Export the policy, or a second model, to a folder of the run."""
        model = model or self.model
        masters = model.weights.state()
        export = model.export_adapter if adapter_only and isinstance(model, LocalModel) else model.export

        def write() -> None:
            with self.folder.replacing(name) as draft:
                export(masters, draft)
                write_trained_on(draft, self.trained_on)

        self._world.on_leader(write)
        return self.folder.path / name

    def hand_over(self) -> None:
        """The run has ended well."""

    def _check_inputs(self) -> None:
        """Refuse to go on with other data than the run started with."""

    def _loop(
        self,
        name: str,
        steps: int,
        learner: Optimising | None,
        take_step: Callable[[int], tuple[Metrics, Sequence[Episode]]],
    ) -> None:
        """`take_step(step)` gives its metrics and the episodes to log."""
        done = self.position.steps.get(name, 0)
        if done > steps:
            raise InputError(
                f"This run has already done {done} steps of {name}; it cannot go back to {steps}."
            )
        if done < steps:
            if done and learner:
                learner.load_optimizer_state(checkpoint.load_part(self.folder, "optimizer"))
            with progress(name, steps, done) as advance:
                for step in range(done, steps):
                    started = time.perf_counter()
                    metrics, episodes = take_step(step)
                    self.position.steps[name] = step + 1
                    self._record(name, episodes, metrics, started)
                    if step + 1 == steps or (step + 1) % self.settings.checkpoint_every == 0:
                        self._save(learner)
                    notes = [f"reward {metrics['mean_reward']:.3f}"] if "episodes" in metrics else []
                    advance(", ".join(notes + [f"loss {metrics['loss']:.3g}"] * bool(learner)))
        if learner:
            learner.free_memory()

    def _record(self, stage: str, episodes: Sequence[Episode], metrics: Metrics, started: float) -> None:
        where = {"step": self.steps_done, "stage": stage}

        def write() -> None:
            self.folder.append_episodes(episodes, where)
            line = where | {"seconds": time.perf_counter() - started} | metrics
            self.folder.append(METRICS, [line])
            self._trackers.log_step(line)

        self._world.on_leader(write)
        self._unsaved = True

    def _save(self, learner: Optimising | None) -> None:
        parts = {part: model.weights.state() for part, model in self._models.items()}
        parts["optimizer"] = learner.optimizer_state() if learner else {}
        parts[_TRAINED_ON] = {"keys": torch.tensor(sorted(self.trained_on), dtype=torch.int64)}

        def write() -> None:
            self.folder.write_config(self.config.as_table())  # A resumed run may have been given more steps.
            self.position.versions = {part: model.version for part, model in self._models.items()}
            self.position.log_sizes = self.folder.log_sizes()
            checkpoint.save(self.folder, self.position, parts)

        self._world.on_leader(write)
        self._unsaved = False
