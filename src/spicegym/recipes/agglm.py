"""AggLM (arXiv:2509.06870): a model learns to review a fixed solver's attempts and give one answer.

On `Aggregate-v0` it takes that environment's pools. On any other, the solver plays first.
"""

import logging
import math
from random import Random
from typing import Any

from pydantic import Field

from spicegym.envs.composed.inner import has_expert
from spicegym.errors import InputError
from spicegym.intervals import Estimate, rate_of
from spicegym.recipes import grpo
from spicegym.training import offline, premises, stages
from spicegym.training.loop import SCHEDULES, Training
from spicegym.training.recipe import MATHS, Recipe, for_small_model
from spicegym.training.stages import sft_learner, train_grpo

AGGREGATE = "Aggregate-v0"
_WARM_UP, _POOLS_READ = "review warm-up", 128
_log = logging.getLogger("spicegym")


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
    review_steps: int = Field(0, ge=0)
    """Steps in which the aggregator first imitates the expert, on pools that hold a right answer."""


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
        premises.check_premise(
            training,
            "aggregate",
            "the share of pools with a right answer that the vote misses",
            lambda: _missed_by_the_vote(training),
            above=0,
            advice="Elsewhere, no choice among the candidates beats a vote. Raise candidates or temperature, "
            "or take a solver that is right on some attempts and not on most.",
        )
        warm_up_reviews(training, settings)
        training.evaluate("before")
        train_grpo(training, settings, "aggregate")
        training.evaluate("after")


def _missed_by_the_vote(training: Training) -> Estimate:
    with training.train_env() as env:
        own: Any = env.unwrapped
        count, marks = own.num_tasks or _POOLS_READ, []
        for task in Random(training.settings.seed).sample(range(count), min(count, _POOLS_READ)):
            env.reset(seed=task, options={"task": task} if own.num_tasks else None)
            marks.append(float(own.pool.has_gold and own.pool.is_hard))
    return rate_of(marks)


def warm_up_reviews(training: Training, settings: Settings) -> None:
    """A pool with no right answer is left out, as it would teach the model to ignore the candidates."""
    if not settings.review_steps or training.is_past(_WARM_UP):
        return
    with training.train_env() as env:
        if not has_expert(env):
            _log.warning(f"The {_WARM_UP} is skipped: these tasks have no expert.")
            return
    expert, steps = training.runner(_WARM_UP, "expert"), settings.review_steps
    count = expert.num_tasks - len(expert.skipped_tasks) if expert.num_tasks else math.inf
    played = expert.collect(int(min(count, steps * settings.warmup_tasks)))
    if lessons := [own for own in played if own[0].success and own[0].info.get("pool_has_gold")]:
        learner = sft_learner(training, settings.warmup_learning_rate)
        options: dict[str, Any] = {"schedule": SCHEDULES["linear"], "preparatory": True}
        offline.learn_from(training, _WARM_UP, steps, learner, lessons, settings.warmup_tasks, **options)


recipe = Recipe(
    run,
    Settings,
    env=MATHS,
    writes=offline.RECORDINGS,
    defaults=for_small_model(steps=16, collected_tasks=128, candidates=6, review_steps=4, learning_rate=2e-5),
)
