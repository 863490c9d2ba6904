"""What an evaluation plays, and how. Tasks that the model was trained on stay out of its score."""

import logging
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self, get_args

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from spicegym.agents.rollout.play import Assignment, opened
from spicegym.arguments import check_choice
from spicegym.env import task_count
from spicegym.episode import Episode
from spicegym.errors import InputError
from spicegym.factory import EnvFactory
from spicegym.llm.settings import ModelSettings
from spicegym.runs.config import anchored, with_anchors
from spicegym.runs.held_out import was_trained_on
from spicegym.seeds import short_seed
from spicegym.settings import AgentSettings
from spicegym.tasks import Split

EPISODES_IF_ENDLESS = 200
TASK_FILES = ("tasks", "corpus", "episodes")
_BY_NAME = "To score them all the same, set allow_trained_tasks=true."
_log = logging.getLogger("spicegym")


def as_names(value: object) -> object:
    """A list, from a text with commas."""
    return [name.strip() for name in value.split(",") if name.strip()] if isinstance(value, str) else value


class EvalSettings(AgentSettings, ModelSettings):
    """The settings of an evaluation."""

    temperature: float = Field(0.0, ge=0)
    """0 is greedy. With several samples, the default is 1."""
    critic: str | None = None
    """A sweet-rl run, whose critic picks a reply. It reads the answer, so the score is not the model's."""
    best_of: int = Field(1, ge=1)
    """Replies that the critic picks among at each turn. All but the first are sampled."""
    aggregate: Literal["vote", "reward-model", "aggregator"] | None = None
    """At each turn, play the commonest answer of `candidates`, a reward model's choice, or a review."""
    candidates: int = Field(8, ge=2)
    """Replies to aggregate. If the run is greedy, all but the first are drawn at temperature 1."""
    reward_model: str | None = None
    """For aggregate=reward-model: a sequence classifier's name or folder, or file.py:function."""
    aggregator: str | None = None
    """For aggregate=aggregator: the model that reviews the candidates. By default, the agent."""
    rounds: int = Field(1, ge=1)
    """Rounds of review. Each but the last writes new candidates."""
    allow_trained_tasks: bool = False
    """Score tasks though the model was trained on them."""
    by: Annotated[list[str], BeforeValidator(as_names)] = Field(default=[], exclude=True)
    """Columns to give scores by. It changes no episode, so it is not stored."""

    @model_validator(mode="after")
    def _check_best_of(self) -> Self:
        if (self.critic is None) != (self.best_of == 1):
            raise InputError("critic and best_of go together: a sweet-rl run's folder, and 2 or more.")
        return self

    @model_validator(mode="after")
    def _check_aggregation(self) -> Self:
        if self.aggregate and self.critic:
            raise InputError("A critic and aggregate are two ways to choose a reply. Give one.")
        if (self.aggregate == "reward-model") != (self.reward_model is not None):
            raise InputError("aggregate=reward-model and reward_model=NAME go together.")
        if self.aggregate != "aggregator" and (self.aggregator or self.rounds > 1):
            raise InputError("aggregator and rounds need aggregate=aggregator.")
        if not self.aggregate and self.candidates != EvalSettings.model_fields["candidates"].default:
            raise InputError("candidates needs aggregate: vote, reward-model or aggregator.")
        return self


@dataclass(frozen=True)
class Plan:
    factory: EnvFactory
    num_tasks: int | None
    episodes: int
    samples: int
    """How often each of the `episodes` is played."""
    settings: EvalSettings

    @classmethod
    def checked(
        cls, factory: EnvFactory, episodes: int | None, samples: int, settings: Mapping[str, Any]
    ) -> "Plan":
        """Opens the environment, so that a bad argument or file is reported before a model is downloaded."""
        parsed, env = EvalSettings.parse(with_temperature(settings, samples)), factory()
        num_tasks = task_count(env)
        env.close()
        return cls(factory, num_tasks, episodes or num_tasks or EPISODES_IF_ENDLESS, samples, parsed)

    def as_config(self) -> dict[str, Any]:
        """Paths are written in full, so that the run can be scored again from any directory."""
        name, arguments = self.factory.name, self.factory.arguments
        return {
            "env": anchored(name) if ":" in name else name,
            "episodes": self.episodes,
            "samples": self.samples,
            "num_tasks": self.num_tasks or "endless",
            "env_args": with_anchors(arguments),
            "settings": self.settings.stored(),
        }


def with_temperature(settings: Mapping[str, Any], samples: int | None) -> dict[str, Any]:
    """Greedy tries would all be alike."""
    return {"temperature": 1.0, **settings} if samples and samples > 1 else dict(settings)


def assignments(num_tasks: int | None, seed: int, count: int, samples: int) -> list[Assignment]:
    """The suites' tasks and the pairing of old runs with new ones depend on this never changing."""
    tasks: list[int | None] = [None] * count
    if num_tasks:
        rounds, extra = divmod(count, num_tasks)
        sample = np.random.default_rng(short_seed(seed, "sample")).choice(num_tasks, extra, replace=False)
        # Neighbours play together, and tend to share a passage.
        tasks = [*sorted([*sample.tolist(), *(list(range(num_tasks)) * rounds if rounds else [])])]
    return [
        Assignment(f"eval-{i}", task, short_seed(seed, "eval", i), member)
        for i, task in enumerate(tasks)
        for member in range(samples)
    ]


def on_split(factory: EnvFactory, split: str | None) -> EnvFactory:
    given = factory.arguments.get("split")
    if split and given and split != given:
        raise InputError(f"The split is given twice, as {split!r} and as {given!r}.")
    if split:
        check_choice("split", split, get_args(Split))
    inner = factory.arguments.get("env_args")
    arguments = {**(inner if isinstance(inner, Mapping) else {}), **factory.arguments}
    has_own_tasks = any(arguments.get(key) is not None for key in TASK_FILES)
    return factory.given(split=split or given or ("all" if has_own_tasks else "test"))


def refuse_trained_tasks(plan: Plan, model: str, keys: Set[int], part: str = "") -> None:
    """Asking for the training split by its name is allowed, as that is how episodes are recorded.

    `part` is the plan's name in a suite.
    """
    split, name = plan.factory.arguments.get("split"), part or plan.factory.name
    if not keys or plan.settings.allow_trained_tasks or split == "train":
        return
    work = assignments(plan.num_tasks, plan.settings.seed, plan.episodes, samples=1)
    episodes = opened(plan.factory, [(each.task, each.seed) for each in work], plan.settings.step_timeout)
    count = sum(_are_trained(episodes, keys))
    if count and plan.num_tasks == 1:  # Fitting a single task is a test of the learner, and no benchmark.
        _log.warning(f"{model} was trained on the only task of {name}, so this is no held-out score.")
    elif count:
        advice = "Pass --split test" if split == "all" and not part else "Evaluate it on other tasks"
        raise InputError(
            f"{model} was trained on {count} of these {len(episodes)} tasks of {name}. {advice}. {_BY_NAME}"
        )


def without_trained_tasks(episodes: Sequence[Episode], keys: Set[int]) -> list[Episode]:
    """For a run's own measurements, where a refusal would cost it the model that it has trained."""
    kept = [e for e, is_trained in zip(episodes, _are_trained(episodes, keys), strict=True) if not is_trained]
    if count := len(episodes) - len(kept):
        _log.warning(
            f"{count} of {len(episodes)} episodes were on tasks that the model was trained on, "
            f"and are left out of its held-out result. {_BY_NAME}"
        )
    return kept


def _are_trained(episodes: Sequence[Episode], keys: Set[int]) -> list[bool]:
    """Where different tasks or seeds all open alike, as in a guessing game, the opening names no task."""
    places = {episode.seed if episode.task is None else episode.task for episode in episodes}
    are_alike = len(places) > 1 and len({e.turns[0].observation for e in episodes if e.turns}) == 1
    return [not are_alike and was_trained_on(episode, keys) for episode in episodes]
