"""The settings of the cocomix recipe. docs/cocomix.md explains each."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from spicegym.errors import InputError
from spicegym.llm.local import scratch
from spicegym.llm.specs import is_server
from spicegym.recipes.recorded import FROM_SCRATCH
from spicegym.recipes.settings import OF_PLAY, TrainSettings
from spicegym.runs.config import anchored

_Width = Annotated[int, Field(ge=scratch.HEAD_SIZE, multiple_of=scratch.HEAD_SIZE)]


class Settings(TrainSettings):
    method: Literal["cocomix", "next-token", "distillation", "shuffled"] = "cocomix"
    steps: int = Field(300, ge=0)
    tasks_per_step: int = Field(8, ge=1)
    learning_rate: float = Field(1e-2, gt=0)
    layers: int = Field(3, ge=2)
    width: _Width = 64
    concept_layer: int = Field(1, ge=1)
    teacher_weight: float = Field(0.1, ge=0)
    labels: int = Field(4, ge=1)
    attribution: Literal["signed", "absolute"] = "signed"
    teacher: str = FROM_SCRATCH
    teacher_steps: int = Field(300, ge=1)
    teacher_layers: int = Field(4, ge=2)
    teacher_width: _Width = 96
    vocabulary: int = Field(1024, ge=257)
    autoencoder: Annotated[str | None, BeforeValidator(anchored)] = None
    autoencoder_steps: int = Field(150, ge=1)
    autoencoder_rate: float = Field(3e-3, gt=0)
    autoencoder_layer: int | None = Field(None, ge=1)
    concepts: int = Field(1024, ge=1)
    active_concepts: int = Field(16, ge=1)
    eval_episodes: int = Field(200, ge=0)
    checkpoint_every: int = Field(100, ge=1)
    share_prefixes: bool = False
    precision: Literal["auto", "bf16", "fp32"] = "fp32"  # At the default sizes, bf16 is slower on a CPU.

    @property
    def has_concepts(self) -> bool:
        return self.method in ("cocomix", "shuffled")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.lora_rank or self.sampler != "local":
            raise InputError("cocomix trains whole models and samples nothing: drop lora_rank and sampler.")
        self.refuse_unused(OF_PLAY, "cocomix reads passages, and plays no episode.")
        if self.teacher == "expert" or is_server(self.teacher):
            raise InputError("cocomix reads inside its teacher, so that is a Hugging Face name or a folder.")
        if self.concept_layer >= self.layers:
            raise InputError(f"concept_layer must be under layers, which is {self.layers}.")
        if self.active_concepts > self.concepts:
            raise InputError(f"active_concepts cannot be more than concepts, which is {self.concepts}.")
        if self.autoencoder and self.teacher == FROM_SCRATCH:
            raise InputError("An autoencoder belongs to one teacher. Name that with the setting teacher.")
        return self
