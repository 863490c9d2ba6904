"""Learning to Reason for Factuality (arXiv:2508.05618): GRPO on long answers, checked claim by claim.

`reward=precision` is the control, which trains on the share of supported claims alone.
"""

from collections.abc import Sequence
from statistics import fmean
from typing import Literal

from pydantic import Field

from spicegym.episode import Episode
from spicegym.training.loop import Training
from spicegym.training.premises import check_rewards_differ
from spicegym.training.recipe import Recipe
from spicegym.training.settings import PremiseSettings, RLSettings
from spicegym.training.stages import grpo_learner

_LOGGED = ("claims", "supported", "counted", "off_topic", "repeated", "wins")


class Settings(RLSettings, PremiseSettings):
    steps: int = Field(8, ge=0)
    max_new_tokens: int = Field(40, ge=1)
    temperature: float = Field(0.7, gt=0)
    learning_rate: float = Field(4e-5, gt=0)
    eval_episodes: int = Field(24, ge=0)
    embedding: str = "sentence-transformers/all-MiniLM-L6-v2"
    """The model that finds a claim's evidence."""
    entailment: str = ""
    """The model that checks a claim. Empty leaves that to the environment's judge or default."""
    reward: Literal["full", "precision"] = "full"
    """precision is the control: the share of supported claims alone."""


def run(training: Training, settings: Settings) -> None:
    models = {"embedding": settings.embedding, "entailment": settings.entailment}
    runner = training.runner("factuality", None, reward=settings.reward, **models)
    advice = "Rewards add no facts. Take a model that knows this corpus, or first train one on it."
    check_rewards_differ(training, "factuality", advice, reward=settings.reward, **models)
    training.evaluate("before", **models)
    training.stage(
        "factuality",
        settings.steps,
        grpo_learner(training, settings),
        training.batches(runner),
        describe=_mean_counts,
    )
    training.evaluate("after", **models)


def _mean_counts(episodes: Sequence[Episode]) -> dict[str, float]:
    return {name: fmean(episode.info[name] for episode in episodes) for name in _LOGGED}


recipe = Recipe(
    run, Settings, env="Factuality-v0", only_env=True, sets_arguments=("embedding", "entailment", "reward")
)
