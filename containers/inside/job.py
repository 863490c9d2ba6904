"""One worker process and its pipes, as the runner sees them."""

import contextlib
import mmap
import os
import signal
import sys

from spicegym.containers.inside.confine import confine_worker
from spicegym.containers.inside.processes import Task, kill_all, signal_all
from spicegym.containers.inside.wire import FINISHED, Settings
from spicegym.containers.inside.worker import Worker

_MAP_NORESERVE, _MADV_NOHUGEPAGE, _MADV_WIPEONFORK = 0x4000, 15, 18


class Buffer:
    """An episode's bytes. They stay off the runner's heap, which every later worker inherits and can read."""

    def __init__(self, capacity: int) -> None:
        self.capacity, self.size = capacity, 0
        self._memory: mmap.mmap | None = None

    def read_from(self, descriptor: int) -> int:
        if self._memory is None:
            linux = sys.platform == "linux"
            self._memory = mmap.mmap(-1, self.capacity, mmap.MAP_PRIVATE | (_MAP_NORESERVE if linux else 0))
            for advice in (_MADV_WIPEONFORK, _MADV_NOHUGEPAGE) if linux else ():
                with contextlib.suppress(OSError):
                    self._memory.madvise(advice)
        count = os.readv(descriptor, [memoryview(self._memory)[self.size :]])
        self.size += count
        return count

    def view(self) -> memoryview:
        return memoryview(self._memory or b"")[: self.size]


class Job:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        inbox, self.inbox = os.pipe()
        readers, writers = zip(*(os.pipe() for _ in range(4)), strict=True)
        self.pid = os.fork()
        if self.pid == 0:
            try:
                _become_worker(settings, inbox, *writers)
            finally:
                os._exit(1)
        for descriptor in (inbox, *writers):
            os.close(descriptor)
        for descriptor in (self.inbox, *readers):
            os.set_blocking(descriptor, False)
        self.stdout, self.stderr, self.calls, self.report = readers
        self.buffers: dict[int, Buffer] = {}
        self.unsent = memoryview(b"")
        self.processes: list[Task] = []
        self.has_run = False

    def start(self, request: Buffer) -> None:
        output, message = self._settings.output + 1, self._settings.message_size + 1
        self.buffers = {
            self.stdout: Buffer(output),
            self.stderr: Buffer(output),
            self.calls: Buffer(message),
            self.report: Buffer(2 * message + self._settings.disk),
        }
        if self.has_run:
            signal_all(self.pid, signal.SIGCONT)
        self.has_run = True
        self.send(request)

    def send(self, message: Buffer | None = None) -> None:
        """Write what the pipe takes now. The code may never read, and must not hold the runner up."""
        if message is not None:
            self.unsent = message.view()
        try:
            self.unsent = self.unsent[os.write(self.inbox, self.unsent) :]
        except BlockingIOError:
            pass
        except BrokenPipeError:
            self.unsent = memoryview(b"")

    def take_call(self) -> memoryview | None:
        buffer = self.buffers[self.calls]
        if bytes(buffer.view()[-1:]) != b"\n":
            return None
        self.buffers[self.calls] = Buffer(buffer.capacity)
        return buffer.view()

    def has_overflowed(self) -> bool:
        printed = self.buffers[self.stdout].size + self.buffers[self.stderr].size
        return printed > self._settings.output or any(b.size == b.capacity for b in self.buffers.values())

    def reap(self) -> str | None:
        """The verdict, if the worker has died, or has stopped itself as it does at the end of a run."""
        verdict = None
        with contextlib.suppress(ChildProcessError):
            for _ in range(2 * self._settings.processes + 2):  # The code can make orphans without end.
                pid, status = os.waitpid(-1, os.WNOHANG | os.WUNTRACED)
                if pid == 0:
                    break
                if pid == self.pid:
                    stopped = os.WIFSTOPPED(status)
                    verdict = FINISHED if stopped else f"exit {os.waitstatus_to_exitcode(status)}"
        return verdict

    def freeze(self) -> None:
        signal_all(self.pid, signal.SIGSTOP)

    def kill(self) -> None:
        kill_all(self.pid)
        for descriptor in (self.inbox, self.stdout, self.stderr, self.calls, self.report):
            os.close(descriptor)


def _become_worker(settings: Settings, inbox: int, stdout: int, stderr: int, calls: int, report: int) -> None:
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    # Each source is numbered above its place, so none is overwritten before its turn.
    for place, descriptor in enumerate((stdout, stderr, inbox, calls, report), start=1):
        os.dup2(descriptor, place, inheritable=place < 3)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.closerange(6, 256)
    confine_worker(settings)
    Worker(settings, inbox=3, calls=4, report=5).serve()
