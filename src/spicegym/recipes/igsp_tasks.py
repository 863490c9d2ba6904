"""A sequence of tasks: how it is named, and what the igsp recipe needs of one."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
from torch import Tensor

from spicegym.agents.pretraining.experts import ExpertPool
from spicegym.episode import Episode
from spicegym.errors import InputError
from spicegym.factory import EnvSource
from spicegym.recipes.config import Config
from spicegym.recipes.loop import Loop

FEATURE_SAMPLES = 200


class TaskSequence(Loop, ABC):
    names: list[str]
    pool: ExpertPool

    @abstractmethod
    def features(self, task: int) -> Tensor:
        """The frozen backbone's, of some of its training inputs."""

    def added(self, task: int) -> None:
        """The pool has just been given this task."""

    @abstractmethod
    def train(self, task: int, stage: str, batches: range, penalty: float) -> None:
        """A step on each of these batches of the task, for the tensors that the pool has unfrozen."""

    @abstractmethod
    def use(self, task: int) -> dict[str, Tensor]:
        """Each router's mean probabilities, on some of its training inputs."""

    @abstractmethod
    def play(self, task: int, title: str, given: bool) -> list[Episode]:
        """The same held-out episodes every time."""

    def check_unchanged(self, tasks: list[Any]) -> None:
        if self.position.memory.setdefault("tasks", tasks) != tasks:
            raise InputError("This run's tasks have changed. Put their files back, or start a new run.")


def tasks_in(config: Config) -> list[EnvSource]:
    """`env` lists them, with commas between."""
    if not isinstance(config.env, str):
        return [config.env]
    if not (names := [name.strip() for name in config.env.split(",") if name.strip()]):
        raise InputError("Name the tasks, as in --env Principia-Math-v0,Shop-v0.")
    return [*names]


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


def numbered(names: Sequence[str]) -> list[str]:
    """A name that comes again gets its place in the sequence."""
    return [f"{name} #{place + 1}" if name in names[:place] else name for place, name in enumerate(names)]
