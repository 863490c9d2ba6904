"""Rendering in a headless Chromium, whose tabs run no scripts and reach neither the network nor a file.

One browser serves all of a process's episodes. `Renderer` decides who is to blame when a page fails.
"""

import asyncio
import base64
import collections
import contextlib
import functools
import os
import random
import re
import shutil
import sys
from collections.abc import AsyncIterator
from dataclasses import dataclass
from importlib import resources
from typing import TYPE_CHECKING, Any, Self

from spicegym.concurrency import on_io_thread, wait_for
from spicegym.envs.colbench.frontend.assets import Asset, is_tailwind, placeholder, with_sheet_for_script
from spicegym.envs.colbench.frontend.page import HEIGHT, MAX_HEIGHT, WIDTH, Page
from spicegym.errors import InfrastructureError, InputError, MissingExtraError
from spicegym.model import as_utf8

if TYPE_CHECKING:
    from playwright.async_api import Browser, CDPSession, Playwright, Route
    from playwright.async_api import Page as PlaywrightPage

_VARIABLE = "SPICEGYM_CHROMIUM"
_NAMES = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
_FLAGS = (
    # Hints such as rel=preconnect bypass interception. This fails every host, numeric ones too.
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--no-proxy-server",
    "--disable-quic",
    # The same pixels for the same page, whatever the tab drew before.
    "--disable-gpu",
    "--disable-lcd-text",
    "--disable-partial-raster",
    "--font-render-hinting=none",
)
_ORIGIN = "http://page.invalid"
_POLICY = "default-src 'none'; style-src * 'unsafe-inline'; img-src * data:"
# Spelt with a character reference, this reads the same in text, but <meta refresh> no longer works.
_HTTP_EQUIV = re.compile(r"(?i)(?<=http)-(?=equiv)")
_LAYOUT_SCRIPT = (resources.files(__package__) / "layout.js").read_text(encoding="utf-8")
_LIMITS = {"width": WIDTH, "maxHeight": MAX_HEIGHT, "maxItems": 300}
_TAB_MEMORY_BYTES = 2 * 2**30
_PAGES_A_TAB = 200
_TABS = min(max(os.cpu_count() or 1, 2), 8)
_REMEMBERED_PAGES = 256
_IDLE_SECONDS = 300
_CONTROL_HTML = "<link href=/tailwind.css rel=stylesheet><h1>Any browser can draw this.</h1>"
_START_SECONDS, _ANSWER_SECONDS = 120, 40


class PageError(Exception):
    """A tab hung or crashed on a page, while the browser lived. The message completes "The page ..."."""


def find_chromium() -> str:
    if chosen := os.environ.get(_VARIABLE):
        if found := shutil.which(os.path.expanduser(chosen)):  # noqa: PTH111 - it may be a command's name
            return found
        raise InputError(f"{_VARIABLE} is {chosen!r}, which is not a program. Give Chromium's full path.")
    if found := next(filter(None, map(shutil.which, _NAMES)), None) or _playwrights_own():
        return found
    raise MissingExtraError(
        "Rendering pages needs Chromium. Run: sudo apt install chromium-headless-shell "
        "(on Debian), or: playwright install chromium"
    )


def _playwrights_own() -> str | None:
    async def ask() -> str:
        playwright = await _start_playwright()
        try:
            return playwright.chromium.executable_path
        finally:
            await playwright.stop()

    return shutil.which(wait_for(ask()))


async def _start_playwright() -> "Playwright":
    """Before its first wait it draws from the global generator, which a user may have seeded."""
    from playwright.async_api import async_playwright

    state, starting = random.getstate(), asyncio.create_task(async_playwright().start())
    await asyncio.sleep(0)
    random.setstate(state)
    return await starting


class Chromium:
    """All of its calls belong on one event loop."""

    def __init__(self, playwright: "Playwright", browser: "Browser") -> None:
        self._playwright, self._browser = playwright, browser
        self._idle: list[_Tab] = []
        self._closed = False

    @classmethod
    async def start(cls, program: str) -> Self:
        from playwright.async_api import Error

        async with _as_our_fault(f"Chromium ({program}) did not start"):
            playwright = await _start_playwright()
            launch = functools.partial(
                playwright.chromium.launch, executable_path=program, args=_FLAGS, handle_sigint=False
            )
            try:
                # Root, and some containers and distributions, cannot have Chromium's own sandbox.
                if not hasattr(os, "geteuid") or os.geteuid():
                    with contextlib.suppress(Error):
                        return cls(playwright, await launch(chromium_sandbox=True))
                return cls(playwright, await launch(chromium_sandbox=False))
            except BaseException:
                await playwright.stop()
                raise

    @property
    def is_alive(self) -> bool:
        return not self._closed and self._browser.is_connected()

    async def draw(self, html: str, tailwind: Asset | None, seconds: float) -> Page:
        tab = self._idle.pop() if self._idle else await self._open_tab()
        _limit_memory(await self.process_ids("renderer"))
        try:
            async with asyncio.timeout(seconds):
                drawn = await tab.draw(html, tailwind)
        except BaseException as error:
            await tab.close()
            if not isinstance(error, Exception):
                raise
            await self.process_ids()  # A lost browser is not the page's doing.
            hung = isinstance(error, TimeoutError)
            raise PageError(f"took over {seconds:g} s to draw" if hung else "crashed its tab") from error
        if tab.pages_drawn < _PAGES_A_TAB:
            self._idle.append(tab)
        else:
            await tab.close()
        return await asyncio.to_thread(Page.read, *drawn)

    async def process_ids(self, kind: str = "browser") -> list[int]:
        """Raises an InfrastructureError if the browser is gone."""
        async with self._closing_if_lost(_ANSWER_SECONDS):
            session = await self._browser.new_browser_cdp_session()
            processes = (await session.send("SystemInfo.getProcessInfo"))["processInfo"]
            await session.detach()
        return [process["id"] for process in processes if process["type"] == kind]

    async def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        for closing in (self._browser.close, self._playwright.stop):
            with contextlib.suppress(Exception):
                await asyncio.wait_for(closing(), _ANSWER_SECONDS)

    async def _open_tab(self) -> "_Tab":
        """A context for each tab gives it a process of its own, which nobody else loses in a crash."""
        async with self._closing_if_lost(_START_SECONDS):
            context = await self._browser.new_context(
                viewport={"width": WIDTH, "height": HEIGHT},
                java_script_enabled=False,
                offline=True,
                accept_downloads=False,
                locale="en-US",
            )
            context.set_default_timeout(0)
            page = await context.new_page()
            tab = _Tab(page, await context.new_cdp_session(page))
            await context.route("**/*", tab.answer)
            await tab.draw("<p>Loading fonts is not the first page's doing.", None)
        return tab

    @contextlib.asynccontextmanager
    async def _closing_if_lost(self, seconds: float) -> AsyncIterator[None]:
        try:
            async with _as_our_fault("The browser was lost", seconds):
                yield
        except InfrastructureError:
            await self.close()
            raise


class _Tab:
    """Without scripts a page leaves nothing behind, so one tab draws many."""

    def __init__(self, page: "PlaywrightPage", session: "CDPSession") -> None:
        self._page, self._session = page, session
        self.pages_drawn = 0
        self._unserved: str | None = None
        self._tailwind: Asset | None = None
        self._missing: set[tuple[str, str]] = set()

    async def draw(self, html: str, tailwind: Asset | None) -> tuple[bytes, Any, list[tuple[str, str]]]:
        self.pages_drawn += 1
        self._unserved = "<!doctype html>" + _HTTP_EQUIV.sub("&#45;", as_utf8(with_sheet_for_script(html)))
        self._tailwind, self._missing = tailwind, set()
        # A new address, or Chromium would restore the last page's scrolling and form fields.
        await self._page.goto(f"{_ORIGIN}/?{self.pages_drawn}")
        layout = await self._page.evaluate(_LAYOUT_SCRIPT, _LIMITS)
        clip = {"x": 0, "y": 0, "width": WIDTH, "height": layout["height"], "scale": 1}
        shot = await self._session.send(
            "Page.captureScreenshot", {"clip": clip, "captureBeyondViewport": layout["height"] > HEIGHT}
        )
        return base64.b64decode(shot["data"]), layout, sorted(self._missing)

    async def answer(self, route: "Route") -> None:
        """Every request ends here, and none is passed on."""
        kind, address = route.request.resource_type, route.request.url
        headers = {"content-security-policy": _POLICY, "cache-control": "no-store"}
        asset = None
        if kind == "document" and self._unserved is not None:
            asset, self._unserved = Asset("text/html; charset=utf-8", self._unserved), None
        elif kind == "stylesheet" and self._tailwind and is_tailwind(address):
            asset = self._tailwind
        elif kind in ("image", "stylesheet"):
            self._missing.add((kind, address.removeprefix(_ORIGIN)))
            asset = placeholder(address) if kind == "image" else None
        with contextlib.suppress(Exception):  # The tab may have closed meanwhile.
            if asset is None:
                await route.abort()
            else:
                await route.fulfill(body=asset.body, content_type=asset.content_type, headers=headers)

    async def close(self) -> None:
        with contextlib.suppress(Exception):
            await asyncio.wait_for(self._page.context.close(), _ANSWER_SECONDS)


@contextlib.asynccontextmanager
async def _as_our_fault(what: str, seconds: float = _START_SECONDS) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(seconds):
            yield
    except Exception as error:  # Playwright raises a bare Exception when its driver dies.
        cause = next(iter(str(error).splitlines()), f"no answer in {seconds:g} s")
        raise InfrastructureError(f"{what}: {cause}") from error


def _limit_memory(processes: list[int]) -> None:
    """A few nested SVG <use> elements can ask for all of a machine's memory."""
    if sys.platform == "linux":
        import resource

        for process in processes:
            with contextlib.suppress(OSError):
                resource.prlimit(process, resource.RLIMIT_DATA, (_TAB_MEMORY_BYTES, _TAB_MEMORY_BYTES))


@dataclass(frozen=True)
class Job:
    html: str
    tailwind: Asset | None
    seconds: float


async def render(program: str, job: Job) -> Page | str:
    """The page, or else what it did wrong, as the end of a sentence that starts "The page"."""

    async def on_its_loop() -> Page | str:
        return await _shared_renderer(program, os.getpid()).render(job)

    return await on_io_thread(on_its_loop())


@functools.cache
def _shared_renderer(program: str, process: int) -> "Renderer":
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
