"""Progress on standard error."""

import contextlib
import logging
import os
import time
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.markup import escape
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

_log = logging.getLogger("spicegym")
_SECONDS_BETWEEN_LINES = 20


def is_follower() -> bool:
    """Whether this is one of several learner processes, and not the first, which speaks for them all."""
    return os.environ.get("RANK", "0") != "0" and "WORLD_SIZE" in os.environ


@contextlib.contextmanager
def progress(title: str, total: int, done: int = 0) -> Iterator[Callable[..., None]]:
    """Gives `advance(note)`. A terminal or notebook shows a bar; elsewhere a line is logged now and then."""
    if is_follower():
        yield lambda note="": None
        return
    console = Console(stderr=True)
    if not (console.is_terminal or console.is_jupyter):
        yield _line_logger(title, total, done)
        return
    columns = (
        TextColumn(title),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
    )
    with Progress(
        *columns,
        TextColumn("{task.description}"),
        console=console,
        speed_estimate_period=3600,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task("", total=total, completed=done)
        yield lambda note="": bar.update(task, advance=1, description=escape(note))


def _line_logger(title: str, total: int, first: int) -> Callable[..., None]:
    done = first
    started = logged = previous = time.monotonic()

    def advance(note: str = "") -> None:
        nonlocal done, logged, previous
        now, line = time.monotonic(), f"{title} {done + 1}/{total}"
        if done + 1 == total or now - logged >= _SECONDS_BETWEEN_LINES:
            # Episodes end in bursts, so the rate is that up to the one before this.
            if done > first:
                left = round((previous - started) / (done - first) * (total - done - 1))
                line += f", {left // 60}:{left % 60:02} remaining"
            _log.info(f"{line}  {note}".rstrip())
            logged = now
        done, previous = done + 1, now

    return advance
