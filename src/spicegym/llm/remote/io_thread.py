"""One event loop, on its own thread, for all of a process's connections.

A connection belongs to the loop that opened it, and callers come from many loops and threads.
"""

import asyncio
import contextlib
import functools
import os
import threading
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")

_starting = threading.Lock()
_unawaited: set[asyncio.Task[Any]] = set()


async def on_io_thread(coroutine: Coroutine[Any, Any, T]) -> T:
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(coroutine, _loop()))


def wait_for(coroutine: Coroutine[Any, Any, T]) -> T:
    """The blocking form of `on_io_thread`."""
    running = asyncio.run_coroutine_threadsafe(coroutine, _loop())
    try:
        return running.result()
    finally:
        running.cancel()


def in_background(coroutine: Coroutine[Any, Any, object]) -> None:
    """Start a clean-up that nobody waits for, from the thread itself. It may fail."""

    async def attempt() -> None:
        with contextlib.suppress(Exception):
            await coroutine

    task = asyncio.create_task(attempt())
    _unawaited.add(task)
    task.add_done_callback(_unawaited.discard)


async def finish_background(seconds: float = 5.0) -> None:
    if _unawaited:
        await asyncio.wait(set(_unawaited), timeout=seconds)


def _loop() -> asyncio.AbstractEventLoop:
    with _starting:
        return _loop_of(os.getpid())  # A forked child has lost its parent's thread.


@functools.cache
def _loop_of(process: int) -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="spicegym-io", daemon=True).start()
    return loop
