"""Supervised fine-tuning on a teacher's successful episodes. The default teacher is the expert."""

from pydantic import Field

from spicegym.agents import SFT
from spicegym.recipes.settings import TrainSettings
from spicegym.recipes.training import Training


class Settings(TrainSettings):
    teacher: str = "expert"
    group_size: int = Field(4, ge=1)


def run(training: Training, settings: Settings) -> None:
    teacher = training.runner("sft", settings.teacher)
    training.evaluate("before")
    training.stage(
        "sft",
        settings.steps,
        make_learner(training, settings, settings.learning_rate),
        lambda step: training.collect(
            teacher, step, settings.tasks_per_step, settings.group_size, same_seed=False
        ),
        keep=lambda episode: episode.success,
    )
    training.evaluate("after")


def make_learner(training: Training, settings: TrainSettings, learning_rate: float) -> SFT:
    return SFT(
        training.model,
        learning_rate=learning_rate,
        max_grad_norm=settings.max_grad_norm,
        micro_batch_tokens=settings.micro_batch_tokens,
    )
