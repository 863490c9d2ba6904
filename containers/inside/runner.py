"""A box's first process. It forks a worker for each episode, watches it, and carries its bytes unread."""

import contextlib
import gc
import mmap
import os
import select
import signal
import site
import sys
import time
from typing import Any

from spicegym.containers.inside.confine import confine_runner, confine_worker
from spicegym.containers.inside.processes import Task, kill_all, scheduling_group, signal_all
from spicegym.containers.inside.scratch import Scratch
from spicegym.containers.inside.watch import Watch
from spicegym.containers.inside.wire import (
    ANSWER,
    CALL,
    CLEAN,
    END,
    FINISHED,
    ORDER,
    READY,
    REPLY,
    RESET,
    RUN,
    Settings,
)
from spicegym.containers.inside.worker import Worker, warm_up

_MAP_NORESERVE, _MADV_NOHUGEPAGE, _MADV_WIPEONFORK = 0x4000, 15, 18

_FROM_HOST, _TO_HOST = 0, 1
# A frozen worker should compute nothing at all. One that wakes itself is found by these looks.
_IDLE_MILLISECONDS, _IDLE_ALLOWANCE = 1000, 0.5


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
    """One worker process and its pipes."""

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


class Runner:
    def __init__(self, settings: Settings, scratch: Scratch) -> None:
        self._settings, self._scratch = settings, scratch
        self._job: Job | None = None
        self._group = scheduling_group()
        self._child_changed, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        self._host = select.poll()
        self._host.register(_FROM_HOST, select.POLLIN)

    def serve(self) -> None:
        _write(READY)
        while True:
            # Forked ahead of need, while the host is busy with the last answer.
            self._job = self._job or Job(self._settings)
            if self._job.has_run:
                self._guard_until_order(self._job)
            kind, seconds, size = _read_order()
            if kind == RUN:
                self._run(seconds, size)
                continue
            self.end_job()
            spoiled = kind == RESET and not (self._scratch.wipe() and scheduling_group() == self._group)
            _answer(CLEAN, b"spoiled" if spoiled else b"")

    def end_job(self) -> None:
        job, self._job = self._job, None
        if job is not None:
            job.kill()

    def _guard_until_order(self, job: Job) -> None:
        watch = Watch(self._settings, self._scratch, _IDLE_ALLOWANCE, job.processes)
        watch.start_call()
        while not self._host.poll(_IDLE_MILLISECONDS):
            if watch.check():
                self.end_job()
                return

    def _run(self, seconds: float, size: int) -> None:
        if self._job and self._job.reap() not in (None, FINISHED):
            self.end_job()
        job = self._job = self._job or Job(self._settings)
        watch = Watch(self._settings, self._scratch, seconds, job.processes)
        job.start(_read(size))
        verdict = self._settle(job, watch, self._supervise(job, watch))
        parts = [job.buffers[pipe].view() for pipe in (job.stdout, job.stderr, job.report)]
        job.buffers = {}
        summary = f"{watch.processor_seconds:.3f} {verdict}"
        if verdict != FINISHED:
            self.end_job()
        if verdict == "disk":
            self._scratch.wipe()
        if watch.in_call:
            _read(_read_order()[2])
        _answer(END, summary.encode(), *parts)

    def _supervise(self, job: Job, watch: Watch) -> str:
        pipes = set(job.buffers)
        while True:
            events = select.poll()
            for descriptor in (_FROM_HOST, self._child_changed, *pipes):
                events.register(descriptor, select.POLLIN)
            if job.unsent:
                events.register(job.inbox, select.POLLOUT)
            for descriptor, _ in events.poll(max(0.0, watch.next_check - time.monotonic()) * 1000):
                if descriptor == _FROM_HOST:
                    kind, _, size = _read_order()
                    watch.end_call()
                    if kind != REPLY:
                        return "aborted"
                    job.send(_read(size))
                elif descriptor == self._child_changed:
                    os.read(descriptor, 4096)
                    if verdict := job.reap():
                        return verdict
                elif descriptor == job.inbox:
                    job.send()
                else:
                    with contextlib.suppress(BlockingIOError):
                        if not job.buffers[descriptor].read_from(descriptor):
                            pipes.remove(descriptor)
            if job.has_overflowed():
                return "output"
            if not watch.in_call and (call := job.take_call()):
                watch.start_call()
                _answer(CALL, call)
            if time.monotonic() >= watch.next_check and (verdict := watch.check()):
                return verdict

    def _settle(self, job: Job, watch: Watch, verdict: str) -> str:
        """Freeze what the code left running, take the last of its output, and look at the limits again."""
        job.freeze()
        for descriptor, buffer in job.buffers.items():
            with contextlib.suppress(BlockingIOError):
                while buffer.read_from(descriptor):
                    pass
        if verdict == FINISHED or verdict.startswith("exit"):
            verdict = "output" if job.has_overflowed() else watch.check() or verdict
        job.processes = watch.processes
        return verdict


def _read(size: int) -> Buffer:
    buffer = Buffer(size)
    while buffer.size < size:
        if not buffer.read_from(_FROM_HOST):
            raise EOFError
    return buffer


def _read_order() -> tuple[bytes, float, int]:
    header = b""
    while len(header) < ORDER.size:
        header += (chunk := os.read(_FROM_HOST, ORDER.size - len(header)))
        if not chunk:
            raise EOFError
    return ORDER.unpack(header)


def _write(*parts: bytes | memoryview) -> None:
    written = os.writev(_TO_HOST, parts)
    for part in parts:
        rest, written = memoryview(part)[written:], max(0, written - len(part))
        while rest:
            rest = rest[os.write(_TO_HOST, rest) :]


def _answer(kind: bytes, *parts: bytes | memoryview) -> None:
    _write(ANSWER.pack(kind, *map(len, parts), *[0] * (4 - len(parts))), *parts)


def main(fields: dict[str, Any]) -> None:
    settings = Settings(**fields)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if settings.loads_site:
        site.main()
    site.setquit()
    confine_runner(settings)
    scratch = Scratch(settings)
    runner = Runner(settings, scratch)
    warm_up()
    gc.collect()
    gc.freeze()
    try:
        # The channel closes however its owner ends, so nothing here outlives the owner.
        with contextlib.suppress(EOFError, ConnectionError):
            runner.serve()
    finally:
        runner.end_job()
        scratch.remove()
