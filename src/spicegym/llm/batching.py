"""Gathers calls that are awaited at about the same time into batches."""

import asyncio
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

from spicegym.concurrency import settle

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
