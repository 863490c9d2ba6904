"""Finding the image for a box, and building it on first use."""

import collections
import contextlib
import hashlib
import io
import logging
import os
import sys
import threading
import time
from collections.abc import Iterator
from importlib import resources
from typing import Any, NamedTuple

from docker.errors import ImageNotFound
from docker.types import CancellableStream
from filelock import FileLock
from rich.text import Text

from spicegym.disk import cache_folder
from spicegym.errors import InfrastructureError, InputError

BUNDLED = ("python", "torch", "reasoning-gym")
_BUILD_SECONDS = 1500
_SECONDS_BETWEEN_LINES = 5
_LINES_QUOTED = 4

_log = logging.getLogger("spicegym")
_failures: dict[str, str] = {}


class Image(NamedTuple):
    name: str
    variables: dict[str, str]
    """Those that the user's image sets, which a copy of its files has lost."""


class _Recipe(NamedTuple):
    name: str
    dockerfile: str
    arguments: dict[str, str]

    @property
    def tag(self) -> str:
        """It changes whenever the recipe does."""
        return f"spicegym-{self.name}:{hashlib.sha256(repr(tuple(self)).encode()).hexdigest()[:12]}"


def find_image(client: Any, name: str, *, gpu: bool, insist: bool) -> Image:
    """Unless told to `insist`, a process does not wait twice for a build that fails."""
    if name in BUNDLED:
        name = _built(client, _bundled(name, gpu), insist)
    if (found := _inspect(client, name)) is None:
        raise InputError(f"Docker has no image {name!r}. Pull or build it, or use {' or '.join(BUNDLED)}.")
    config = found.get("Config") or {}
    variables = dict(pair.partition("=")[::2] for pair in config.get("Env") or ())
    if config.get("Volumes"):
        # A VOLUME is writable, has no size limit and lasts as long as its container, and an engine
        # will neither leave it out nor mount it read-only. A copy of the image's files has none.
        recipe = _Recipe("without-volumes", f"FROM scratch\nCOPY --from={found['Id']} / /\n", {})
        name = _built(client, recipe, insist)
    return Image(name, variables)


def _bundled(name: str, gpu: bool) -> _Recipe:
    arguments = {"BASE": base} if (base := os.environ.get("SPICEGYM_BASE_IMAGE")) else {}
    if name == "torch" and (index := "" if gpu else os.environ.get("SPICEGYM_TORCH_INDEX")) is not None:
        arguments["TORCH_INDEX"] = index
    dockerfile = resources.files(__package__) / "images" / f"{name}.Dockerfile"
    return _Recipe(name, dockerfile.read_text("utf-8"), arguments)


def _inspect(client: Any, name: str) -> Any:
    try:
        return client.api.inspect_image(name)
    except ImageNotFound:
        return None


def _built(client: Any, recipe: _Recipe, insist: bool) -> str:
    if _inspect(client, recipe.tag):
        return recipe.tag
    with contextlib.ExitStack() as stack:
        # Many episodes may want it at once. Without a cache folder each builds it, which is only slower.
        with contextlib.suppress(OSError):
            stack.enter_context(FileLock(cache_folder() / "images" / f"{recipe.name}.lock"))
        if _inspect(client, recipe.tag):
            return recipe.tag
        if insist or recipe.tag not in _failures:
            if not (failure := _build(client, recipe)):
                return recipe.tag
            _failures[recipe.tag] = failure
            if not insist:
                _log.warning(f"Docker is passed over: {failure}")
    raise InfrastructureError(_failures[recipe.tag])


def _build(client: Any, recipe: _Recipe) -> str | None:
    """Shows each step, and a line now and then. Returns why it failed, if it did."""
    seconds, started = _time_limit(), time.monotonic()
    print(f"Building the Docker image {recipe.tag}, which is done once.", file=sys.stderr)
    last, shown, step = collections.deque[str](maxlen=_LINES_QUOTED), started, ""
    with _building(client, recipe, seconds) as events:
        for event in events:
            said = event.get("stream") or event.get("error") or event.get("status") or ""
            lines = Text.from_ansi(said).plain.splitlines()
            for line in filter(None, (" ".join(line.split())[:300] for line in lines)):
                last.append(line)
                step = line if line.startswith("Step ") else step
                if line is step or time.monotonic() - shown >= _SECONDS_BETWEEN_LINES:
                    shown = time.monotonic()
                    print(f"  {shown - started:4.0f} s  {line[:100]}", file=sys.stderr)
    if _inspect(client, recipe.tag):
        return None
    if time.monotonic() - started >= seconds:
        return f"building {recipe.tag} took over {seconds:g} s, which SPICEGYM_BUILD_TIMEOUT sets"
    hint = ". SPICEGYM_BASE_IMAGE can name another base" if " : FROM " in step else ""
    return f"building {recipe.tag} failed: {' | '.join(last)}{hint}"


@contextlib.contextmanager
def _building(client: Any, recipe: _Recipe, seconds: float) -> Iterator[Iterator[dict[str, Any]]]:
    """The engine's events, which end after `seconds`. It gives up a build when the connection closes."""
    responses: list[Any] = []
    client.api.hooks["response"].append(lambda response, **_: responses.append(response))
    events = client.api.build(
        fileobj=io.BytesIO(recipe.dockerfile.encode()),
        tag=recipe.tag,
        buildargs=dict(recipe.arguments),
        rm=True,
        forcerm=True,
        decode=True,
        timeout=2 * seconds,
    )
    if not responses[-1].ok:
        next(events)  # Raises the engine's error, which the stream would take for its end.
    stream = CancellableStream(events, responses[-1])
    timer = threading.Timer(seconds, stream.close)
    timer.start()
    try:
        yield stream
    finally:
        timer.cancel()
        timer.join()
        with contextlib.suppress(OSError):  # The timer may have closed it.
            stream.close()


def _time_limit() -> float:
    given = os.environ.get("SPICEGYM_BUILD_TIMEOUT") or _BUILD_SECONDS
    with contextlib.suppress(ValueError):
        if 0 < float(given) < threading.TIMEOUT_MAX:
            return float(given)
    raise InputError(f"SPICEGYM_BUILD_TIMEOUT must be a number of seconds above 0, not {given!r}.")
