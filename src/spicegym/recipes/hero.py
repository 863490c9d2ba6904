"""HERO (arXiv:2510.07242): GRPO on a reward model's scores, kept inside the bands that a verifier sets."""

from collections.abc import Sequence

from pydantic import Field, model_validator

from spicegym.agents import Hero
from spicegym.episode import Episode, by_group
from spicegym.errors import InputError
from spicegym.llm.settings import ModelSettings
from spicegym.llm.small_models import load_scorer
from spicegym.recipes import grpo
from spicegym.training import stages
from spicegym.training.loop import Training
from spicegym.training.recipe import MATHS, Recipe, for_small_model
from spicegym.training.stages import train_grpo


class Settings(grpo.Settings):
    reward_model: str = ""
    """Required: a sequence classifier that scores replies, or file.py:function."""
    alpha: float = 0.1
    """Wrong replies get rewards within this of 0."""
    beta: float = 0.1
    """Right replies get rewards within this of 1."""
    min_weight: float = 0.5
    """Of a group whose scores hardly differ."""
    max_weight: float = 2.0
    """Of a group whose scores differ widely."""
    steepness: float = Field(5.0, ge=0)
    """Of the sigmoid between those weights."""

    @model_validator(mode="after")
    def _keep_the_bands(self) -> "Settings":
        if self.normalise_advantages or self.pass_k > 1:
            raise InputError("normalise_advantages and pass_k would undo HERO's bands. Leave them out.")
        if self.resample_rounds:
            raise InputError("HERO learns from groups of equal rewards too. Drop resample_rounds.")
        if not self.reward_model:
            raise InputError(
                "hero needs a reward model, which alone orders a group that is all wrong. Pass "
                "--set reward_model=NAME: a sequence classifier that scores replies, or file.py:function."
            )
        return self


def run(training: Training, settings: Settings) -> None:
    memory = training.position.memory
    hero = Hero(
        load_scorer(settings.reward_model, **settings.part(ModelSettings)),
        alpha=settings.alpha,
        beta=settings.beta,
        weights=(settings.min_weight, settings.max_weight),
        steepness=settings.steepness,
    )
    hero.usual_spread = memory.get("usual_spread")

    def score(episodes: Sequence[Episode]) -> dict[str, float]:
        """As a step is trained on, since playing may run ahead of the checkpoint."""
        hero.observe(by_group([episode for episode in episodes if episode.role == episodes[0].role]))
        memory["usual_spread"] = hero.usual_spread
        return {"usual_spread": hero.usual_spread or 0.0}

    stages.warm_up_on_expert(training, settings)
    training.evaluate("before")
    train_grpo(training, settings, "hero", transform=hero, describe=score)
    training.evaluate("after")


recipe = Recipe(
    run, Settings, env=MATHS, defaults=for_small_model(steps=20, tasks_per_step=8, learning_rate=4e-5)
)
