"""The processes that train one model together, as `accelerate launch` or `torchrun` starts them.

They all run the same program on the same episodes. The leader alone writes files and talks to servers.
"""

import atexit
import datetime
import functools
import os
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from spicegym.errors import SpicegymError

T = TypeVar("T")
# The others may wait for the leader through a whole evaluation.
_TIMEOUT = datetime.timedelta(days=1)


class World:
    def __init__(self, rank: int = 0, size: int = 1, shards_weights: bool = False) -> None:
        self.rank, self.size, self.shards_weights = rank, size, shards_weights
        self.is_leader = rank == 0
        # Episodes may be collected on one thread while another trains, so each has its own channel.
        self._channels = {
            name: dist.new_group(backend="gloo", timeout=_TIMEOUT)
            for name in ("main", "episodes")
            if size > 1
        }

    def each(self, work: Callable[[], T], channel: str = "main") -> list[T]:
        """Every process's result. An error of ours in any of them is raised in all."""
        if self.size == 1:
            return [work()]
        try:
            mine: tuple[Any, SpicegymError | None] = work(), None
        except SpicegymError as error:
            mine = None, error
        outcomes: list[Any] = [None] * self.size
        dist.all_gather_object(outcomes, mine, self._channels[channel])
        if failure := next((error for _, error in outcomes if error), None):
            raise failure
        return [result for result, _ in outcomes]

    def on_leader(self, work: Callable[[], T]) -> T:
        result: Any = self.each(lambda: work() if self.is_leader else None)[0]
        return result  # type: ignore[no-any-return]

    def add_up(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor with its sum over the processes."""
        if self.size > 1:
            for sending in [dist.all_reduce(tensor, async_op=True) for tensor in tensors]:
                sending.wait()


@functools.cache
def join_world() -> World:
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        return World()
    from accelerate import PartialState

    state = PartialState(cpu=not torch.cuda.is_available(), timeout=_TIMEOUT)
    atexit.register(state.destroy_process_group)
    shards = os.environ.get("ACCELERATE_USE_FSDP", "").lower() == "true"
    return World(state.process_index, state.num_processes, shards)
