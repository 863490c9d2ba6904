"""GRPO on any environment."""

import functools
from pathlib import Path
from typing import Any

from pydantic import Field

from spicegym.agents import GRPO, Critic, centred, clipped_loss, normalised
from spicegym.recipes.config import DEFAULT_MODEL
from spicegym.recipes.settings import RLSettings
from spicegym.recipes.training import Training

Settings = RLSettings


class _RareSuccess(RLSettings):
    """The default model solves about one try in a hundred at first, so it needs many tries and bold steps."""

    steps: int = Field(24, ge=0)
    tasks_per_step: int = Field(8, ge=1)
    max_new_tokens: int = Field(40, ge=1)
    temperature: float = Field(0.7, gt=0)
    learning_rate: float = Field(4e-5, gt=0)


TUNED = {(DEFAULT_MODEL, "Principia-Math-v0"): _RareSuccess}


def run(training: Training, settings: Settings) -> None:
    runner, learner = training.runner("grpo"), make_learner(training, settings)
    training.evaluate("before")
    training.stage(
        "grpo",
        settings.steps,
        learner,
        lambda step: training.collect(runner, step, settings.tasks_per_step, settings.group_size),
    )
    training.evaluate("after")


def make_learner(training: Training, settings: RLSettings) -> GRPO:
    options: dict[str, Any] = {}
    if settings.critic:
        options["step_rewards"] = open_critic(training, settings.critic).score
    return GRPO(
        training.model,
        learning_rate=settings.learning_rate,
        advantage=normalised if settings.normalise_advantages else centred,
        loss=functools.partial(clipped_loss, clip=settings.clip),
        length_scale=None if settings.normalise_length else settings.max_new_tokens,
        step_weight=settings.step_weight,
        kl_weight=settings.kl_weight,
        updates_per_step=settings.updates_per_step,
        importance_cap=settings.importance_cap,
        max_grad_norm=settings.max_grad_norm,
        micro_batch_tokens=settings.micro_batch_tokens,
        **options,
    )


def open_critic(training: Training, run: str | Path) -> Critic:
    return Critic(run, precision=training.model.precision, device=str(training.model.device))
