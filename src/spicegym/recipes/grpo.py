"""GRPO on any environment."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from pydantic import Field

from spicegym.agents import GRPO, Critic, centred, clipped_loss, normalised, pass_at_k
from spicegym.agents.learners.learner import Metrics
from spicegym.episode import Episode
from spicegym.recipes import stages
from spicegym.recipes.settings import DEFAULT_MODEL, SHORT_MATHS, RLSettings, WarmUpSettings
from spicegym.recipes.training import Training


class Settings(RLSettings, WarmUpSettings):
    pass


class _RareSuccess(Settings):
    """The default model solves about one try in a hundred at first, so it needs many tries and bold steps."""

    steps: int = Field(24, ge=0)
    tasks_per_step: int = Field(8, ge=1)
    max_new_tokens: int = Field(40, ge=1)
    temperature: float = Field(0.7, gt=0)
    learning_rate: float = Field(4e-5, gt=0)


TUNED = {(DEFAULT_MODEL, SHORT_MATHS): _RareSuccess}


def run(training: Training, settings: Settings) -> None:
    stages.warm_up(training, settings)
    training.evaluate("before")
    train(training, settings, "grpo")
    training.evaluate("after")


def train(
    training: Training,
    settings: RLSettings,
    stage: str,
    describe: Callable[[Sequence[Episode]], Metrics] = lambda episodes: {},
    **learner_options: Any,
) -> None:
    runner, learner = training.runner("grpo"), make_learner(training, settings, **learner_options)
    training.stage(
        stage,
        settings.steps,
        learner,
        lambda step: training.collect(runner, step, settings.tasks_per_step, settings.group_size),
        describe=describe,
    )


def make_learner(training: Training, settings: RLSettings, **changes: Any) -> GRPO:
    options: dict[str, Any] = {"model": training.model}
    if settings.pass_k > 1:
        options["advantage"] = functools.partial(pass_at_k, k=settings.pass_k)
    else:
        options["advantage"] = normalised if settings.normalise_advantages else centred
    if changes.get("model", training.model) is training.model and training.warmed_up.is_dir():
        options["reference"] = training.warmed_up
    if settings.critic:
        options["step_rewards"] = open_critic(training, settings.critic).score
    return GRPO(
        loss=functools.partial(clipped_loss, clip=settings.clip),
        length_scale=None if settings.normalise_length else settings.max_new_tokens,
        step_weight=settings.step_weight,
        kl_weight=settings.kl_weight,
        updates_per_step=settings.updates_per_step,
        importance_cap=settings.importance_cap,
        **settings.for_learner() | options | changes,
    )


def open_critic(training: Training, run: str | Path) -> Critic:
    return Critic(run, precision=training.model.precision, device=str(training.model.device))
