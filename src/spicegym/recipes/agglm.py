"""AggLM (arXiv:2509.06870): a model learns to review a fixed solver's attempts and give one answer.

On `Aggregate-v0` it takes that environment's pools. On any other, the solver plays first.
"""

from pydantic import Field

from spicegym.errors import InputError
from spicegym.recipes import grpo
from spicegym.training import offline, stages
from spicegym.training.loop import Training
from spicegym.training.recipe import MATHS, Recipe, for_small_model
from spicegym.training.stages import train_grpo

AGGREGATE = "Aggregate-v0"


class Settings(grpo.Settings):
    solver: str | None = None
    """The model whose attempts are aggregated. By default, the policy as it starts."""
    collected_tasks: int = Field(256, ge=1)
    """Tasks that the solver attempts."""
    candidates: int = Field(8, ge=2)
    """Attempts in a pool."""
    pools_per_task: int = Field(1, ge=1)
    """Pools of attempts at each task."""
    easy_per_hard: float | None = Field(0.5, ge=0)
    """Pools whose majority is right, for each whose majority is wrong. None keeps all."""
    masked: bool = False
    """Hide the pool from the aggregator, as a control."""


def run(training: Training, settings: Settings) -> None:
    train_env, test_env = training.train_env, training.test_env
    if train_env.name == AGGREGATE:
        own = ("solver", "collected_tasks", "candidates", "pools_per_task", "easy_per_hard", "masked")
        settings.refuse_unused(own, f"{AGGREGATE} makes its own pools. Pass its arguments with --arg.")
        if settings.warmup_steps:
            settings.refuse_unused(["warmup_steps"], f"on {AGGREGATE}, no solver plays first.")
    else:
        if settings.validates_every and settings.pools_per_task > 1:
            raise InputError(
                "Validation needs pools_per_task=1, or its tasks' other pools would be trained on."
            )
        stages.warm_up_on_expert(training, settings)
        attempts = settings.candidates * settings.pools_per_task
        test_tasks = -(-settings.eval_episodes // settings.pools_per_task)
        groups, held_out = offline.record(
            training, settings.collected_tasks, test_tasks, attempts, settings.solver
        )
        pools = {"candidates": settings.candidates, "masked": settings.masked}
        train_env = stages.built_on(
            AGGREGATE, train_env, groups, easy_per_hard=settings.easy_per_hard, **pools
        )
        test_env = test_env and stages.built_on(AGGREGATE, test_env, held_out, easy_per_hard=None, **pools)
    with stages.playing(training, train_env, test_env):
        training.evaluate("before")
        train_grpo(training, settings, "aggregate")
        training.evaluate("after")


recipe = Recipe(
    run,
    Settings,
    env=MATHS,
    writes=offline.RECORDINGS,
    defaults=for_small_model(steps=16, collected_tasks=64, candidates=4, learning_rate=2e-5),
)
