"""AggLM (arXiv:2509.06870): a model learns to review a fixed solver's attempts and give one answer.

On `Aggregate-v0` it takes that environment's pools. On any other, the solver plays first.
"""

from pydantic import Field

from spicegym.recipes import grpo, stages
from spicegym.recipes.settings import SHORT_MATHS, for_small_model
from spicegym.recipes.training import Training

DEFAULT_ENV = SHORT_MATHS
AGGREGATE = "Aggregate-v0"
WRITES = stages.RECORDINGS


class Settings(grpo.Settings):
    solver: str | None = None
    """By default, the model as it starts."""
    collected_tasks: int = Field(256, ge=1)
    candidates: int = Field(8, ge=2)
    pools_per_task: int = Field(1, ge=1)
    easy_per_hard: float | None = Field(0.5, ge=0)
    masked: bool = False


TUNED = for_small_model(Settings, steps=16, collected_tasks=64, candidates=4, learning_rate=2e-5)


def run(training: Training, settings: Settings) -> None:
    train_env, test_env = training.train_env, training.test_env
    if train_env.name == AGGREGATE:
        own = ("solver", "collected_tasks", "candidates", "pools_per_task", "easy_per_hard", "masked")
        settings.refuse_unused(own, f"{AGGREGATE} makes its own pools. Pass its arguments with --arg.")
        if settings.warmup_steps:
            settings.refuse_unused(["warmup_steps"], f"on {AGGREGATE}, no solver plays first.")
    else:
        stages.warm_up(training, settings)
        attempts = settings.candidates * settings.pools_per_task
        held_out_tasks = -(-settings.eval_episodes // settings.pools_per_task)
        groups, held_out = stages.record(
            training, settings.collected_tasks, held_out_tasks, attempts, settings.solver
        )
        pools = {"candidates": settings.candidates, "masked": settings.masked}
        train_env = stages.built_on(
            AGGREGATE, train_env, groups, easy_per_hard=settings.easy_per_hard, **pools
        )
        test_env = test_env and stages.built_on(AGGREGATE, test_env, held_out, easy_per_hard=None, **pools)
    with stages.playing(training, train_env, test_env):
        training.evaluate("before")
        grpo.train(training, settings, "aggregate")
        training.evaluate("after")
