"""The settings that recipes share. docs/training.md explains each."""

import copy
from typing import Any, Self

from pydantic import Field, create_model, model_validator

from spicegym.errors import InputError
from spicegym.llm.settings import TrainableSettings
from spicegym.settings import PlaySettings, SamplingSettings

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SHORT_MATHS = "Principia-Math-v0"
OF_PLAY = (*SamplingSettings.model_fields, "group_size", "ray")
"""The settings that mean nothing where no episode is played."""


class TrainSettings(PlaySettings, TrainableSettings):
    steps: int = Field(30, ge=0)
    tasks_per_step: int = Field(4, ge=1)
    group_size: int = Field(8, ge=1)
    max_new_tokens: int = Field(64, ge=1)
    learning_rate: float = Field(1e-4, gt=0)
    max_grad_norm: float = Field(1.0, gt=0)
    micro_batch_tokens: int = Field(1024, ge=1)
    eval_episodes: int = Field(100, ge=0)
    checkpoint_every: int = Field(15, ge=1)
    tensorboard: bool = False
    wandb: bool = False
    save_adapter: bool = False
    allow_trained_tasks: bool = False

    @property
    def steps_ahead(self) -> int:
        """How many later steps' episodes may be played while the learner trains."""
        return 0

    def for_learner(self, **changes: Any) -> dict[str, Any]:
        """The part of a run's settings that every learner takes."""
        return self.model_dump(include={"learning_rate", "max_grad_norm", "micro_batch_tokens"}) | changes

    @model_validator(mode="after")
    def _check_sampling_and_saving(self) -> Self:
        if self.top_p < 1:
            raise InputError("top_p is for evaluation: a learner could not match the probabilities it gives.")
        if not self.lora_rank:
            self.refuse_unused(["save_adapter"], "without lora_rank there is no adapter.")
        return self

    @model_validator(mode="before")
    @classmethod
    def _adapters_learn_faster(cls, values: dict[str, Any]) -> dict[str, Any]:
        """A default learning rate is for whole weights. An adapter needs about ten times as much."""
        if values.get("lora_rank") in (None, 0, "0"):
            return values
        rates = {name: field for name, field in cls.model_fields.items() if name.endswith("learning_rate")}
        return {name: float(f"{10 * field.default:g}") for name, field in rates.items()} | values


class WarmUpSettings(TrainSettings):
    """For a recipe that may begin by imitating the expert."""

    warmup_steps: int = Field(0, ge=0)
    warmup_tasks: int = Field(16, ge=1)
    warmup_learning_rate: float = Field(1e-4, gt=0)


class RLSettings(TrainSettings):
    group_size: int = Field(8, ge=2)
    temperature: float = Field(1.0, gt=0)
    learning_rate: float = Field(1e-5, gt=0)
    normalise_advantages: bool = False
    normalise_length: bool = False
    pass_k: int = Field(1, ge=1)
    clip: float = Field(0.2, gt=0)
    kl_weight: float = Field(0.0, ge=0)
    step_weight: float = 0.0
    critic: str | None = None
    updates_per_step: int = Field(1, ge=1)
    max_staleness: int = Field(1, ge=0)
    importance_cap: float = Field(2.0, ge=1)

    @model_validator(mode="before")
    @classmethod
    def _a_critic_counts(cls, values: dict[str, Any]) -> dict[str, Any]:
        return {"step_weight": 1.0} | values if values.get("critic") else values

    @model_validator(mode="after")
    def _k_fits_a_group(self) -> Self:
        if self.pass_k > 1 and (self.pass_k >= self.group_size or self.normalise_advantages):
            raise InputError("pass_k must be under group_size, and cannot go with normalise_advantages.")
        return self

    @property
    def steps_ahead(self) -> int:
        # In process, or on the learner's GPU, sampling would only take the learner's time.
        if self.sampler == "local" or self.share_gpu:
            return 0
        return self.max_staleness // self.updates_per_step


OF_GRPO = tuple(name for name in RLSettings.model_fields if name not in TrainSettings.model_fields)


def for_small_model(base: type[WarmUpSettings], **defaults: Any) -> dict[Any, type[WarmUpSettings]]:
    """A recipe's `TUNED`. The default model needs a warm-up, and on the bundled maths short replies."""
    usual = _with_defaults(base, warmup_steps=8, **defaults)
    return {DEFAULT_MODEL: usual, (DEFAULT_MODEL, SHORT_MATHS): _with_defaults(usual, max_new_tokens=24)}


def _with_defaults(base: type[WarmUpSettings], **defaults: Any) -> type[WarmUpSettings]:
    fields: dict[str, Any] = {}
    for name, default in defaults.items():
        field = copy.copy(base.model_fields[name])  # With its limits.
        field.default = default
        fields[name] = field.annotation, field
    return create_model(base.__name__, __base__=base, **fields)
