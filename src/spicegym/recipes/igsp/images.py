"""A sequence of sets of labelled images, for an image encoder."""

from collections.abc import Sequence
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING

import gymnasium as gym
import torch
from torch import Tensor

from spicegym.agents.learners.learner import Metrics
from spicegym.agents.pretraining.descent import Descent
from spicegym.agents.pretraining.routed_classifier import RoutedClassifier
from spicegym.episode import Episode, Turn
from spicegym.errors import InputError, require_extra
from spicegym.factory import EnvSource
from spicegym.llm.local.world import World
from spicegym.recipes.igsp.sequence import FEATURE_SAMPLES, TaskSequence, numbered, tasks_in
from spicegym.recipes.igsp.settings import Settings
from spicegym.runs.folder import RunFolder
from spicegym.seeds import derive_seed
from spicegym.training.settings import OF_PLAY, Config

if TYPE_CHECKING:
    from spicegym.agents.pretraining.images import Example, ImageTask

_OPEN_AT_ONCE = 32


def is_drawn(name: str) -> bool:
    return name.partition(":")[0] == "drawn"


def is_images(tasks: Sequence[EnvSource]) -> bool:
    names = [task for task in tasks if isinstance(task, str)]
    images = [name for name in names if is_drawn(name) or Path(name).expanduser().is_dir()]
    for name in (name for name in names if name not in images):
        is_env = name in gym.registry or ":" in name or name.endswith(".py")
        if images and is_env:
            raise InputError(f"One model cannot learn both {name} and images. Name tasks of one kind.")
        if not is_env and (images or "/" in name):
            raise InputError(f"There is no folder of images at {name}.")
    return bool(images)


class ImageTasks(TaskSequence):
    model: RoutedClassifier
    settings: Settings

    def __init__(self, folder: RunFolder, config: Config[Settings], world: World) -> None:
        if config.env_args:
            raise InputError(f"Image tasks take no arguments, so drop {min(config.env_args)}.")
        if config.settings.transfer:
            raise InputError("An image task has no classes before it is learned, so drop transfer.")
        config.settings.refuse_unused([*OF_PLAY, "teacher"], "images are classified, and nothing is played.")
        self._tasks = [task for name in tasks_in(config.env) for task in _open(str(name))]
        self.names = numbered([task.name for task in self._tasks])
        options = config.settings.model_dump(include={"device", "image_size", "lora_modules"})
        model = RoutedClassifier(config.model, **options)
        self.pool = model.pool
        super().__init__(folder, model, config, world)

    @torch.no_grad()
    def features(self, task: int) -> Tensor:
        examples = self._draw(task, "features", FEATURE_SAMPLES)
        return torch.cat([self.model.features([e.open() for e in part]) for part in _in_parts(examples)])

    def added(self, task: int) -> None:
        self.model.add_head(self._tasks[task].classes)

    def train(self, task: int, stage: str, batches: range, penalty: float) -> None:
        settings = self.settings
        learner = Descent(self.pool.unfrozen(), settings.learning_rate, settings.max_grad_norm)

        def losses(part: list["Example"], share: float) -> dict[str, Tensor]:
            with self.pool.watching() as use:
                loss = share * self.model.loss(task, [e.open() for e in part], [e.label for e in part])
            if not penalty:
                return {"loss": loss}
            cost = share * penalty * self.pool.penalty(task, use)
            return {"loss": loss + cost, "penalty": cost}

        def learn(step: int) -> Metrics:
            examples = self._draw(task, batches[step], settings.tasks_per_step)
            passes = (losses(part, len(part) / len(examples)) for part in _in_parts(examples))
            return learner.step(passes, self.lr_share(step, len(batches)))

        self.fit(stage, len(batches), learner, learn)

    @torch.no_grad()
    def use(self, task: int) -> dict[str, Tensor]:
        with self.pool.watching() as use:
            self.model.features([example.open() for example in self._draw(task, "use", _OPEN_AT_ONCE)], task)
        return use

    def play(self, task: int, title: str, given: bool) -> list[Episode]:
        """An image is an episode of one turn, which succeeds if its class is named."""
        held_out = self._tasks[task].test
        examples = Random(0).sample(held_out, min(len(held_out), self.settings.eval_episodes))
        answers = [
            answer
            for part in _in_parts(examples)
            for answer in self.model.classify([e.open() for e in part], task if given else None)
        ]
        marks = [(answer, answer == example.label) for answer, example in zip(answers, examples, strict=True)]
        return [
            Episode(task=number, turns=[Turn("", answer, float(right))], info={"success": right})
            for number, (answer, right) in enumerate(marks)
        ]

    def _draw(self, task: int, purpose: object, count: int) -> list["Example"]:
        examples, rng = self._tasks[task].train, Random(derive_seed(self.settings.seed, task, purpose))
        return rng.sample(examples, min(count, len(examples)))

    def _check_inputs(self) -> None:
        self.check_unchanged([task.fingerprint for task in self._tasks])


def _open(name: str) -> list["ImageTask"]:
    require_extra("frontend", "Reading images", "PIL")
    from spicegym.agents.pretraining import images

    if not is_drawn(name):
        return [images.folder_task(name)]
    kind = name.partition(":")[2]
    return [images.drawn_task(each) for each in ([kind] if kind else images.DRAWN)]


def _in_parts(examples: list["Example"]) -> list[list["Example"]]:
    return [examples[start : start + _OPEN_AT_ONCE] for start in range(0, len(examples), _OPEN_AT_ONCE)]
