"""Getting a step's episodes: ahead of the learner, and across its processes."""

import collections
import functools
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

from spicegym.agents.rollout.pool import Assignment, Played, portable
from spicegym.agents.rollout.runner import Runner
from spicegym.concurrency import Worker
from spicegym.episode import Group
from spicegym.llm.local.world import World

Collect = Callable[[int], Sequence[Group]]


class Ahead:
    """`collect`, with the next `ahead` steps before `stop` played on a thread while the caller trains."""

    def __init__(self, collect: Collect, ahead: int, stop: int) -> None:
        self._collect, self._ahead, self._stop = collect, ahead, stop
        self._started = collections.deque[Future[Sequence[Group]]]()
        self._worker = Worker() if ahead else None

    def __call__(self, step: int) -> Sequence[Group]:
        if self._worker is None:
            return self._collect(step)
        for later in range(step + len(self._started), min(step + self._ahead + 1, self._stop)):
            self._started.append(self._worker.submit(functools.partial(self._collect, later)))
        return self._started.popleft().result()

    def close(self) -> None:
        for future in self._started:
            future.cancel()


class SharedRunner(Runner):
    """Every process gets all the episodes. The first `players` of them play, a group each in turn."""

    def __init__(self, world: World, players: int, *arguments: Any, **keywords: Any) -> None:
        self._world, self._players = world, players
        if not world.is_leader:
            keywords["ray"] = None
        super().__init__(*arguments, **keywords)

    def _play_share(
        self, work: Sequence[Assignment], total: int, on_end: Callable[[], object]
    ) -> list[Played]:
        groups = dict.fromkeys(assignment.group for assignment in work)
        player_of = {group: index % self._players for index, group in enumerate(groups)}
        own = [assignment for assignment in work if player_of[assignment.group] == self._world.rank]
        play = super()._play_share
        if self._world.size == 1:
            return play(own, total, on_end)

        def play_own() -> list[Played]:
            return [(episode, cause and portable(cause)) for episode, cause in play(own, total, on_end)]

        shares = [iter(share) for share in self._world.each(play_own, channel="episodes")]
        return [next(shares[player_of[assignment.group]]) for assignment in work]
