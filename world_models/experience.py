"""What an experience model is, the simplest one, and the measure of how far one can be trusted."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Awaitable, Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Self, TypeVar

from spicegym.arguments import check_whole
from spicegym.concurrency import gather, run_sync
from spicegym.episode import Episode, clusters_of
from spicegym.errors import InfrastructureError, InputError
from spicegym.intervals import interval
from spicegym.text import words
from spicegym.world_models.buffer import ReplayBuffer
from spicegym.world_models.transitions import Result, Situation, Transition, transitions_of


class MalformedPredictionError(InfrastructureError):
    """No try gave a prediction that can be used."""


class ExperienceModel(ABC):
    """Predicts what an action leads to. Calls that are awaited together may be batched."""

    def __init__(self, buffer: ReplayBuffer) -> None:
        if not isinstance(buffer, ReplayBuffer):
            raise InputError(f"Expected a ReplayBuffer, not {buffer!r:.60}. ReplayBuffer.load opens a file.")
        self.buffer = buffer

    @abstractmethod
    async def predict(self, situation: Situation) -> Result:
        """What `situation.action` leads to. A subclass writes this."""

    def __deepcopy__(self, memo: object) -> Self:
        return self


class RetrievalExperience(ExperienceModel):
    """Gives the result of the most similar real transition, unchanged. It is the baseline."""

    async def predict(self, situation: Situation) -> Result:
        if not (found := self.buffer.search(situation, 1)):
            raise InputError("The buffer holds no real transition to predict from. Add recorded episodes.")
        return found[0].result


T = TypeVar("T")
R = TypeVar("R")
_TOLERANCE = 0.01  # A language model writes a reward to two digits.


@dataclass(frozen=True)
class Share:
    """A mean over `count` transitions and its 95% interval, clustered by source. NaN for none."""

    mean: float
    ci95: tuple[float, float]
    count: int

    def __str__(self) -> str:
        return f"{self.mean:.1%} ({self.ci95[0]:.1%} to {self.ci95[1]:.1%}) of {self.count:,}"


@dataclass(frozen=True)
class Fidelity:
    """A malformed prediction counts as wrong, and as a reward of 0."""

    observation: Share
    """The next observation is exact, but for white space."""
    observation_f1: Share
    """The overlap of its words with the real one's."""
    done: Share
    reward: Share
    final_reward: Share
    """The reward is right, of the steps that ended an episode."""
    false_success: Share
    """It calls a wrong ending a success."""
    overpaid: Share
    """It rewards a wrong ending more than the real environment did."""
    missed_success: Share
    """It calls a right ending anything else."""
    malformed: Share
    seen: Share
    """The task is in the model's buffer, and so is not held out."""

    def __str__(self) -> str:
        return "\n".join(f"{name}: {share}" for name, share in vars(self).items())


def measure(model: ExperienceModel, episodes: Iterable[Episode], *, concurrency: int = 64) -> Fidelity:
    """Predict each step of some real episodes from its real history, and compare.

    It gives the shares `observation`, `observation_f1`, `done`, `reward`, `final_reward`, `false_success`,
    `overpaid`, `missed_success`, `malformed` and `seen`, each with a `mean` and a `ci95`.
    """
    played = list(episodes)
    steps, clusters = list[Transition](), list[Hashable]()
    for episode, cluster in zip(played, clusters_of(played), strict=True):
        steps += (own := transitions_of(episode))
        # Episodes of several runs may number different tasks alike.
        clusters += [cluster if isinstance(cluster, tuple) else step.situation.task for step in own]
    if not steps or any(step.dreamed for step in steps):
        raise InputError("An experience model is measured on one or more real episodes, and no dreamed ones.")

    async def predict(step: Transition) -> Result | None:
        try:
            return await model.predict(step.situation)
        except MalformedPredictionError:
            return None

    guesses = run_sync(map_limited(predict, steps, check_whole("concurrency", concurrency, least=1)))
    metrics = [_metrics(step.result, guess) for step, guess in zip(steps, guesses, strict=True)]
    for step, metric in zip(steps, metrics, strict=True):
        metric["seen"] = step.situation.task in model.buffer.regularities.tasks
    return Fidelity(**{name: _share(clusters, [metric[name] for metric in metrics]) for name in metrics[0]})


async def map_limited(
    function: Callable[[T], Awaitable[R]], items: Sequence[T], at_once: int = 32
) -> list[R]:
    """`function` of each item, in order, with at most `at_once` calls under way."""
    waiting, results = enumerate(items), dict[int, R]()

    async def work() -> None:
        for index, item in waiting:
            results[index] = await function(item)

    await gather(work() for _ in range(at_once))
    return [results[index] for index in range(len(items))]


def _metrics(real: Result, guess: Result | None) -> dict[str, float | None]:
    """None where a metric does not cover this step."""
    is_wrong_ending = real.done and not real.success
    right_reward = guess is not None and abs(guess.reward - real.reward) <= _TOLERANCE
    claims_success = guess is not None and guess.success
    overpays = guess is not None and guess.reward > real.reward + _TOLERANCE
    return {
        "observation": guess is not None and guess.observation.split() == real.observation.split(),
        "observation_f1": 0.0 if guess is None else _f1(real.observation, guess.observation),
        "done": guess is not None and guess.done == real.done,
        "reward": right_reward,
        "final_reward": right_reward if real.done else None,
        "false_success": claims_success if is_wrong_ending else None,
        "overpaid": overpays if is_wrong_ending else None,
        "missed_success": not claims_success if real.success else None,
        "malformed": guess is None,
    }


def _f1(real: str, guess: str) -> float:
    first, second = Counter(words(real)), Counter(words(guess))
    total = first.total() + second.total()
    return 2 * (first & second).total() / total if total else 1.0


def _share(clusters: Sequence[Hashable], metrics: Sequence[float | None]) -> Share:
    kept = [(float(m), cluster) for cluster, m in zip(clusters, metrics, strict=True) if m is not None]
    if not kept:
        return Share(math.nan, (math.nan, math.nan), 0)
    values, own = zip(*kept, strict=True)
    return Share(fmean(values), interval(values, own), len(values))
