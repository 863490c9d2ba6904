"""On-policy distillation (arXiv:2306.13649): the policy plays, and a teacher scores each of its tokens.

A step descends on the reverse KL divergence from the teacher, as the sampled tokens estimate it. So it learns
from every episode, even where none succeeds.
"""

import math
from statistics import fmean
from typing import Self

from pydantic import Field, model_validator

from spicegym.episode import Group, task_of
from spicegym.errors import InputError
from spicegym.intervals import Estimate, paired_difference
from spicegym.recipes import grpo
from spicegym.training import premises, stages
from spicegym.training.loop import Training
from spicegym.training.recipe import Recipe
from spicegym.training.settings import PremiseSettings


class Settings(grpo.Settings, PremiseSettings):
    teacher: str
    """Required: a Hugging Face name or folder, with the policy's tokenizer."""
    reward_weight: float = Field(0.0, ge=0)
    """How much the environment's rewards count beside the teacher."""
    tasks_per_step: int = Field(8, ge=1)
    group_size: int = Field(2, ge=1)
    learning_rate: float = Field(2e-5, gt=0)
    premise_tasks: int = Field(64, ge=1)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.normalise_advantages or self.pass_k > 1 or self.resample_rounds:
            raise InputError(
                "distill scales rewards by reward_weight, and learns from every group. "
                "Drop normalise_advantages, pass_k and resample_rounds."
            )
        if self.group_size == 1:
            self.refuse_unused(["reward_weight"], "rewards are compared within a group. Raise group_size.")
        if not self.reward_weight:
            self.refuse_unused(["advantage"], "with reward_weight=0, rewards do not count.")
        return self


def run(training: Training, settings: Settings) -> None:
    def rewards(group: Group) -> list[float]:
        return [settings.reward_weight * episode.reward for episode in group]

    stages.warm_up_on_expert(training, settings)
    learner = stages.grpo_learner(training, settings, teacher=settings.teacher, transform=rewards)
    premises.check_premise(
        training,
        "distill",
        "the teacher's lead in reward",
        lambda: _lead(training, settings.teacher),
        above=0,
        advice="The policy would only come to play as the teacher does. Take a better teacher, or raise "
        "max_new_tokens if it is cut off. If the interval is wide, raise premise_tasks.",
    )
    training.evaluate("before")
    training.stage("distill", settings.steps, learner, training.batches(training.runner()))
    training.evaluate("after")


def _lead(training: Training, teacher: str) -> Estimate:
    policy, taught = (
        {group[0].group: group for group in premises.sample(training, 2, player)}
        for player in (None, teacher)
    )
    if not (both := sorted(policy.keys() & taught.keys())):
        return Estimate(0.0, (-math.inf, math.inf))
    first, second = ([fmean(e.reward for e in own[name]) for name in both] for own in (policy, taught))
    return paired_difference(first, second, [task_of(policy[name][0]) for name in both])


recipe = Recipe(run, Settings)
