"""On-policy distillation (arXiv:2306.13649): the policy plays, and a teacher scores each of its tokens.

A step descends on the reverse KL divergence from the teacher, as the sampled tokens estimate it. So it learns
from every episode, even where none succeeds.
"""

from pydantic import Field

from spicegym.episode import Group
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


def run(training: Training, settings: Settings) -> None:
    if not settings.reward_weight:
        unused = ("advantage", "loss", "normalise_advantages", "pass_k", "resample_rounds")
        settings.refuse_unused(unused, "with reward_weight=0, rewards do not count.")

    def rewards(group: Group) -> list[float]:
        return [settings.reward_weight * episode.reward for episode in group]

    stages.warm_up_on_expert(training, settings)
    learner = stages.grpo_learner(training, settings, teacher=settings.teacher, transform=rewards)
    training.evaluate("before")
    training.stage("distill", settings.steps, learner, training.batches(training.runner()))
    training.evaluate("after")


recipe = Recipe(run, Settings)
