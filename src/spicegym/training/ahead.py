"""Playing later steps on a thread while the learner trains on this one."""

import collections
import contextlib
import functools
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import TypeVar

from spicegym.concurrency import Worker

T = TypeVar("T")


@contextlib.contextmanager
def playing_ahead(
    play: Callable[[int], T], ahead: int, stop: int, pause_every: int
) -> Iterator[Callable[[int], T]]:
    """`play`, with the next `ahead` steps started early.

    It never plays past `stop`, nor past a multiple of `pause_every`, when validation needs the sampler.
    """
    if not ahead:
        yield play
        return
    worker, started, pause_every = Worker(), collections.deque[Future[T]](), pause_every or stop

    def take(step: int) -> T:
        pause = (step // pause_every + 1) * pause_every
        for later in range(step + len(started), min(step + ahead + 1, pause, stop)):
            started.append(worker.submit(functools.partial(play, later)))
        return started.popleft().result()

    try:
        yield take
    finally:
        for future in started:
            future.cancel()
