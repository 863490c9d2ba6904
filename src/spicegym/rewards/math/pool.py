"""Warm worker processes. A process can be killed at a deadline from any thread; a computation cannot."""

import atexit
import json
import os
import queue
import select
import subprocess
import sys
import threading
import time
from typing import Any

from spicegym.errors import InfrastructureError
from spicegym.rewards.math.verdict import Verdict

MAX_WORKERS = 16
START_SECONDS = 120
# Most comparisons take a millisecond, so a short wait is cheaper than another process.
_PATIENCE_SECONDS = 0.25
_COMMAND = ("-P", "-m", "spicegym.rewards.math.worker")


class _Worker:
    """Plain `subprocess`, since `multiprocessing` refuses daemon parents and reruns unguarded scripts."""

    def __init__(self) -> None:
        search_path = os.pathsep.join(str(path) for path in sys.path if path)
        try:
            self._process = subprocess.Popen(
                [sys.executable, *_COMMAND],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                bufsize=0,
                env={**os.environ, "PYTHONPATH": search_path, "OPENBLAS_NUM_THREADS": "1"},
                start_new_session=True,  # Ctrl-C is the caller's to handle.
            )
        except OSError as error:
            raise InfrastructureError(f"The grader's worker process could not start: {error}") from error
        assert self._process.stdin and self._process.stdout
        self._requests, self._replies = self._process.stdin, self._process.stdout
        self._poll = select.poll()
        self._poll.register(self._replies, select.POLLIN)

    def ask(self, request: dict[str, Any], timeout: float) -> Any:
        data = json.dumps({**request, "timeout": timeout}).encode() + b"\n"
        while data:
            data = data[os.write(self._requests.fileno(), data) :]
        return self.receive(timeout)

    def receive(self, timeout: float) -> Any:
        deadline, line = time.monotonic() + timeout, b""
        while not line.endswith(b"\n"):
            if not self._poll.poll(max(0, deadline - time.monotonic()) * 1000):
                raise TimeoutError
            chunk = os.read(self._replies.fileno(), 1 << 16)
            if not chunk:
                raise BrokenPipeError
            line += chunk
        return json.loads(line)

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()
        self.disown()

    def disown(self) -> None:
        self._requests.close()
        self._replies.close()
        self._process.poll()


class _Pool:
    def __init__(self) -> None:
        self._workers: set[_Worker] = set()
        self.forget()

    def forget(self) -> None:
        """After a fork, the workers and the locks are the parent's."""
        for worker in self._workers:
            worker.disown()
        self._workers = set()
        self._idle = queue.LifoQueue[_Worker]()
        self._starting = threading.Lock()

    def close(self) -> None:
        for worker in list(self._workers):
            self._discard(worker)

    def compare(self, request: dict[str, Any], timeout: float) -> Verdict:
        # Any number of idle workers may have been killed from outside; a fresh one must answer.
        while True:
            worker, fresh = self._acquire()
            try:
                verdict = Verdict(*worker.ask(request, timeout))
            except BaseException as error:
                self._discard(worker)
                if isinstance(error, TimeoutError):
                    return Verdict(None, f"the comparison took more than {timeout:g} s")
                if not isinstance(error, BrokenPipeError):
                    raise
                if fresh:
                    raise InfrastructureError("The grader's worker process died.") from error
            else:
                self._idle.put(worker)
                return verdict

    def _acquire(self) -> tuple[_Worker, bool]:
        while True:
            try:
                waits = bool(self._workers) or self._starting.locked()
                return self._idle.get(waits, _PATIENCE_SECONDS), False
            except queue.Empty:
                if len(self._workers) < MAX_WORKERS and self._starting.acquire(blocking=False):
                    try:
                        return self._start(), True
                    finally:
                        self._starting.release()

    def _start(self) -> _Worker:
        worker = _Worker()
        self._workers.add(worker)
        try:
            worker.receive(START_SECONDS)
        except BaseException as error:
            self._discard(worker)
            if isinstance(error, OSError | ValueError):
                raise InfrastructureError(
                    f"The grader's worker process could not start. Try: {sys.executable} {' '.join(_COMMAND)}"
                ) from error
            raise
        return worker

    def _discard(self, worker: _Worker) -> None:
        self._workers.discard(worker)
        worker.kill()


POOL = _Pool()
os.register_at_fork(after_in_child=POOL.forget)
atexit.register(POOL.close)
