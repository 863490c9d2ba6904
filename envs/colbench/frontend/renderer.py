"""One browser for all of a process's episodes, and who is to blame when a page does not come out."""

import asyncio
import collections
import contextlib
import functools
import os
from dataclasses import dataclass

from spicegym.envs.colbench.frontend.assets import Asset
from spicegym.envs.colbench.frontend.chromium import Chromium, PageError
from spicegym.envs.colbench.frontend.page import Page
from spicegym.errors import InfrastructureError
from spicegym.llm.remote.io_thread import on_io_thread

_TABS = min(max(os.cpu_count() or 1, 2), 8)
_REMEMBERED_PAGES = 256
_IDLE_SECONDS = 300
_CONTROL_HTML = "<link href=/tailwind.css rel=stylesheet><h1>Any browser can draw this.</h1>"


@dataclass(frozen=True)
class Job:
    html: str
    tailwind: Asset | None
    seconds: float


async def render(program: str, job: Job) -> Page | str:
    """The page, or else what it did wrong, as the end of a sentence that starts "The page"."""

    async def on_its_loop() -> Page | str:
        return await shared_renderer(program, os.getpid()).render(job)

    return await on_io_thread(on_its_loop())


@functools.cache
def shared_renderer(program: str, process: int) -> "Renderer":
    """A forked child needs its own. Its parent's stays cached, as collecting it would end that browser."""
    return Renderer(program)


class Renderer:
    """Starts its browser on first use, again if it is lost, and stops it after some idle minutes."""

    def __init__(self, program: str) -> None:
        self._program = program
        self.browser: Chromium | None = None
        self._starting, self._retrying = asyncio.Lock(), asyncio.Lock()
        self._tabs = asyncio.Semaphore(_TABS)
        self._jobs = collections.OrderedDict[Job, asyncio.Task[Page | str]]()
        self._idling: asyncio.Task[None] | None = None

    async def render(self, job: Job) -> Page | str:
        """Equal jobs, such as a group's reference, are drawn once. Our own failures are not remembered."""
        task = self._jobs.pop(job, None)
        if task is None or (task.done() and task.exception()):
            task = asyncio.create_task(self._draw(job))
        self._jobs[job] = task
        if len(self._jobs) > _REMEMBERED_PAGES:
            self._jobs.popitem(last=False)
        return await asyncio.shield(task)

    async def _draw(self, job: Job) -> Page | str:
        async with self._tabs:
            browser = await self._live_browser()
            try:
                return await browser.draw(job.html, job.tailwind, job.seconds)
            except PageError:
                await self._drop_if_stuck(browser, job.seconds)
            except InfrastructureError:
                pass  # The browser was lost, perhaps to another page.
        async with self._retrying:
            return await self._draw_alone(job)

    async def _draw_alone(self, job: Job) -> Page | str:
        """A neighbour may have been the cause. In a browser of its own, only the page can be."""
        browser = await Chromium.start(self._program)
        try:
            if not await _works(browser, job.tailwind, job.seconds):
                raise InfrastructureError(
                    f"Chromium cannot draw even a trivial page in {job.seconds:g} s. "
                    "If the machine is busy, raise page_timeout."
                )
            return await browser.draw(job.html, job.tailwind, job.seconds)
        except PageError as error:
            return str(error)
        finally:
            await browser.close()

    async def _drop_if_stuck(self, browser: Chromium, seconds: float) -> None:
        """Tabs share a compositor, which heavy filters can keep busy long after their tab has closed."""
        with contextlib.suppress(InfrastructureError):
            if not await _works(browser, None, seconds):
                await browser.close()

    async def _live_browser(self) -> Chromium:
        async with self._starting:
            if self.browser is None or not self.browser.is_alive:
                if self.browser is not None:
                    await self.browser.close()
                self.browser = await Chromium.start(self._program)
            if self._idling:
                self._idling.cancel()
            self._idling = asyncio.create_task(self._close_when_idle(self.browser))
            return self.browser

    async def _close_when_idle(self, browser: Chromium) -> None:
        await asyncio.sleep(_IDLE_SECONDS)
        async with self._starting:
            if all(task.done() for task in self._jobs.values()):
                await browser.close()


async def _works(browser: Chromium, tailwind: Asset | None, seconds: float) -> bool:
    try:
        await browser.draw(_CONTROL_HTML, tailwind, seconds)
    except PageError:
        return False
    return True
