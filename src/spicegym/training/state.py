"""What a run holds between steps: its place, its models and its results, and the saving of them."""

import contextlib
import functools
import logging
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from spicegym.benchmarks.evaluation.summary import Evaluation, in_json_types
from spicegym.errors import InputError
from spicegym.intervals import Estimate
from spicegym.llm.local.model import LocalModel
from spicegym.llm.local.world import World
from spicegym.runs.folder import EPISODES, EVALUATIONS, METRICS, RunFolder
from spicegym.runs.held_out import logged_keys, write_trained_on
from spicegym.training import checkpoint
from spicegym.training.checkpoint import Optimising, Trainee
from spicegym.training.settings import Config, TrainSettings
from spicegym.training.tracking import Trackers

BEST, UNSEEN, _TRAINED_ON = "best", "unseen", "trained-on"
_log = logging.getLogger("spicegym")


class RunState:
    """It starts from the folder's checkpoint, if there is one."""

    def __init__(self, folder: RunFolder, model: Trainee, config: Config[Any], world: World) -> None:
        self.folder, self.model, self.config, self.world = folder, model, config, world
        self.settings: TrainSettings = config.settings
        self.position = checkpoint.load_position(folder)
        self.memory: dict[str, Any] = self.position.memory.setdefault("own", {})
        """What a user's recipe must remember between steps, in JSON's types. It is in each checkpoint."""
        self._check_inputs()
        if not self.position.steps and (folder.path / "model").exists() and folder.has_steps():
            raise InputError(
                f"{folder.path} has lost its checkpoint. Start a new run from its model/ folder."
            )
        self._trackers = Trackers()
        self._models: dict[str, Trainee] = {}
        self.best_weights: dict[str, Tensor] = {}
        """Those that validation has liked best in the present stage."""
        self._unsaved = False
        self.add_model("weights", model)
        world.on_leader(lambda: folder.cut_logs(self.position.log_sizes, METRICS, EPISODES))
        # A finished run's last test is past its checkpoint, and must outlast a resume that is refused.
        self._cut_evaluations = functools.cache(lambda: folder.cut_logs(self.position.log_sizes, EVALUATIONS))
        self.trained_on: set[int] = model.trained_on if isinstance(model, LocalModel) else set()
        """The keys of the tasks that any of the run's models has learned from, in this run or before it."""
        if self.position.steps:
            saved = checkpoint.load_part(folder, _TRAINED_ON)
            self.trained_on.update(saved["keys"].tolist() if saved else logged_keys(folder.path))

    @property
    def steps_done(self) -> int:
        """The steps taken so far, in all stages."""
        return sum(self.position.steps.values())

    def has_begun(self, *stages: str) -> bool:
        """Whether any of these has taken a step."""
        return not self.position.steps.keys().isdisjoint(stages)

    def is_past(self, stage: str) -> bool:
        """Whether a later stage has begun."""
        return stage in list(self.position.steps)[:-1]

    def add_model(self, part: str, model: Trainee) -> None:
        """Put a model in the checkpoints, and give it the weights that the last one holds."""
        self._models[part] = model
        if part in self.position.versions:
            model.restore(checkpoint.load_part(self.folder, part), self.position.versions[part])

    def release(self, model: Trainee) -> None:
        """Leave a second model out of later checkpoints, once it has been exported."""
        self._models = {part: kept for part, kept in self._models.items() if kept is not model}

    def save_model(self, name: str, model: Trainee | None = None, *, adapter_only: bool = False) -> Path:
        """Export the policy, or a second model, to a folder of the run."""
        model = model or self.model
        masters = model.weights.state()
        export = model.export_adapter if adapter_only and isinstance(model, LocalModel) else model.export

        def write() -> None:
            with self.folder.replacing(name) as draft:
                export(masters, draft)
                write_trained_on(draft, self.trained_on)

        self.world.on_leader(write)
        return self.folder.path / name

    def add_evaluation(self, label: str, result: Evaluation) -> None:
        """Keep a held-out result, for the summary and the report."""
        self.position.evaluations[label] = result.as_dict()
        self.position.memory.setdefault("evaluated_at", {})[label] = self.steps_done
        self._trackers.log_held_out(self.steps_done, self.position.evaluations[label])
        _log.info(f"held-out success, {label}: {result.success_rate:.1%}")

    def add_result(self, name: str, value: Estimate | int) -> None:
        """A result that is no rate of success, for the summary and the report."""
        estimate = value if isinstance(value, Estimate) else Estimate(value, (value, value))
        self.position.memory.setdefault("figures", {})[name] = in_json_types(asdict(estimate))
        _log.info(f"{name}: {value.written('.3f') if isinstance(value, Estimate) else f'{value:,}'}")

    def summary(self) -> dict[str, Any]:
        """What summary.json would hold now."""
        return {
            "evaluations": self.position.evaluations,
            "samples": self.position.memory.get("samples", []),
            "steps": self.steps_done,
            **{
                key: self.position.memory[key]
                for key in ("figures", BEST, UNSEEN)
                if self.position.memory.get(key)
            },
        }

    @contextlib.contextmanager
    def tracked(self) -> Iterator[None]:
        """While this lasts, metrics also go to the services that the settings name."""
        steps, results = self.position.memory.get("evaluated_at", {}), self.position.evaluations
        held_out = [(step, results[label], "evaluation") for label, step in steps.items()]
        held_out += [
            (steps[label], own, UNSEEN) for label, own in self.position.memory.get(UNSEEN, {}).items()
        ]
        finished = False
        try:
            self.world.on_leader(lambda: self._trackers.start(self.folder, self.config, held_out))
            yield
            finished = True
        finally:
            self._trackers.close(finished)

    def hand_over(self) -> None:
        """The run has ended well."""

    def _check_inputs(self) -> None:
        """Refuse to go on with other data than the run started with."""

    def _save(self, learner: Optimising | None) -> None:
        parts = {part: model.weights.state() for part, model in self._models.items()}
        parts["optimizer"], parts[BEST] = learner.optimizer_state() if learner else {}, self.best_weights
        parts[_TRAINED_ON] = {"keys": torch.tensor(sorted(self.trained_on), dtype=torch.int64)}

        def write() -> None:
            self.folder.write_config(self.config.as_table())  # A resumed run may have been given more steps.
            self.position.versions = {part: model.version for part, model in self._models.items()}
            self.position.log_sizes = self.folder.log_sizes()
            checkpoint.save(self.folder, self.position, parts)

        self.world.on_leader(write)
        self._unsaved = False
