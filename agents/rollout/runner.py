"""Many episodes at once. Each advances alone, and the model batches their calls."""

import asyncio
import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from spicegym.agents.rollout.driver import Driver, HungError
from spicegym.agents.rollout.play import play
from spicegym.arguments import check_whole
from spicegym.concurrency import gather, run_sync
from spicegym.episodes import Episode, Group
from spicegym.errors import ContextOverflowError, InfrastructureError, InputError
from spicegym.factory import EnvFactory, EnvSource, task_count
from spicegym.llm.specs import ModelSource, load
from spicegym.model import playing
from spicegym.seeds import derive_seed
from spicegym.settings import PlaySettings

_log = logging.getLogger("spicegym")
_FIRST_RETRY_SECONDS = 0.1


@dataclass(frozen=True)
class Assignment:
    """One episode to play."""

    group: str
    task: int | None
    seed: int
    member: int = 0


class Runner:
    """Plays `env` with `model`. `settings` are those of every run, such as `max_new_tokens` and `seed`."""

    def __init__(
        self,
        env: EnvSource,
        model: ModelSource,
        *,
        env_args: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> None:
        self._settings = PlaySettings.parse(settings)
        self._factory = EnvFactory(env, env_args)
        # Opened before the model, so that a bad argument or file is reported at once.
        self._idle = [run_sync(self._open())]
        self.num_tasks = task_count(self._idle[0].env)
        self.model = load(model)
        self.groups_drawn = 0
        """Tasks and seeds follow from this count alone, so setting it resumes a run."""

    def collect(self, tasks: int, group_size: int = 1, *, same_seed: bool = True) -> list[Group]:
        """Play `group_size` episodes on each of the next `tasks` tasks, in a shuffled order.

        Returns a group for each task, then the groups that other roles played inside those.
        With `same_seed=False` a group's episodes share the task but not the environment's seed.
        """
        check_whole("group_size", group_size, least=1)
        numbers = range(self.groups_drawn, self.groups_drawn + check_whole("tasks", tasks, least=1))
        episodes = self.play(
            [
                Assignment(str(number), self._task(number), self.seed_for(number, 0 if same_seed else i), i)
                for number in numbers
                for i in range(group_size)
            ]
        )
        self.groups_drawn = numbers.stop
        return by_group(episodes)

    def play(self, work: Sequence[Assignment], on_end: Callable[[], object] = lambda: None) -> list[Episode]:
        """The episodes, in order. Those that failed carry an `error` and no reward."""
        return run_sync(self._play_all(work, on_end))

    def seed_for(self, *parts: object) -> int:
        # 31 bits, which any library's generator takes.
        return derive_seed(self._settings.seed, *parts) >> 32

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close(wait=5)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _task(self, number: int) -> int | None:
        if not self.num_tasks:
            return None
        epoch, place = divmod(number, self.num_tasks)
        return int(_shuffled(self.num_tasks, self.seed_for("epoch", epoch))[place])

    async def _open(self) -> Driver:
        return await Driver.open(self._factory, self._settings.step_timeout)

    async def _play_all(self, work: Sequence[Assignment], on_end: Callable[[], object]) -> list[Episode]:
        waiting = iter(enumerate(work))
        played: dict[int, Episode] = {}
        causes: list[Exception] = []

        async def keep_playing() -> None:
            for index, assignment in waiting:
                played[index], cause = await self._play_with_retries(assignment)
                if cause is not None:
                    causes.append(cause)
                    self._stop_if_failing(causes, len(work))
                on_end()

        players = min(self._settings.concurrency, len(work))
        # One at a time: the first copy may fill a cache for the rest, and no episode's timing depends on it.
        while len(self._idle) < players:
            self._idle.append(await self._open())
        with playing(self.model, self._settings.sampling()):
            await gather(keep_playing() for _ in range(players))
        if causes:
            _log.warning(_describe(causes, len(work)))
        return [played[index] for index in range(len(work))]

    def _stop_if_failing(self, causes: list[Exception], total: int) -> None:
        """A task that is too long says nothing about the machinery, unless all of them are."""
        faults = [cause for cause in causes if not isinstance(cause, ContextOverflowError)]
        if len(faults) > self._settings.max_error_rate * total or (faults and len(causes) == total):
            raise InfrastructureError(f"Stopped: {_describe(faults, total)}") from faults[-1]
        if len(causes) == total:
            raise causes[-1]

    async def _play_with_retries(self, assignment: Assignment) -> tuple[Episode, Exception | None]:
        attempt = 0
        while True:
            episode = Episode(assignment.group, task=assignment.task, seed=assignment.seed)
            try:
                await self._play_once(episode, assignment.member)
                return episode, None
            except Exception as error:
                bound_to_repeat = isinstance(error, ContextOverflowError | HungError)
                if isinstance(error, InputError) and not bound_to_repeat:
                    raise
                if bound_to_repeat or attempt == self._settings.retries:
                    episode.error, episode.info, episode.children = f"{type(error).__name__}: {error}", {}, []
                    return episode, error
            await asyncio.sleep(_FIRST_RETRY_SECONDS * 2**attempt)
            attempt += 1

    async def _play_once(self, episode: Episode, member: int) -> None:
        env = self._idle.pop() if self._idle else await self._open()
        try:
            seed = derive_seed(episode.seed, episode.group, member)
            await play(episode, env, self.model, self._settings.sampling(), seed)
        except BaseException:
            env.close()  # Its state is unknown, so it is not used again.
            raise
        self._idle.append(env)
        for child in episode.children:
            child.group = f"{episode.group}/{member}/{child.group}"


def _describe(causes: Sequence[Exception], total: int) -> str:
    return (
        f"{len(causes)} of {total} episodes failed. The last with {type(causes[-1]).__name__}: {causes[-1]}"
    )


def by_group(episodes: Sequence[Episode]) -> list[Group]:
    groups: dict[str, Group] = {}
    for episode in [*episodes, *(child for parent in episodes for child in parent.children)]:
        groups.setdefault(episode.group, []).append(episode)
    return list(groups.values())


@functools.lru_cache(maxsize=2)
def _shuffled(count: int, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).permutation(count)
