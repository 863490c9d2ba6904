"""The tasks that igsp learns, one after another."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from spicegym.episode import Episode
from spicegym.errors import InputError
from spicegym.factory import EnvSource
from spicegym.llm.local.experts import ExpertPool
from spicegym.training.loop import Loop

FEATURE_SAMPLES = 200


class TaskSequence(Loop, ABC):
    """What the method needs of its tasks, whether they are environments or images."""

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


def tasks_in(env: EnvSource) -> list[EnvSource]:
    """`env` lists them, with commas between."""
    if not isinstance(env, str):
        return [env]
    if not (names := [name.strip() for name in env.split(",") if name.strip()]):
        raise InputError("Name the tasks, as in --env Principia-Math-v0,Shop-v0.")
    return [*names]


def numbered(names: Sequence[str]) -> list[str]:
    """A name that comes again gets its place in the sequence."""
    return [f"{name} #{place + 1}" if name in names[:place] else name for place, name in enumerate(names)]
