"""HERO (arXiv:2510.07242): GRPO on a reward model's scores, kept inside the bands that a verifier sets."""

from collections.abc import Sequence

from pydantic import Field, model_validator

from spicegym.agents import Hero
from spicegym.episode import Episode, by_group
from spicegym.errors import InputError
from spicegym.llm.scorers import load_scorer
from spicegym.llm.settings import ModelSettings
from spicegym.recipes import grpo, stages
from spicegym.recipes.settings import SHORT_MATHS, for_small_model
from spicegym.recipes.training import Training

DEFAULT_ENV = SHORT_MATHS


class Settings(grpo.Settings):
    reward_model: str = ""
    alpha: float = 0.1
    beta: float = 0.1
    min_weight: float = 0.5
    max_weight: float = 2.0
    steepness: float = Field(5.0, ge=0)

    @model_validator(mode="after")
    def _keep_the_bands(self) -> "Settings":
        if self.normalise_advantages or self.pass_k > 1:
            raise InputError("normalise_advantages and pass_k would undo HERO's bands. Leave them out.")
        if not self.reward_model:
            raise InputError(
                "hero needs a reward model, which alone orders a group that is all wrong. Pass "
                "--set reward_model=NAME: a sequence classifier that scores replies, or file.py:function."
            )
        return self


TUNED = for_small_model(Settings, steps=20, tasks_per_step=8, learning_rate=4e-5)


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

    stages.warm_up(training, settings)
    training.evaluate("before")
    grpo.train(training, settings, "hero", transform=hero, describe=score)
    training.evaluate("after")
