"""Many episodes at once. Each advances alone, and the model batches their calls."""

import functools
import logging
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from spicegym.agents.rollout.play import Assignment, Played, Pool, portable
from spicegym.arguments import check_whole
from spicegym.concurrency import gather, run_sync
from spicegym.env import task_count
from spicegym.episode import Episode, Group, by_group
from spicegym.errors import ContextOverflowError, InfrastructureError, require_extra
from spicegym.factory import EnvFactory, EnvSource
from spicegym.llm.specs import ModelSource, load, refuse_table
from spicegym.seeds import short_seed
from spicegym.settings import AgentSettings

if TYPE_CHECKING:
    from spicegym.llm.local.world import World

_log = logging.getLogger("spicegym")


class TooManyErrors(InfrastructureError):
    """More episodes failed than `max_error_rate` allows. Its cause is the last one's error."""


class Runner:
    """Plays `env` with `model`. `settings` are those of every run, such as `max_new_tokens` and `seed`.

    With `agent=`, that program plays, and `model` answers its calls.
    """

    def __init__(
        self,
        env: EnvSource,
        model: ModelSource,
        *,
        env_args: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> None:
        self._settings = AgentSettings.parse(settings)
        self._settings.check_agent()
        self.seed = self._settings.seed
        refuse_table(model)
        factory = EnvFactory(env, env_args)
        self._pool = Pool(factory, self._settings)
        # Opened before the model, so that a bad argument or file is reported at once.
        run_sync(self._pool.fill(1))
        self.num_tasks = task_count(self._pool.idle[0].env)
        self._cluster = None
        if self._settings.ray:
            require_extra("ray", "Playing episodes on Ray", "ray")
            from spicegym.agents.rollout.cluster import Cluster

            self._cluster = Cluster(factory, self._settings)
        self.model = load(model)
        self._program = None
        if self._settings.agent:
            from spicegym.agents.programs.player import Program

            self._program = Program(self._settings)
            self._pool.player = self._program.play
        self.groups_drawn = 0
        """Tasks and seeds follow from this count alone, so setting it resumes a run."""
        self.skipped_tasks: frozenset[int] = frozenset()
        """Tasks that `collect` never draws."""
        self._world: World | None = None
        self._players = 1

    def share_with(self, world: "World", players: int) -> None:
        """Every learner process gets all episodes. The first `players` of them play, a group each in turn."""
        self._world, self._players = world, players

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
        played = self._play_shared(work, on_end) if self._world else self._play_own(work, len(work), on_end)
        if causes := [cause for _, cause in played if cause]:
            self._stop_if_failing(causes, len(work))
            warn_of_errors(causes, len(work))
        return [episode for episode, _ in played]

    def stream(
        self,
        work: Iterable[Assignment],
        count: int,
        total: int,
        on_end: Callable[[int, Played], object],
        on_start: Callable[[Assignment], object] = lambda assignment: None,
    ) -> None:
        """Draw the `count` assignments only as there is room, and hand each to `on_end` with its place.

        They may be a part of `total` episodes, to which the limit on errors applies. `on_start` is called
        in the episode's own context, so it can set a context variable for that episode's calls.
        """
        waiting = enumerate(work)
        causes: list[Exception] = []
        players = min(self._settings.concurrency, count)

        async def keep_playing(play: Callable[[Assignment], Awaitable[Played]]) -> None:
            for index, assignment in waiting:
                on_start(assignment)
                result = _, cause = await play(assignment)
                on_end(index, result)
                if cause is not None:
                    causes.append(cause)
                    self._stop_if_failing(causes, total)

        async def play_all() -> None:
            play = await self._player(players)
            await gather(keep_playing(play) for _ in range(players))

        run_sync(play_all())

    def seed_for(self, *parts: object) -> int:
        """A seed that follows from the runner's own and `parts`."""
        return short_seed(self.seed, *parts)

    def close(self) -> None:
        """Close the environments, and any gateway or workers."""
        self._pool.close()
        if self._program:
            self._program.close()
        if self._cluster:
            self._cluster.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _task(self, number: int) -> int | None:
        if not self.num_tasks:
            return None
        epoch, place = divmod(number, self.num_tasks - len(self.skipped_tasks))
        return int(_shuffled(self.num_tasks, self.skipped_tasks, self.seed_for("epoch", epoch))[place])

    def _play_own(self, work: Sequence[Assignment], total: int, on_end: Callable[[], object]) -> list[Played]:
        played: dict[int, Played] = {}

        def keep(index: int, result: Played) -> None:
            played[index] = result
            on_end()

        self.stream(work, len(work), total, keep)
        return [played[index] for index in range(len(work))]

    def _play_shared(self, work: Sequence[Assignment], on_end: Callable[[], object]) -> list[Played]:
        assert self._world
        groups = dict.fromkeys(assignment.group for assignment in work)
        player_of = {group: index % self._players for index, group in enumerate(groups)}
        own = [assignment for assignment in work if player_of[assignment.group] == self._world.rank]

        def play_own() -> list[Played]:
            played = self._play_own(own, len(work), on_end)
            return [(episode, cause and portable(cause)) for episode, cause in played]

        shares = [iter(share) for share in self._world.each(play_own, channel="episodes")]
        return [next(shares[player_of[assignment.group]]) for assignment in work]

    async def _player(self, at_once: int) -> Callable[[Assignment], Awaitable[Played]]:
        if self._cluster:
            return self._cluster.player(self.model)
        await self._pool.fill(at_once)
        return functools.partial(self._pool.play, model=self.model)

    def _stop_if_failing(self, causes: list[Exception], total: int) -> None:
        """A task that is too long says nothing about the machinery, unless all of them are."""
        faults = [cause for cause in causes if not isinstance(cause, ContextOverflowError)]
        if len(faults) > self._settings.max_error_rate * total or (faults and len(causes) == total):
            raise TooManyErrors(f"Stopped: {_describe(faults, total)}") from faults[-1]
        if len(causes) == total:
            raise causes[-1]


def warn_of_errors(causes: Sequence[Exception], total: int) -> None:
    if causes:
        _log.warning(_describe(causes, total))


def _describe(causes: Sequence[Exception], total: int) -> str:
    return (
        f"{len(causes)} of {total} episodes failed. The last with {type(causes[-1]).__name__}: {causes[-1]}"
    )


@functools.lru_cache(maxsize=2)
def _shuffled(count: int, skipped: frozenset[int], seed: int) -> np.ndarray:
    order = np.random.default_rng(seed).permutation(count)
    return order[~np.isin(order, list(skipped))]
