"""The limits on one run, checked from outside the code's processes."""

import contextlib
import os
import time

from spicegym.containers.inside.processes import Task, descendants, own_memory, threads_of
from spicegym.containers.inside.scratch import Scratch
from spicegym.containers.inside.wire import PATIENCE, Settings

TICK = 0.025
# A tool's time is the host's, but each call costs this much, so that no loop of calls is endless.
_CALL_SECONDS = 0.001


class Watch:
    """Charges the code for computing and for sleeping, but not for what its neighbours make it wait."""

    def __init__(self, settings: Settings, scratch: Scratch, seconds: float, processes: list[Task]) -> None:
        self._settings, self._scratch, self._seconds = settings, scratch, seconds
        self.processes = processes
        self.in_call = False
        self._computed_before = self._computed()
        self._awake = self._asleep = self._unsorted = self._calls = 0.0
        self._last = time.monotonic()
        self.next_check = self._last + TICK

    @property
    def processor_seconds(self) -> float:
        """What the code has computed in this run, as of the last check."""
        return self._computed() - self._computed_before

    def start_call(self) -> None:
        self._lap()
        self.in_call = True
        self._calls += _CALL_SECONDS

    def end_call(self) -> None:
        self._lap()
        self.in_call = False

    def check(self) -> str | None:
        """The limit that the code has passed, if any."""
        self.processes = descendants()
        threads = [threads_of(process) for process in self.processes]
        runnable = sum(thread.runnable for group in threads for thread in group)
        if runnable > self._settings.cores + 1:
            _demote(threads)
        self._lap()
        self.next_check = self._last + TICK
        if not self.in_call:
            # A late look proves little about the time before it.
            asleep = 0 if runnable else min(self._unsorted, 4 * TICK)
            self._asleep += asleep
            self._awake += self._unsorted - asleep
            self._unsorted = 0
        if sum(process.threads for process in self.processes) > self._settings.processes:
            return "processes"
        if self._is_over_memory(threads):
            return "memory"
        if self._scratch.is_full():
            return "disk"
        return "timeout" if self._is_out_of_time() else None

    def _lap(self) -> None:
        before, self._last = self._last, time.monotonic()
        if not self.in_call:
            self._unsorted += self._last - before

    def _computed(self) -> float:
        times = os.times()
        return times.children_user + times.children_system + sum(task.seconds for task in self.processes)

    def _is_out_of_time(self) -> bool:
        computed = self.processor_seconds
        charged = max(self._asleep + min(self._awake, computed), computed / self._settings.cores)
        elapsed = self._awake + self._asleep + self._unsorted
        return max(charged, self._calls, elapsed / PATIENCE) > self._seconds

    def _is_over_memory(self, threads: list[list[Task]]) -> bool:
        # A process whose first thread has ended shows its memory only through the others.
        largest = [max(group, key=lambda thread: thread.resident) for group in threads if group]
        limit = self._settings.memory
        return sum(task.resident for task in largest) > limit and sum(map(own_memory, largest)) > limit


def _demote(threads: list[list[Task]]) -> None:
    """At the lowest priority, 64 busy threads take as much of the processor as one ordinary one."""
    for group in threads:
        for thread in group:
            with contextlib.suppress(OSError):
                os.setpriority(os.PRIO_PROCESS, thread.id, 19)
