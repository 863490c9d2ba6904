"""On-policy distillation (arXiv:2306.13649): the policy plays, and a teacher scores each of its tokens.

A step descends on the reverse KL divergence from the teacher, as the sampled tokens estimate it. So it learns
from every episode, even where none succeeds.
"""

from typing import Self

from pydantic import Field, model_validator

from spicegym.episode import Group
from spicegym.errors import InputError
from spicegym.recipes import grpo
from spicegym.training import stages
from spicegym.training.loop import Training
from spicegym.training.recipe import Recipe


class Settings(grpo.Settings):
    teacher: str
    """Required: a Hugging Face name or folder, with the policy's tokenizer."""
    reward_weight: float = Field(0.0, ge=0)
    """How much the environment's rewards count beside the teacher."""
    tasks_per_step: int = Field(8, ge=1)
    group_size: int = Field(2, ge=1)
    learning_rate: float = Field(2e-5, gt=0)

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
    training.evaluate("before")
    training.stage("distill", settings.steps, learner, training.batches(training.runner()))
    training.evaluate("after")


recipe = Recipe(run, Settings)
