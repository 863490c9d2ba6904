"""J1 (arXiv:2505.10320): a model learns to judge, on pairs of replies whose better one is known.

On `Judge-v0` it takes that environment's pairs. On any other it first plays, and pairs its own episodes.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from random import Random
from statistics import fmean
from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from spicegym.agents import Runner
from spicegym.agents.rollout.play import Assignment
from spicegym.envs.composed.judge import NoPairError, chosen_modes
from spicegym.envs.composed.judgments import compare_sides
from spicegym.episode import Episode, Group, by_group, scored
from spicegym.factory import EnvFactory
from spicegym.intervals import Estimate
from spicegym.llm.local.model import LocalModel
from spicegym.recipes import grpo
from spicegym.training import offline, premises, stages
from spicegym.training.loop import SCHEDULES, Training
from spicegym.training.premises import check_premise
from spicegym.training.recipe import MATHS, Recipe, Setup, for_small_model
from spicegym.training.settings import PremiseSettings
from spicegym.training.stages import grpo_learner, sft_learner, succeeded

JUDGE = "Judge-v0"
_WARM_UP = "judge warm-up"
_log = logging.getLogger("spicegym")


class PairSettings(grpo.Settings, PremiseSettings):
    collected_tasks: int = Field(256, ge=1)
    """Tasks that are played to make pairs."""
    attempts: int = Field(6, ge=2)
    """Episodes on each collected task."""


class JudgeSettings(PairSettings):
    reference: bool = False
    """Show the judge the reference answer."""
    judge_warmup_steps: int = Field(0, ge=0)
    """Steps in which the judge first imitates right verdicts."""
    worked: bool = False
    """The warm-up's verdicts follow a scripted comparison of the answers, so the judge learns to reason."""
    judge_tokens: int = Field(0, ge=0)
    """The limit on a judgment, where it is above max_new_tokens."""
    consistency_weight: float = Field(0.5, ge=0, le=1)
    """The share of the judge's reward that needs both orders of a pair right."""

    @property
    def judgment_limit(self) -> int:
        return max(self.judge_tokens, self.max_new_tokens)

    @property
    def longest_reply(self) -> int:
        return min(self.judgment_limit, self.max_context or self.judgment_limit)

    @model_validator(mode="after")
    def _check_worked(self) -> Self:
        if not self.judge_warmup_steps:
            self.refuse_unused(["worked"], "it needs judge_warmup_steps.")
        return self


class Settings(JudgeSettings):
    group_size: int = Field(5, ge=2)
    mode: str = "verdict"
    """What the judge writes: a mode of Judge-v0."""

    @field_validator("mode")
    @classmethod
    def _is_a_mode(cls, mode: str) -> str:
        chosen_modes(mode)
        return mode


def run(training: Training, settings: Settings) -> None:
    if training.train_env.name == JUDGE:
        own = ("mode", "reference", "collected_tasks", "attempts")
        settings.refuse_unused(own, f"{JUDGE} makes its own pairs. Pass its arguments with --arg.")
        if settings.warmup_steps:
            settings.refuse_unused(["warmup_steps"], f"on {JUDGE}, only judge_warmup_steps are taken.")
        splits = (
            training.train_env,
            training.test_env and training.test_env.given(max_pairs=settings.eval_episodes),
        )
    else:
        stages.warm_up_on_expert(training, settings)
        splits = own_pairs(training, settings, settings.mode)
    with stages.playing(training, *splits, whole=True, max_new_tokens=settings.judgment_limit):
        warm_up_judge(training, settings, training.model)
        check_premise(
            training,
            "judge",
            "the share of judgments that reach a verdict",
            lambda: _readable(training),
            above=0.5,
            advice="Raise judge_tokens if they are cut off, and otherwise judge_warmup_steps.",
        )
        training.evaluate("before")
        train_judge(training, settings, training.model, settings.steps)
        training.evaluate("after")


def _readable(training: Training) -> Estimate:
    groups = premises.sample(training, 2)
    return premises.share([fmean(e.info["readable"] for e in group) for group in groups], groups)


def own_pairs(training: Training, settings: JudgeSettings, mode: str) -> tuple[EnvFactory, EnvFactory | None]:
    """The two splits of `Judge-v0`, on what the model plays now."""
    groups, held_out = offline.record(
        training, settings.collected_tasks, settings.eval_episodes, settings.attempts
    )
    options = {"mode": mode, "reference": settings.reference}
    train_env = stages.built_on(JUDGE, training.train_env, groups, **options)
    if training.test_env is None:
        return train_env, None
    test_env = stages.built_on(JUDGE, training.test_env, held_out, **options)
    try:
        test_env().close()
    except NoPairError:
        _log.warning(
            "The held-out episodes gave no pair, so the judge is not evaluated. Raise eval_episodes."
        )
        return train_env, None
    return train_env, test_env


def warm_up_judge(training: Training, settings: JudgeSettings, model: LocalModel) -> None:
    """On both sides of each pair, or a step's chance excess of one verdict drowns what tells them apart."""
    shown = {"worked": True} if settings.worked else {}
    expert, pairs = training.runner(_WARM_UP, "expert", **shown), max(1, settings.warmup_tasks // 2)
    training.stage(
        _WARM_UP,
        settings.judge_warmup_steps,
        sft_learner(training, settings.warmup_learning_rate, model),
        lambda step: _both_sides(expert, step, pairs, 1),
        select=succeeded,
        schedule=SCHEDULES["linear"],  # Or the last step's noise would decide which verdict it leans to.
        preparatory=True,
    )


def train_judge(training: Training, settings: JudgeSettings, model: LocalModel, steps: int) -> None:
    runner = training.runner("judge", model)

    def rewards(group: Group) -> list[float]:
        """A judgment whose partner failed keeps its own reward."""
        weight = settings.consistency_weight
        return [
            episode.info.get(
                "in_order",
                (1 - weight) * episode.reward + weight * episode.info.get("consistent", episode.reward),
            )
            for episode in group
        ]

    def describe(episodes: Sequence[Episode]) -> dict[str, float]:
        return {"consistent": fmean([episode.info.get("consistent", 0.0) for episode in episodes] or [0])}

    learner = grpo_learner(training, settings, model=model, transform=rewards)
    sizes = settings.tasks_per_step, settings.group_size
    training.stage("judge", steps, learner, lambda step: _both_sides(runner, step, *sizes), describe=describe)


def _both_sides(runner: Runner, step: int, count: int, group_size: int) -> list[Group]:
    """Two groups for each of a step's pairs. Each sees one side, so neither can copy the other."""
    withheld = {task // 2 for task in runner.skipped_tasks}  # The other order would give it away.
    pairs = [pair for pair in range((runner.num_tasks or 0) // 2) if pair not in withheld]
    chosen = Random(runner.seed_for(step)).sample(pairs, min(count, len(pairs)))
    tasks = [2 * pair + side for pair in chosen for side in (0, 1)]
    work = [
        Assignment(f"{step}-{task}", task, runner.seed_for(step, task), member)
        for task in tasks
        for member in range(group_size)
    ]
    groups = by_group(runner.play(work))
    for one, other in zip(groups[::2], groups[1::2], strict=True):
        compare_sides(scored(one), scored(other))
    return groups


def judge_defaults(**small: Any) -> Callable[[Setup], Mapping[str, Any]]:
    """Room to reason. A small model is also shown how, briefly."""
    tuned = for_small_model(judge_tokens=128, worked=True, judge_warmup_steps=12, learning_rate=2e-5, **small)
    return lambda setup: {"judge_tokens": 512, **tuned(setup)}


recipe = Recipe(
    run,
    Settings,
    env=MATHS,
    writes=offline.RECORDINGS,
    defaults=judge_defaults(steps=20, collected_tasks=128),
)
