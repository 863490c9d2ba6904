"""Warm boxes. There are as many as there have been sessions at once."""

import contextlib
import os
import threading
import weakref

from spicegym.containers.box import Backend, Box
from spicegym.containers.inside.wire import RESET, Settings
from spicegym.errors import InfrastructureError, InputError

# Starting a hundred at once would only make each of them late.
_STARTS_AT_ONCE = 8


class Pool:
    def __init__(self, backend: Backend, settings: Settings) -> None:
        self.settings, self.closed = settings, False
        self._backend = backend
        self._forget()
        _pools.add(self)

    def borrow(self) -> Box:
        if box := self._take_idle():
            return box
        with self._starting:
            # A job is far shorter than a container's start, so one has often come free during the wait.
            box = self._take_idle() or self._backend.start()
            with self._lock:
                self._started.add(box)
        return box

    def give_back(self, box: Box) -> None:
        try:
            _, spoiled, *_ = box.ask(RESET)
        except InfrastructureError:  # It has ended, which cleans it as well.
            return
        if spoiled:
            box.stop()
            return
        with self._lock:
            self._idle.append(box)

    def close(self) -> None:
        """Return once every box is gone, even one that another thread was starting."""
        self.closed = True
        with self._closing, contextlib.ExitStack() as starts:
            for _ in range(_STARTS_AT_ONCE):
                starts.enter_context(self._starting)
            with self._lock:
                boxes = list(self._started)
                self._idle.clear()
            for box in boxes:
                box.hang_up()
            for box in boxes:
                box.stop()
            self._backend.close()

    def _take_idle(self) -> Box | None:
        with self._lock:
            if self.closed:
                raise InputError("This Sandbox is closed. Open another.")
            while self._idle:
                if (box := self._idle.pop()).is_waiting():
                    return box
                box.stop()
        return None

    def _forget(self) -> None:
        """After a fork, the boxes and the locks are the parent's."""
        self._lock, self._closing = threading.Lock(), threading.Lock()
        self._starting = threading.Semaphore(_STARTS_AT_ONCE)
        self._idle: list[Box] = []
        # Weak, so that a session dropped without `close()` takes its box with it.
        self._started = weakref.WeakSet[Box]()


def _forget_all() -> None:
    for pool in list(_pools):
        pool._forget()


_pools = weakref.WeakSet[Pool]()
os.register_at_fork(after_in_child=_forget_all)
