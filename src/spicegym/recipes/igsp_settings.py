"""The settings of the igsp recipe. docs/igsp.md explains each."""

from typing import Self

from pydantic import Field, model_validator

from spicegym.agents.pretraining.experts import Method
from spicegym.errors import InputError
from spicegym.recipes.settings import TrainSettings


class Settings(TrainSettings):
    method: Method = "igsp"
    steps: int = Field(12, ge=2)
    group_size: int = Field(1, ge=1)
    learning_rate: float = Field(3e-3, gt=0)
    rank: int = Field(4, ge=1)
    candidates: int = Field(2, ge=1)
    penalty: float = Field(0.1, ge=0)
    prune_below: float = Field(0.1, ge=0, le=1)
    transfer: bool = False
    """Whether tasks are also measured before they are learned."""
    teacher: str = "expert"
    image_size: int | None = Field(None, ge=1)
    max_new_tokens: int = Field(24, ge=1)
    eval_episodes: int = Field(24, ge=0)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.lora_rank or self.sampler != "local":
            raise InputError(
                "igsp samples in process, and its experts have a rank: drop lora_rank and sampler."
            )
        return self


class OnDinov2(Settings):
    steps: int = Field(30, ge=2)
    tasks_per_step: int = Field(16, ge=1)
    image_size: int | None = Field(56, ge=1)
    eval_episodes: int = Field(100, ge=0)
