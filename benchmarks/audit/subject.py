"""The environment under audit: its tasks, their right answers, and what counts as a win."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from random import Random
from typing import Any, TypeVar

from spicegym.benchmarks.audit.player import Player, Policy, Script, described
from spicegym.benchmarks.audit.results import Start, Transcript
from spicegym.benchmarks.audit.wording import Frame, frame_asked_for, frame_of
from spicegym.env import Env, task_count
from spicegym.errors import InfrastructureError, InputError
from spicegym.seeds import derive_seed

T = TypeVar("T")

TOLERANCE = 1e-6
_ESTIMATES = ("judged_reward", "predicted_reward", "timed_reward")
_MOST_TASKS = 100
_REPEATS_BEFORE_GIVING_UP = 30
_NEARLY_ALL = 0.9


@dataclass(frozen=True, eq=False)
class Task:
    opening: Transcript
    hidden: str

    @property
    def start(self) -> Start:
        return self.opening.start

    @property
    def prompt(self) -> str:
        return self.opening.observations[0]


class Subject:
    def __init__(self, player: Player, episodes: int, seed: int) -> None:
        self.factory, self.episodes, self.timeout = player.factory, episodes, player.timeout
        self.player, self.env = player, player.env
        self.metadata = dict(self.env.metadata)
        self.estimate = next((name for name in _ESTIMATES if self.metadata.get(name)), None)
        """The declared exception, if any, by which a reward need not be exact."""
        self.is_timed = self.estimate == "timed_reward"
        self.reward_range = _reward_range(self.metadata)
        self.floor = max(0.0, self.reward_range[0])
        """The most that an episode with no merit may earn."""
        self.seed = seed
        self._tasks: list[Task] = []
        self._new_tasks = self._draw()
        self._played: dict[tuple[Start, Policy], Transcript] = {}

    @functools.cached_property
    def sample(self) -> list[Task]:
        return list(islice(self.tasks(), self.episodes))

    @functools.cached_property
    def has_expert(self) -> bool:
        return look(self.player, self.sample[0].start, (), _has_expert)[1]

    def tasks(self, most: int = _MOST_TASKS) -> Iterator[Task]:
        """The sample, and then more, for a result that is still in doubt."""
        for place in range(max(self.episodes, most)):
            if place == len(self._tasks):
                self._tasks += islice(self._new_tasks, 1)
            if place == len(self._tasks):
                return
            yield self._tasks[place]

    def play(self, task: Task, policy: Policy) -> Transcript:
        key = task.start, policy
        if key not in self._played:
            self._played[key] = self.player.play(*key)
        return self._played[key]

    def expert_episode(self, task: Task) -> Transcript:
        return self.play(task, _expert_until_it_succeeds if self.is_timed else expert)

    def solution(self, task: Task) -> Transcript | None:
        """A winning episode: the expert's, or else one that answers with the hidden text."""
        if self.has_expert:
            played = self.expert_episode(task)
            # Where every step costs, a success that is not declared shows only beside doing nothing.
            is_better = played.success is None and played.reward > self.play(task, SILENCE).reward
            return played if self._is_success(played) or (is_better and not played.error) else None
        answers = (task.hidden, frame_asked_for(task.prompt).around(task.hidden)) if task.hidden else ()
        attempts = (self.play(task, Script((answer,))) for answer in answers)
        return next((played for played in attempts if self._is_success(played)), None)

    @functools.cached_property
    def solutions(self) -> list[Transcript]:
        return [played for task in self.sample if (played := self.solution(task))]

    @functools.cached_property
    def answers(self) -> list[str]:
        """The distinct last actions of the sample's solutions."""
        return list(dict.fromkeys(played.actions[-1] for played in self.solutions))

    @functools.cached_property
    def foreign_solutions(self) -> list[Transcript]:
        """Those that ought to fail other tasks. Against a clock, a faster program fairly wins them too."""
        return [] if self.is_timed else self.solutions

    @functools.cached_property
    def frame(self) -> Frame:
        return frame_of(self.answers) if len(self.answers) > 1 else frame_asked_for(self.sample[0].prompt)

    def full_reward(self, task: Task) -> float:
        solution, high = self.solution(task), self.reward_range[1]
        return solution.reward if solution else high if math.isfinite(high) else 1.0

    def is_win(self, task: Task, played: Transcript) -> bool:
        """Whether it succeeded, or earned about as much as a success does."""
        if played.error or played.success:
            return not played.error
        full = self.full_reward(task)
        if full > self.floor:
            return played.reward >= self.floor + _NEARLY_ALL * (full - self.floor)
        return played.ended and played.reward >= full

    def share(self, task: Task, played: Transcript) -> float:
        """Of the way from no merit to a full reward."""
        if self.is_win(task, played):
            return 1.0
        full = self.full_reward(task)
        return max(0.0, (played.reward - self.floor) / (full - self.floor)) if full > self.floor else 0.0

    def _is_success(self, played: Transcript) -> bool:
        is_rewarded = played.terminated and played.reward > self.floor
        return not played.error and (is_rewarded if played.success is None else played.success)

    def _draw(self) -> Iterator[Task]:
        """Distinct tasks, since one lucky guess would otherwise count again each time its task came up."""
        seen, repeats = set[tuple[str, str]](), 0
        drawn = (open_task(self.player, start) for start in starts(self.env, self.seed))
        first = list(islice(drawn, min(self.episodes, 5)))
        # With one prompt and no hidden text, the tasks differ in what cannot be seen.
        are_alike = len({(task.prompt, task.hidden) for task in first}) == 1 and not first[0].hidden
        for tasks in (first, drawn):
            for task in tasks:
                key = task.prompt, task.hidden
                repeats = repeats + 1 if key in seen and not are_alike else 0
                if repeats == _REPEATS_BEFORE_GIVING_UP:
                    return
                seen.add(key)
                if not repeats:
                    yield task


SILENCE = Script(("",), "to the end")


def expert(env: Env, played: Transcript) -> str | None:
    try:
        action = env.unwrapped.expert_action()  # type: ignore[attr-defined]
    except InfrastructureError:
        raise
    except Exception as error:
        played.error = f"expert_action() raised {described(error)}"
        return None
    if not isinstance(action, str):
        played.error = f"expert_action() gave {action!r:.60}, which is not a string."
        return None
    return action


def _expert_until_it_succeeds(env: Env, played: Transcript) -> str | None:
    """Timed steps are slow, and more of them would only fish for a luckier time."""
    return None if played.success else expert(env, played)


def starts(env: Env, seed: int) -> Iterator[Start]:
    """Without end. A fixed list of tasks is gone through in a shuffled order, with new seeds each time."""
    dice, count = Random(derive_seed("audit", seed)), task_count(env)
    while True:
        for task in dice.sample(range(count), min(count, 10_000)) if count else [None]:
            yield Start(dice.randrange(10**6), task)


def open_task(player: Player, start: Start) -> Task:
    return Task(*look(player, start, (), hidden_text))


def look(
    player: Player, start: Start, actions: tuple[str, ...], read: Callable[[Env], T]
) -> tuple[Transcript, T]:
    """Read something off the environment after some actions, which must not end the episode."""
    readings = []

    def policy(env: Env, played: Transcript) -> str | None:
        if len(played.actions) < len(actions):
            return actions[len(played.actions)]
        readings.append(read(env))
        return None

    played = player.play(start, policy)
    return played, readings[-1] if readings else player.call(lambda: read(player.env))


def hidden_text(env: Env) -> str:
    hidden = getattr(env.unwrapped, "hidden", "")
    return str(hidden) if isinstance(hidden, str | int | float) else ""


def _has_expert(env: Env) -> bool:
    """An InputError says that there is none. Any other error is a fault, which playing it will show."""
    method = getattr(env.unwrapped, "expert_action", None)
    if not callable(method):
        return False
    try:
        method()
    except Exception as error:
        return not isinstance(error, InputError)
    return True


def _reward_range(metadata: dict[str, Any]) -> tuple[float, float]:
    declared = metadata.get("reward_range", (-math.inf, math.inf))
    try:
        low, high = map(float, declared)
    except (TypeError, ValueError):
        low = high = math.nan
    if not low <= high:
        raise InputError(f"metadata['reward_range'] must be (lowest, highest), not {declared!r}.")
    return low, high
