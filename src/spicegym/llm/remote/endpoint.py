"""HTTP to one server: bounded retries, its rate limit, and errors that name the cause but never a key."""

import asyncio
import collections
import contextlib
import copy
import email.utils
import functools
import json
import logging
import math
import os
import random
import resource
import ssl
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from typing import Any

import httpx

from spicegym.errors import InfrastructureError, InputError
from spicegym.llm.remote.addresses import check_url
from spicegym.llm.settings import ModelSettings
from spicegym.model import as_utf8
from spicegym.retries import retrying

_WORTH_A_WARNING = 10.0
_log = logging.getLogger("spicegym")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 5.0
# A server that has never answered is more likely a wrong address than one that is restarting.
_PATIENCE_WITH_A_STRANGER = 2.0
_CONNECT_SECONDS = 10.0
_MAX_CONNECTIONS = 2**14
_MAX_QUOTE = 300
# OpenAI says each of these with a 429, though no wait will help.
_IS_SPENT, _IS_TOO_LARGE = "insufficient_quota", "Request too large"


class RefusedError(InfrastructureError):
    """The server understood a request and said no, so sending it again would not help."""

    def __init__(self, message: str, status: int = 400, reason: str = "") -> None:
        super().__init__(message)
        self.status, self.reason = status, reason


class _FailedAttemptError(InfrastructureError):
    """Another attempt may succeed. `retry_after` is 0 if the server asked for a pause of no stated length."""

    def __init__(self, problem: str, since: float | None = None, retry_after: float | None = None) -> None:
        super().__init__(problem)
        self.since, self.retry_after = since or time.monotonic(), retry_after


class Endpoint:
    """Use it on the I/O thread. `keys` holds any that are not to be read from the environment."""

    def __init__(self, url: str, settings: ModelSettings, keys: Mapping[str, str] | None = None) -> None:
        self.url = check_url(url)
        self._settings = settings
        self._keys = collections.ChainMap(dict(keys or {}), os.environ)
        self._answering = False
        self._rate_limit = _RateLimit(self.url, settings.server_timeout)
        self._idle = collections.defaultdict[int, list[httpx.AsyncClient]](list)

    async def call(
        self, route: str, body: object = None, *, key: str, method: str = "POST", once: bool = False
    ) -> Any:
        """The reply's JSON, or its text. `key` names the environment variable that holds the key."""
        failing_since: float | None = None

        def pause_after(error: BaseException) -> float | bool:
            nonlocal failing_since
            if once or not isinstance(error, _FailedAttemptError):
                return False
            # stamina's own jitter would draw from the global generator, which a user may have seeded.
            pause = attempt.next_wait * random.SystemRandom().uniform(0.5, 1)
            if error.retry_after is not None and self._rate_limit.hold(error.retry_after or pause):
                return 0.0  # The next attempt waits with all other calls, and uses no patience.
            failing_since = failing_since or error.since
            patience = self._settings.server_patience
            if not self._answering:
                patience = min(patience, _PATIENCE_WITH_A_STRANGER)
            return pause if time.monotonic() + pause <= failing_since + patience else False

        try:
            async for attempt in retrying(
                pause_after, first_pause=_FIRST_PAUSE, longest_pause=_LONGEST_PAUSE
            ):
                with attempt:
                    return await self._attempt(method, route, body, key)
        except _FailedAttemptError as error:
            self._answering = False
            message = f"The server at {self.url} {error}. It was tried {attempt.num} times."
            raise InfrastructureError(message) from None

    async def _attempt(self, method: str, route: str, body: object, key: str) -> Any:
        await self._rate_limit.wait()
        sent = time.monotonic()
        try:
            response = await self.send(method, route, body, key)
        except httpx.ReadTimeout:
            problem = f"gave no reply in {self._settings.server_timeout:g} s, which server_timeout sets"
            raise _FailedAttemptError(problem, since=sent) from None
        except httpx.HTTPError as error:
            raise _FailedAttemptError(f"cannot be reached ({type(error).__name__})") from None
        self._answering, content = True, _content(response)
        if httpx.codes.is_success(status := _status(response, content)):
            self._rate_limit.lift()
            return content
        reason = self._quote(content, key) or response.reason_phrase
        problem = f"answered {route} with {status}: {reason}"
        self._refuse_if_final(status, problem, reason, key, is_spent=_IS_SPENT in response.text)
        asked = retry_after(response.headers)
        raise _FailedAttemptError(problem, retry_after=asked if asked or status == 429 else None)

    def beside(self, ending: str) -> "Endpoint":
        """The same server, without that end of its path."""
        other = copy.copy(self)
        other.url = self.url.removesuffix(ending)
        return other

    async def send(self, method: str, route: str, body: object, key: str) -> httpx.Response:
        """One request, whatever comes of it."""
        secret = self._keys.get(key, "").strip()
        if not (secret.isascii() and secret.isprintable()):
            raise InputError(f"{key} holds a character that no key has.")
        headers = {"Authorization": f"Bearer {secret}"} if secret else {}
        content = None
        if body is not None:
            headers["Content-Type"] = "application/json"
            content = as_utf8(json.dumps(body, ensure_ascii=False))
        async with self._connection() as client:
            return await client.request(method, self.url + route, content=content, headers=headers)

    @contextlib.contextmanager
    def reading(self, route: str) -> Iterator[None]:
        """A reply of the wrong shape is the server's fault."""
        try:
            yield
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            if isinstance(error, InputError):
                raise
            raise InfrastructureError(
                f"The server at {self.url} gave a reply to {route} that cannot be read "
                f"({type(error).__name__}). Is it the kind of server that the spec names?"
            ) from None

    async def close(self) -> None:
        for client in self._idle.pop(os.getpid(), []):
            await client.aclose()

    @contextlib.asynccontextmanager
    async def _connection(self) -> AsyncIterator[httpx.AsyncClient]:
        """A client for each request in flight, as one httpx pool takes time quadratic in their number."""
        async with _connection_slots(os.getpid()):
            idle = self._idle[os.getpid()]
            client = idle.pop() if idle else self._new_client()
            try:
                yield client
            finally:
                idle.append(client)

    def _new_client(self) -> httpx.AsyncClient:
        timeout = httpx.Timeout(self._settings.server_timeout, connect=_CONNECT_SECONDS)
        # A proxy that is set for the internet cannot reach this machine's own servers.
        is_local = httpx.URL(self.url).host in ("localhost", "127.0.0.1", "::1")
        return httpx.AsyncClient(timeout=timeout, verify=_ssl_context(), trust_env=not is_local)

    def _refuse_if_final(self, status: int, problem: str, reason: str, key: str, is_spent: bool) -> None:
        message = f"The server at {self.url} {problem}."
        if status in (401, 403):
            remedy = f"set {key}" if key else "name its key's variable, as in openai:MODEL@URL#VARIABLE"
            message += f" Check its flags, and {remedy}."
        # A 403 may be about one request alone, as when a provider moderates it.
        if status in (401, 402) or (status == 429 and is_spent):
            raise InputError(message)
        if (status not in (408, 429) and status < 500) or _IS_TOO_LARGE in reason:
            raise RefusedError(message, status, reason)

    def _quote(self, found: Any, key: str) -> str:
        while isinstance(found, dict) and (
            inner := next(filter(None, map(found.get, ("error", "message", "error_message", "detail"))), None)
        ):
            found = inner
        text = " ".join(str(found).split())
        if secret := self._keys.get(key, "").strip():
            text = text.replace(secret, "[key]")
        return text[:_MAX_QUOTE].rstrip(".")


class _RateLimit:
    """A server's request to slow down, which holds back every call to it.

    It gives up only when the server has answered nothing for `patience` seconds, beside one long wait.
    """

    def __init__(self, url: str, patience: float) -> None:
        self._url, self._patience = url, patience
        self._until = 0.0
        self._since: float | None = None

    def hold(self, seconds: float) -> bool:
        """Whether to try again, after `wait`."""
        now = time.monotonic()
        self._since = self._since or now + seconds
        if now > self._since + self._patience:
            return False
        if seconds >= _WORTH_A_WARNING and now >= self._until:
            _log.warning(f"The server at {self._url} asks for a pause of {seconds:.0f} s.")
        self._until = max(self._until, now + seconds)
        return True

    def lift(self) -> None:
        self._since = None

    async def wait(self) -> None:
        while (left := self._until - time.monotonic()) > 0:
            # Spread out, or all who waited would come back at once.
            await asyncio.sleep(left + random.SystemRandom().uniform(0, min(left / 4, 2)))


def retry_after(headers: Mapping[str, str]) -> float:
    """In seconds, or 0. The header holds a number of them, or a date."""
    asked, seconds = headers.get("retry-after", ""), 0.0
    with contextlib.suppress(ValueError):
        seconds = email.utils.parsedate_to_datetime(asked).timestamp() - time.time()
    with contextlib.suppress(ValueError):
        seconds = float(asked)
    return seconds if 0 < seconds < math.inf else 0.0


def _status(response: httpx.Response, content: Any) -> int:
    """A gateway that has already sent its 200 puts the provider's error in the body."""
    if not (response.is_success and isinstance(content, dict) and (error := content.get("error"))):
        return response.status_code
    code = error.get("code") if isinstance(error, dict) else None
    if str(code).isdecimal() and httpx.codes.is_error(int(str(code))):
        return int(str(code))
    return 429 if "rate_limit" in str(error) else 502


def _content(response: httpx.Response) -> Any:
    try:
        return response.json()
    except ValueError:
        return response.text


@functools.cache
def _ssl_context() -> ssl.SSLContext:
    return httpx.create_ssl_context()


@functools.cache
def _connection_slots(process: int) -> asyncio.Semaphore:
    """Each connection is an open file, and the usual soft limit is only 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 2 * _MAX_CONNECTIONS if hard == resource.RLIM_INFINITY else min(2 * _MAX_CONNECTIONS, hard)
    if 0 <= soft < wanted:
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            soft = wanted
    return asyncio.Semaphore(min(_MAX_CONNECTIONS, soft * 3 // 4) if soft > 0 else _MAX_CONNECTIONS)
