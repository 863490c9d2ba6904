"""The parts of a run's files that a report shows. Fields that it does not know are ignored."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict

from spicegym.runs.codec import read_records, validated


class Record(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True)


R = TypeVar("R", bound=Record)
Bounds = tuple[float | None, float | None]


class TurnRecord(Record):
    observation: str
    action: str
    thinking: str = ""
    reward: float
    cut_off: bool = False
    sampled_tokens: int | None = None
    files: dict[str, str | None] = {}


class EpisodeRecord(Record):
    turns: list[TurnRecord]
    reward: float | None
    success: bool | None = None
    step: int | None = None
    stage: str = ""
    group: str = ""
    role: str = "agent"
    # As text, since JavaScript would round a long number.
    task: str | None = None
    seed: str | None = None
    truncated: bool = False
    error: str | None = None
    last_observation: str = ""
    info: dict[str, Any] = {}


class StepRecord(Record):
    model_config = ConfigDict(extra="allow")

    step: int
    stage: str = "training"


class Figure(Record):
    mean: float | None = None
    ci95: Bounds = (None, None)


class Result(Record):
    """An `Evaluation`, as any release stored it."""

    mean_reward: float | None
    success_rate: float | None = None
    ci95: Bounds = (None, None)
    success_ci95: Bounds = (None, None)
    episodes: int = 0
    errors: int = 0
    cut_off: int = 0
    out_of_turns: int | None = None
    turns: Figure | None = None
    prompt_tokens: Figure | None = None
    sampled_tokens: Figure | None = None
    pass_at_k: dict[int, Figure] = {}
    pass_hat_k: dict[int, Figure] = {}
    environments: dict[str, "Result"] = {}


class HeldOut(Record):
    evaluations: dict[str, Result]


class TrainingSummary(HeldOut):
    steps: int | None = None
    figures: dict[str, Figure] = {}


def read_log(path: Path, kind: type[R]) -> Iterator[R]:
    return (validated(kind, *line) for line in read_records(path))
