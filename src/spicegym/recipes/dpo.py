"""DPO from offline to online (arXiv:2506.21495): `sync_every` updates pass between samplings."""

from typing import Literal

from pydantic import Field

from spicegym.agents import DPO
from spicegym.agents.learners.pairs import best_and_worst, margin_pairs
from spicegym.training import offline, premises, stages
from spicegym.training.loop import Training
from spicegym.training.recipe import MATHS, Recipe, for_small_model
from spicegym.training.settings import ExpertWarmUpSettings, PremiseSettings


class Settings(ExpertWarmUpSettings, PremiseSettings):
    group_size: int = Field(8, ge=2)
    temperature: float = Field(1.0, gt=0)
    learning_rate: float = Field(1e-6, gt=0)
    sync_every: int = Field(1, ge=0)
    """Updates between samplings. 1 is online, and 0 offline: the starting model plays every step."""
    sync_reference: bool = False
    """The reference is whichever weights drew the replies, in place of the starting model."""
    pairs: Literal["best-worst", "all"] = "best-worst"
    """One pair a group, or every two episodes whose rewards differ."""
    beta: float = Field(0.1, gt=0)
    """DPO's beta."""
    nll_weight: float = Field(0.0, ge=0)
    """The weight of the chosen reply's negative log-likelihood, in DPO's loss."""


def run(training: Training, settings: Settings) -> None:
    start = stages.warm_up_on_expert(training, settings)
    premises.check_rewards_differ(training, "dpo")
    training.evaluate("before")
    play = training.batches(training.runner())
    learner = DPO(
        training.model,
        reference=None if settings.sync_reference else start,
        sampler_is_reference=settings.sync_reference,
        pairs=margin_pairs if settings.pairs == "all" else best_and_worst,
        **settings.for_learner(beta=settings.beta, nll_weight=settings.nll_weight),
    )
    collect = offline.played_in_blocks(training, play, settings.sync_every, settings.steps)
    training.stage("dpo", settings.steps, learner, collect)
    training.evaluate("after")


recipe = Recipe(
    run,
    Settings,
    env=MATHS,
    writes=(offline.SAMPLED,),
    defaults=for_small_model(steps=20, tasks_per_step=8, group_size=6, learning_rate=1e-5),
)
