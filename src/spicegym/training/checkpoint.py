"""The state for resuming: one safetensors file, so that it is replaced whole and holds no pickle."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Protocol

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from spicegym.errors import InputError
from spicegym.runs.folder import CHECKPOINT, RunFolder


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


@dataclass
class Position:
    """How far a run has come."""

    steps: dict[str, int] = field(default_factory=dict)
    """Steps done in each stage. The last stage is the one whose optimiser is saved."""
    evaluations: dict[str, dict[str, Any]] = field(default_factory=dict)
    memory: dict[str, Any] = field(default_factory=dict)
    """Whatever the engine and the recipe must remember between steps."""
    versions: dict[str, int] = field(default_factory=dict)
    """How many updates each saved model has had, by the name of its part."""
    log_sizes: dict[str, int] = field(default_factory=dict)


def save(folder: RunFolder, position: Position, parts: Mapping[str, Mapping[str, Tensor]]) -> None:
    tensors = {
        f"{part}/{name}": t.detach().contiguous() for part, own in parts.items() for name, t in own.items()
    }
    try:
        metadata = {"position": json.dumps(asdict(position))}
    except TypeError as error:
        raise InputError(f"training.memory may hold only JSON's types: {error}.") from None
    with folder.replacing(CHECKPOINT) as draft:
        save_file(tensors, draft, metadata=metadata)


def load_position(folder: RunFolder) -> Position:
    if not (folder.path / CHECKPOINT).exists():
        return Position()
    with _opened(folder) as file:
        return Position(**json.loads(file.metadata()["position"]))


def load_part(folder: RunFolder, part: str) -> dict[str, Tensor]:
    with _opened(folder) as file:
        names = (name for name in file.keys() if name.startswith(f"{part}/"))  # noqa: SIM118 - not a dict
        return {name.partition("/")[2]: file.get_tensor(name) for name in names}


def _opened(folder: RunFolder) -> Any:
    try:
        return safe_open(folder.path / CHECKPOINT, "pt")
    except SafetensorError as error:
        raise InputError(
            f"{folder.path / CHECKPOINT} is damaged ({error}). Was it copied only in part?"
        ) from error
