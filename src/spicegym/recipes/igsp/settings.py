"""The settings of igsp."""

from typing import Self

from pydantic import Field, model_validator

from spicegym.errors import InputError
from spicegym.llm.local.experts import Method
from spicegym.training.settings import OF_VALIDATION, TrainSettings


class Settings(TrainSettings):
    method: Method = "igsp"
    """igsp, or a control: one adapter that is shared by every task, or a separate one for each."""
    steps: int = Field(12, ge=2)
    """Updates for each task."""
    group_size: int = Field(1, ge=1)
    learning_rate: float = Field(3e-3, gt=0)
    rank: int = Field(4, ge=1)
    """The rank of each expert."""
    candidates: int = Field(2, ge=1)
    """New experts that a task may add to a layer."""
    penalty: float = Field(0.1, ge=0)
    """The weight of the penalty on new experts: their mean routing weight times their squared norm."""
    prune_below: float = Field(0.1, ge=0, le=1)
    """A new expert whose mean routing weight is under this is dropped."""
    transfer: bool = False
    """Whether tasks are also measured before they are learned."""
    teacher: str = "expert"
    """For environments, the model whose successful episodes are imitated."""
    image_size: int | None = Field(None, ge=1)
    """The side of an image, in pixels. By default, the model's own."""
    max_new_tokens: int = Field(24, ge=1)
    eval_episodes: int = Field(24, ge=0)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.lora_rank or self.sampler != "local":
            raise InputError(
                "igsp samples in process, and its experts have a rank: drop lora_rank and sampler."
            )
        self.refuse_unused(OF_VALIDATION, "igsp measures every task after each one.")
        return self
