"""ParaGator (arXiv:2603.18886): one model proposes for pass@k, and aggregates its proposals for pass@1."""

from collections.abc import Sequence
from statistics import fmean

from pydantic import Field, model_validator

from spicegym.agents import centred, normalised, pass_at_k
from spicegym.agents.aggregation import Aggregated
from spicegym.agents.rollout.play import Assignment
from spicegym.episode import Episode, Group, by_group, scored
from spicegym.errors import InputError
from spicegym.recipes import grpo
from spicegym.training import premises, stages
from spicegym.training.loop import Training
from spicegym.training.recipe import MATHS, Recipe, for_small_model
from spicegym.training.settings import PremiseSettings
from spicegym.training.stages import grpo_learner


class Settings(grpo.Settings, PremiseSettings):
    pass_k: int = Field(4, ge=1)
    candidates: int = Field(4, ge=2)
    """Proposals in a pool."""
    rounds: int = Field(2, ge=0)
    """Rounds of aggregation, in the last evaluation."""

    @model_validator(mode="after")
    def _pools_come_from_a_group(self) -> "Settings":
        if self.candidates > self.group_size:
            raise InputError(f"A pool of {self.candidates} candidates needs a group_size of as many or more.")
        return self


def run(training: Training, settings: Settings) -> None:
    stages.warm_up_on_expert(training, settings)
    premises.check_rewards_differ(training, "paragator")
    training.evaluate("before")
    train(training, settings)
    if settings.rounds:
        agent = Aggregated(training.model, settings.candidates, training.model, settings.rounds)
        training.evaluate("aggregated", agent)
    training.evaluate("after")


def train(training: Training, settings: Settings) -> None:
    propose = training.batches(training.runner())
    aggregate = stages.built_on("Aggregate-v0", training.train_env, candidates=settings.candidates)
    with stages.playing(training, aggregate, validated=False):
        aggregating = training.runner("aggregate")

    def collect(step: int) -> list[Group]:
        proposals = list(propose(step)[: settings.tasks_per_step])
        work = [
            Assignment(f"{pool[0].group}/pool", pool[0].task, pool[0].seed or 0, member, {"episodes": pool})
            for pool in filter(None, map(scored, proposals))
            for member in range(settings.group_size)
        ]
        return proposals + by_group(aggregating.play(work))

    def advantages(group: Group) -> list[float]:
        rewards = [episode.reward for episode in group]
        if settings.normalise_advantages:  # Only with pass_k=1, which is plain centring.
            return normalised(rewards)
        return centred(rewards) if group[0].role == "aggregator" else pass_at_k(rewards, settings.pass_k)

    def describe(episodes: Sequence[Episode]) -> dict[str, float]:
        reviews = [episode for episode in episodes if episode.role == "aggregator"]
        return {"aggregator_reward": fmean(review.reward for review in reviews)} if reviews else {}

    learner = grpo_learner(training, settings, transform=advantages, advantage=list)
    training.stage("paragator", settings.steps, learner, collect, describe=describe)


recipe = Recipe(run, Settings, env=MATHS, defaults=for_small_model(steps=16, learning_rate=3e-5))
