"""Bridges between blocking code and coroutines, and the batching of calls that are awaited together.

A connection belongs to the loop that opened it, and callers come from many loops and threads. So all of a
process's connections live on one loop, on the I/O thread.
"""

import asyncio
import atexit
import collections
import contextlib
import contextvars
import functools
import os
import queue
import selectors
import signal
import threading
import time
import weakref
from collections.abc import Callable, Coroutine, Hashable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Generic, TypeVar

T = TypeVar("T")

# Blocking calls that end within this time cannot change which model calls share a batch, and
# so cannot change a run's arithmetic. Slower ones are not waited for.
GRACE_SECONDS = 0.5
_QUIET_LOOP_TURNS = 20

_spare_loops = collections.defaultdict[int, list[asyncio.AbstractEventLoop]](list)
_home_loop = contextvars.ContextVar[asyncio.AbstractEventLoop | None]("home_loop", default=None)
_blocking_calls = weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, dict[asyncio.Future[Any], float]]()


def run_sync(coroutine: Coroutine[Any, Any, T]) -> T:
    """Finish a coroutine from blocking code: in a script, a `Worker` or a notebook."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        home = _home_loop.get()
        if home is not None:
            return asyncio.run_coroutine_threadsafe(coroutine, home).result()
    else:
        return _run_beside_this_loop(coroutine)
    return _run_to_end(_borrow_loop(), coroutine)


def _borrow_loop() -> asyncio.AbstractEventLoop:
    """Loops are used again, since making one costs as much as a rule-based step."""
    try:
        return _spare_loops[os.getpid()].pop()
    except IndexError:
        # Unlike epoll, poll keeps no state in the kernel that a forked child could spoil.
        loop = asyncio.SelectorEventLoop(getattr(selectors, "PollSelector", selectors.SelectSelector)())
        atexit.register(lambda: None if loop.is_running() else loop.close())
        return loop


def _run_to_end(loop: asyncio.AbstractEventLoop, coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        return loop.run_until_complete(coroutine)
    finally:
        if unfinished := asyncio.all_tasks(loop):
            for task in unfinished:
                task.cancel()
            loop.run_until_complete(asyncio.gather(*unfinished, return_exceptions=True))
        _spare_loops[os.getpid()].append(loop)


def _run_beside_this_loop(coroutine: Coroutine[Any, Any, T]) -> T:
    loop = _borrow_loop()
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(_run_to_end, loop, coroutine)
        try:
            return running.result()
        except KeyboardInterrupt:
            if not running.done():
                loop.call_soon_threadsafe(lambda: [task.cancel() for task in asyncio.all_tasks(loop)])
            raise


def interrupt_on_sigterm() -> None:
    """Treat SIGTERM as Ctrl-C, in this process alone.

    A forked child can miss a signal that Python handles, and then a pool that stops it waits for ever. So
    the signal is held back during a fork, until the child has the default again.
    """

    def release() -> None:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])

    def in_child() -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        release()

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if hasattr(os, "register_at_fork"):
        hold = functools.partial(signal.pthread_sigmask, signal.SIG_BLOCK, [signal.SIGTERM])
        os.register_at_fork(before=hold, after_in_parent=release, after_in_child=in_child)


@contextlib.contextmanager
def interrupting_between_tasks() -> Iterator[None]:
    """Raised inside a task that nothing awaits, a signal's KeyboardInterrupt is printed as a failure."""
    loop, interrupt = asyncio.get_running_loop(), signal.default_int_handler
    can_handle = threading.current_thread() is threading.main_thread()
    numbers = [n for n in (signal.SIGINT, signal.SIGTERM) if can_handle and signal.getsignal(n) is interrupt]
    for number in numbers:
        signal.signal(number, lambda caught, _: loop.call_soon_threadsafe(interrupt, caught, None))
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, interrupt)


async def gather(coroutines: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Like `asyncio.gather`, but the first error cancels the rest."""
    tasks = [asyncio.ensure_future(coroutine) for coroutine in coroutines]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


_under_way: dict[Hashable, asyncio.Task[Any]] = {}


async def shared_call(key: Hashable, start: Callable[[], Coroutine[Any, Any, T]]) -> T:
    """Callers that wait at the same time with one key get one call's result, whichever of them gives up."""
    key = asyncio.get_running_loop(), key

    def forget(task: asyncio.Task[T]) -> None:
        del _under_way[key]
        if not task.cancelled():
            task.exception()  # Its callers may all have been cancelled, and asyncio would log it as lost.

    if key not in _under_way:
        _under_way[key] = asyncio.create_task(start())
        _under_way[key].add_done_callback(forget)
    result: T = await asyncio.shield(_under_way[key])
    return result


async def settle(count_arrivals: Callable[[], int]) -> None:
    """Return once nothing more is about to arrive: the loop is quiet and quick blocking calls have ended."""
    calls = _blocking_calls.setdefault(asyncio.get_running_loop(), {})
    latest = time.monotonic() + 4 * GRACE_SECONDS
    while True:
        before = count_arrivals()
        waiting = {call: start + GRACE_SECONDS - time.monotonic() for call, start in calls.items()}
        if waiting := {call: left for call, left in waiting.items() if left > 0}:
            await asyncio.wait(waiting, timeout=max(waiting.values()))
        for _ in range(_QUIET_LOOP_TURNS):
            await asyncio.sleep(0)
        now = time.monotonic()
        expecting = any(now - start < GRACE_SECONDS for start in calls.values())
        if now > latest or (count_arrivals() == before and not expecting):
            return


class Worker:
    """A thread for one environment's blocking calls, which may hang or need to stay on one thread."""

    def __init__(self) -> None:
        self._jobs = queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]()
        # A daemon, so that a call that never returns cannot keep the process alive.
        self._thread = threading.Thread(target=self._serve, args=(self._jobs,), daemon=True)
        self._thread.start()
        self.stop = weakref.finalize(self, self._jobs.put, None)

    def submit(self, function: Callable[[], T]) -> Future[T]:
        result = Future[T]()
        self._jobs.put((function, result))
        return result

    def close(self, last: Callable[[], object], wait: float) -> None:
        """Call `last` after the other calls, and wait up to `wait` seconds for the thread to end."""
        self.submit(last)
        self.stop()
        self._thread.join(wait)

    async def call(self, function: Callable[[], T]) -> T:
        loop = asyncio.get_running_loop()
        context = contextvars.copy_context()
        context.run(_home_loop.set, loop)
        call = asyncio.wrap_future(self.submit(lambda: context.run(function)))
        calls = _blocking_calls.setdefault(loop, {})
        calls[call] = time.monotonic()
        try:
            return await call
        finally:
            del calls[call]

    @staticmethod
    def _serve(jobs: "queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]") -> None:
        while job := jobs.get():
            function, result = job
            if result.set_running_or_notify_cancel():
                try:
                    result.set_result(function())
                except (SystemExit, StopIteration) as error:  # Neither can cross into an event loop.
                    result.set_exception(RuntimeError(f"the call raised {error!r}"))
                except BaseException as error:
                    result.set_exception(error)
            del job, function, result


Job = TypeVar("Job")
Result = TypeVar("Result")


class Batcher(Generic[Job, Result]):
    """Runs `process` over whichever jobs are waiting; later ones form the next batch.

    `process` yields, as often as it can, the `(index, result)` pairs that it has finished. The event
    loop runs between yields, so an episode with a short reply goes on while others are still sampling.
    """

    def __init__(self, process: Callable[[list[Job]], Iterator[list[tuple[int, Result]]]]) -> None:
        self._process = process
        self._queues: dict[asyncio.AbstractEventLoop, list[tuple[Job, asyncio.Future[Result]]]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def submit(self, job: Job) -> Result:
        loop = asyncio.get_running_loop()
        if loop not in self._queues:
            self._queues[loop] = []
            task = loop.create_task(self._drain(self._queues[loop]))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        result: asyncio.Future[Result] = loop.create_future()
        self._queues[loop].append((job, result))
        return await result

    async def _drain(self, queue: list[tuple[Job, asyncio.Future[Result]]]) -> None:
        try:
            while queue:
                await settle(lambda: len(queue))
                batch = [(job, result) for job, result in queue if not result.done()]
                queue.clear()
                await self._run([job for job, _ in batch], [result for _, result in batch])
        finally:
            del self._queues[asyncio.get_running_loop()]

    async def _run(self, jobs: list[Job], results: list[asyncio.Future[Result]]) -> None:
        try:
            for finished in self._process(jobs):
                for index, value in finished:
                    if not results[index].done():
                        results[index].set_result(value)
                if all(result.done() for result in results):
                    return
                await asyncio.sleep(0)
        except Exception as error:
            for result in results:
                if not result.done():
                    result.set_exception(error)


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
