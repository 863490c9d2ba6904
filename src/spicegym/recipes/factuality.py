"""Learning to Reason for Factuality (arXiv:2508.05618): GRPO on long answers, checked claim by claim.

`reward=precision` is the control, which trains on the share of supported claims alone.
"""

from collections.abc import Sequence
from statistics import fmean
from typing import Literal

from pydantic import Field

from spicegym.episode import Episode
from spicegym.recipes import grpo
from spicegym.recipes.settings import RLSettings
from spicegym.recipes.training import Training

ENV = DEFAULT_ENV = "Factuality-v0"
OWN_ARGUMENTS = ("embedding", "entailment", "reward")
_LOGGED = ("claims", "supported", "counted", "off_topic", "repeated", "wins")


class Settings(RLSettings):
    steps: int = Field(8, ge=0)
    max_new_tokens: int = Field(40, ge=1)
    temperature: float = Field(0.7, gt=0)
    learning_rate: float = Field(4e-5, gt=0)
    eval_episodes: int = Field(24, ge=0)
    embedding: str = "sentence-transformers/all-MiniLM-L6-v2"
    entailment: str = ""
    """An empty name leaves that part to the environment's judge, or to its default."""
    reward: Literal["full", "precision"] = "full"


def run(training: Training, settings: Settings) -> None:
    models = {"embedding": settings.embedding, "entailment": settings.entailment}
    runner = training.runner("factuality", None, reward=settings.reward, **models)
    training.evaluate("before", **models)
    training.stage(
        "factuality",
        settings.steps,
        grpo.make_learner(training, settings),
        lambda step: training.collect(runner, step, settings.tasks_per_step, settings.group_size),
        describe=_mean_counts,
    )
    training.evaluate("after", **models)


def _mean_counts(episodes: Sequence[Episode]) -> dict[str, float]:
    return {name: fmean(episode.info[name] for episode in episodes) for name in _LOGGED}
