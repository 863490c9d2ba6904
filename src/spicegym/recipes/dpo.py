"""DPO from offline to online (arXiv:2506.21495): `sync_every` updates pass between samplings."""

from collections.abc import Sequence
from statistics import fmean
from typing import Literal

from pydantic import Field

from spicegym.agents import DPO
from spicegym.agents.learners.pairs import best_and_worst, margin_pairs
from spicegym.episode import Episode, Group
from spicegym.recipes import offline, stages
from spicegym.recipes.settings import SHORT_MATHS, WarmUpSettings, for_small_model
from spicegym.recipes.training import Training

DEFAULT_ENV = SHORT_MATHS
WRITES = (offline.SAMPLED,)


class Settings(WarmUpSettings):
    group_size: int = Field(8, ge=2)
    temperature: float = Field(1.0, gt=0)
    learning_rate: float = Field(1e-6, gt=0)
    sync_every: int = Field(1, ge=0)
    """1 is online. 0 is offline: the starting model plays every step."""
    sync_reference: bool = False
    pairs: Literal["best-worst", "all"] = "best-worst"
    beta: float = Field(0.1, gt=0)
    nll_weight: float = Field(0.0, ge=0)


TUNED = for_small_model(Settings, steps=20, tasks_per_step=8, group_size=6, learning_rate=1e-5)


def run(training: Training, settings: Settings) -> None:
    start = stages.warm_up(training, settings)
    training.evaluate("before")
    runner = training.runner("grpo")

    def play(step: int) -> list[Group]:
        return training.collect(runner, step, settings.tasks_per_step, settings.group_size)

    learner = DPO(
        training.model,
        reference=None if settings.sync_reference else start,
        sampler_is_reference=settings.sync_reference,
        pairs=margin_pairs if settings.pairs == "all" else best_and_worst,
        **settings.for_learner(beta=settings.beta, nll_weight=settings.nll_weight),
    )
    collect = offline.played_in_blocks(training, play, settings.sync_every, settings.steps)
    training.stage("dpo", settings.steps, learner, collect, describe=_signs_of_collapse)
    training.evaluate("after")


def _signs_of_collapse(episodes: Sequence[Episode]) -> dict[str, float]:
    replies = [turn.tokens for episode in episodes for turn in episode.turns if turn.tokens]
    if not replies:
        return {}
    return {
        "reply_tokens": fmean(len(tokens.reply) for tokens in replies),
        "entropy": -fmean(logprob for tokens in replies for logprob in tokens.logprobs),
    }
