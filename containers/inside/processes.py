"""Everything that descends from the runner: finding it, weighing it and ending it."""

import contextlib
import os
import signal
import sys
from typing import NamedTuple

_PAGE = os.sysconf("SC_PAGE_SIZE")
_TICKS_A_SECOND = os.sysconf("SC_CLK_TCK")
_OWN_MEMORY = (b"Pss_Anon:", b"Pss_Shmem:", b"SwapPss:")


class Task(NamedTuple):
    """A process, or one of its threads."""

    id: int
    parent: int
    runnable: bool
    threads: int
    seconds: float
    resident: int


def _read(path: str) -> bytes:
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return os.read(descriptor, 4096)
        finally:
            os.close(descriptor)
    except OSError:
        return b""


def _tasks_in(folder: str, but: str = "") -> list[Task]:
    try:
        names = [name for name in os.listdir(folder) if name.isdigit() and name != but]
    except OSError:
        return []
    tasks = []
    for name in names:
        # A process chooses its own name, which stands in brackets before these fields.
        if fields := _read(f"{folder}/{name}/stat").rpartition(b")")[2].split():
            seconds = sum(map(int, fields[11:15])) / _TICKS_A_SECOND
            runnable, resident = fields[0] in b"RD", int(fields[21]) * _PAGE
            tasks.append(Task(int(name), int(fields[1]), runnable, int(fields[17]), seconds, resident))
    return tasks


def descendants() -> list[Task]:
    runner = os.getpid()
    others = _tasks_in("/proc", but=str(runner))
    if runner == 1:
        return others
    found: list[Task] = []
    parents = {runner}
    while children := [task for task in others if task.parent in parents]:
        found += children
        parents = {task.id for task in children}
    return found


def threads_of(process: Task) -> list[Task]:
    return [process] if process.threads == 1 else _tasks_in(f"/proc/{process.id}/task")


def own_memory(process: Task) -> int:
    """Slower than `resident`, but leaves out libraries, and divides what forks share."""
    lines = _read(f"/proc/{process.id}/smaps_rollup").splitlines()
    sizes = [int(line.split()[1]) * 1024 for line in lines if line.startswith(_OWN_MEMORY)]
    return sum(sizes) if len(sizes) == len(_OWN_MEMORY) else process.resident


def scheduling_group() -> bytes:
    """The priority of the whole box, which any process in it may change."""
    return _read("/proc/self/autogroup")


def signal_all(worker: int, number: int) -> None:
    if os.getpid() == 1:
        targets = [-1]
    else:  # Outside a box, -1 would mean every process of the user's.
        targets = [task.id for task in descendants()] if sys.platform == "linux" else [worker, -worker]
    for target in targets:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(target, number)


def kill_all(worker: int) -> None:
    """Return only when all are gone."""
    with contextlib.suppress(ChildProcessError):
        while True:
            signal_all(worker, signal.SIGKILL)
            os.waitpid(-1, 0)
