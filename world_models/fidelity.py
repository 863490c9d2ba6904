"""How far an experience model can be trusted."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

from spicegym.arguments import check_whole
from spicegym.concurrency import gather, run_sync
from spicegym.episode import Episode, clusters_of
from spicegym.errors import InputError
from spicegym.intervals import interval
from spicegym.world_models.experience import ExperienceModel, MalformedPredictionError
from spicegym.world_models.transitions import Result, Transition, transitions_of, words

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
    """A malformed prediction counts as wrong, and as paying nothing."""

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
    """It pays a wrong ending more than the real environment did."""
    missed_success: Share
    """It calls a right ending anything else."""
    malformed: Share
    seen: Share
    """The task is in the model's buffer, and so is not held out."""

    def __str__(self) -> str:
        return "\n".join(f"{name}: {share}" for name, share in vars(self).items())


def measure(model: ExperienceModel, episodes: Iterable[Episode], *, concurrency: int = 64) -> Fidelity:
    """Predict each step of some real episodes from its real history, and compare."""
    played = list(episodes)
    steps, clusters = list[Transition](), list[Hashable]()
    for episode, cluster in zip(played, clusters_of(played), strict=True):
        steps += (own := transitions_of(episode))
        # Episodes of several runs may number different tasks alike.
        clusters += [cluster if isinstance(cluster, tuple) else step.situation.task for step in own]
    if not steps or any(step.dreamed for step in steps):
        raise InputError("An experience model is measured on one or more real episodes, and no dreamed ones.")
    guesses = run_sync(_predict_all(model, steps, check_whole("concurrency", concurrency, least=1)))
    marks = [_marks(step.result, guess) for step, guess in zip(steps, guesses, strict=True)]
    for step, mark in zip(steps, marks, strict=True):
        mark["seen"] = step.situation.task in model.buffer.regularities.tasks
    return Fidelity(**{name: _share(clusters, [mark[name] for mark in marks]) for name in marks[0]})


async def _predict_all(
    model: ExperienceModel, steps: Sequence[Transition], at_once: int
) -> list[Result | None]:
    guesses: list[Result | None] = [None] * len(steps)
    waiting = iter(enumerate(steps))

    async def keep_predicting() -> None:
        for index, step in waiting:
            try:
                guesses[index] = await model.predict(step.situation)
            except MalformedPredictionError:
                continue

    await gather(keep_predicting() for _ in range(at_once))
    return guesses


def _marks(real: Result, guess: Result | None) -> dict[str, float | None]:
    """None where a figure does not cover this step."""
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


def _share(clusters: Sequence[Hashable], marks: Sequence[float | None]) -> Share:
    kept = [(float(m), cluster) for cluster, m in zip(clusters, marks, strict=True) if m is not None]
    if not kept:
        return Share(math.nan, (math.nan, math.nan), 0)
    values, own = zip(*kept, strict=True)
    return Share(fmean(values), interval(values, own), len(values))
