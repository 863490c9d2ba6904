"""Copies of one environment in this process, and the retries of an episode on them."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from spicegym.agents.rollout.driver import Driver, HungError
from spicegym.agents.rollout.play import play
from spicegym.episode import Episode
from spicegym.errors import ContextOverflowError, InfrastructureError, InputError, SpicegymError
from spicegym.factory import EnvFactory
from spicegym.model import Model, playing
from spicegym.seeds import derive_seed
from spicegym.settings import PlaySettings

_FIRST_RETRY_SECONDS = 0.1

Played = tuple[Episode, Exception | None]
"""An episode, and what made it fail."""


@dataclass(frozen=True)
class Assignment:
    """One episode to play."""

    group: str
    task: int | None
    seed: int
    member: int = 0
    options: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """For `reset`, beside the task."""

    def blank(self) -> Episode:
        return Episode(self.group, task=self.task, seed=self.seed)


class Pool:
    def __init__(self, factory: EnvFactory, settings: PlaySettings) -> None:
        self._factory, self._settings = factory, settings
        self.idle: list[Driver] = []

    async def fill(self, count: int) -> None:
        # One at a time: the first copy may fill a cache for the rest, and no episode's timing depends on it.
        while len(self.idle) < count:
            self.idle.append(await self._open())

    async def play(self, assignment: Assignment, model: Model) -> Played:
        attempt = 0
        while True:
            episode = assignment.blank()
            try:
                await self._play_once(episode, assignment, model)
                return episode, None
            except Exception as error:
                bound_to_repeat = isinstance(error, ContextOverflowError | HungError)
                if isinstance(error, InputError) and not bound_to_repeat:
                    raise
                if bound_to_repeat or attempt == self._settings.retries:
                    return failed(episode, error)
            await asyncio.sleep(_FIRST_RETRY_SECONDS * 2**attempt)
            attempt += 1

    def close(self) -> None:
        while self.idle:
            self.idle.pop().close(wait=5)

    async def _open(self) -> Driver:
        return await Driver.open(self._factory, self._settings.step_timeout)

    async def _play_once(self, episode: Episode, assignment: Assignment, model: Model) -> None:
        member, seed = assignment.member, derive_seed(episode.seed, episode.group, assignment.member)
        env, sampling = self.idle.pop() if self.idle else await self._open(), self._settings.sampling()
        try:
            with playing(model, sampling):
                await play(episode, env, model, sampling, seed, assignment.options)
        except BaseException:
            env.close()  # Its state is unknown, so it is not used again.
            raise
        self.idle.append(env)
        for child in episode.children:
            child.group = f"{episode.group}/{member}/{child.group}"


def failed(episode: Episode, error: Exception) -> Played:
    episode.error, episode.info, episode.children = f"{type(error).__name__}: {error}", {}, []
    return episode, error


def portable(error: Exception) -> SpicegymError:
    """Another library's exception may not survive pickling."""
    if isinstance(error, SpicegymError) and len(error.args) == 1:
        return error
    return InfrastructureError(f"{type(error).__name__}: {error}")
