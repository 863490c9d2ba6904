"""HERO (arXiv:2510.07242): GRPO on a reward model's scores, kept inside the bands that a verifier sets."""

from collections.abc import Sequence
from typing import Any

from pydantic import Field, model_validator

from spicegym.agents import Hero
from spicegym.agents.learners.critic import DESCRIPTION, WEIGHTS
from spicegym.agents.learners.pairs import best_and_worst
from spicegym.episode import Episode, by_group
from spicegym.errors import InputError
from spicegym.llm.settings import ModelSettings
from spicegym.llm.small_models import load_scorer
from spicegym.recipes import j1
from spicegym.training import offline, premises, stages
from spicegym.training.loop import Training
from spicegym.training.recipe import MATHS, Recipe, for_small_model
from spicegym.training.stages import train_grpo

_OF_A_NEW_REWARD_MODEL = ("collected_tasks", "reward_model_steps", "reward_model_learning_rate")
_PAIRS_A_STEP = 8
_CRITIC_LOSS: dict[str, Any] = {"beta": 5.0, "nll_weight": 1.0}
"""Its values are means over tokens, so they need a steep loss. The likelihood keeps right replies up."""


class Settings(j1.PairSettings):
    reward_model: str = ""
    """A sequence classifier that scores replies, or file.py:function. By default, one is trained."""
    reward_model_steps: int = Field(30, ge=1)
    """Steps in which a new reward model learns the verifier's order of the policy's own replies."""
    reward_model_learning_rate: float = Field(1e-5, gt=0)
    """A new reward model's learning rate."""
    premise_tasks: int = Field(64, ge=1)
    alpha: float = 0.05
    """Wrong replies get rewards within this of 0."""
    beta: float = 0.05
    """Right replies get rewards within this of 1. With alpha, it must sum to under 1."""
    min_weight: float = 0.4
    """The weight of a group whose scores hardly differ."""
    max_weight: float = 3.0
    """The weight of a group whose scores differ widely."""
    steepness: float = Field(6.0, ge=0)
    """The slope of the sigmoid from min_weight to max_weight. It depends on the scale of the scores."""

    @model_validator(mode="after")
    def _keep_the_bands(self) -> "Settings":
        if self.normalise_advantages or self.pass_k > 1:
            raise InputError("normalise_advantages and pass_k would undo HERO's bands. Leave them out.")
        if self.resample_rounds:
            raise InputError("HERO learns from groups of equal rewards too. Drop resample_rounds.")
        if self.reward_model:
            self.refuse_unused(_OF_A_NEW_REWARD_MODEL, "reward_model is used as it is, and none is trained.")
        return self


def run(training: Training, settings: Settings) -> None:
    memory = training.position.memory
    given = settings.reward_model and load_scorer(settings.reward_model, **settings.part(ModelSettings))
    start = stages.warm_up_on_expert(training, settings)
    if not given and not training.has_begun("hero"):
        train_reward_model(training, settings, start)
    hero = Hero(
        given or stages.open_critic(training, training.folder.path),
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

    premises.check_premise(
        training,
        "hero",
        "the share of pairs that the reward model orders",
        lambda: premises.in_order(
            premises.sample(training, settings.attempts, after=settings.collected_tasks), hero.scores
        ),
        above=0.5,
        advice="It alone orders a group that is all wrong. Name a reward_model that knows these tasks, or "
        "train one on more collected_tasks. If the interval is wide, raise premise_tasks.",
    )
    training.evaluate("before")
    train_grpo(training, settings, "hero", transform=hero, describe=score)
    training.evaluate("after")


def train_reward_model(training: Training, settings: Settings, start: str) -> None:
    """A critic, as in SWEET-RL. It reads any hidden answer, so it can tell a near miss from nonsense."""
    groups, _ = offline.record(training, settings.collected_tasks, 0, settings.attempts)
    if not (useful := list(filter(best_and_worst, groups))):
        raise InputError(
            "No task got both a better and a worse reply, so no reward model can be trained. "
            "Name a reward_model, or start a new run with more warmup_steps or easier tasks."
        )
    options = {"start": start, "sees_hidden": any(group[0].hidden for group in useful), **_CRITIC_LOSS}
    options |= {"learning_rate": settings.reward_model_learning_rate, "pairs": best_and_worst}
    stages.fit_critic(training, "reward model", settings.reward_model_steps, useful, _PAIRS_A_STEP, **options)


recipe = Recipe(
    run,
    Settings,
    env=MATHS,
    writes=(offline.COLLECTED, WEIGHTS, DESCRIPTION),
    defaults=for_small_model(
        steps=20,
        tasks_per_step=8,
        learning_rate=4e-5,
        collected_tasks=128,
        reward_model_steps=8,
        reward_model_learning_rate=4e-5,
    ),
)
