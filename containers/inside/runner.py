"""A box's first process. It forks a worker for each episode, watches it, and carries its bytes unread."""

import contextlib
import gc
import os
import select
import signal
import site
import time
from typing import Any

from spicegym.containers.inside.confine import confine_runner
from spicegym.containers.inside.job import Buffer, Job
from spicegym.containers.inside.processes import scheduling_group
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
from spicegym.containers.inside.worker import warm_up

_FROM_HOST, _TO_HOST = 0, 1
# A frozen worker should compute nothing at all. One that wakes itself is found by these looks.
_IDLE_MILLISECONDS, _IDLE_ALLOWANCE = 1000, 0.5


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
