"""HTTP to one server: bounded retries, and errors that name the cause but never a key."""

import asyncio
import collections
import contextlib
import copy
import functools
import itertools
import json
import os
import random
import resource
import ssl
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from typing import Any

import httpx

from spicegym.errors import InfrastructureError, InputError
from spicegym.llm.remote.rate_limit import RateLimit, retry_after
from spicegym.llm.settings import ModelSettings
from spicegym.model import as_utf8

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


def check_url(url: str) -> str:
    """`url` with its scheme and no closing slash. It is kept in run folders, so it may hold no secret."""
    url = url.strip() if "://" in url else f"http://{url.strip()}"
    if any(mark in url for mark in "@?#"):
        raise InputError("A server's address cannot hold a password or a query. Keys go in the environment.")
    try:
        parsed = httpx.URL(url)
    except httpx.InvalidURL:
        parsed = httpx.URL()
    if parsed.scheme not in ("http", "https") or not parsed.host or not 0 < (parsed.port or 1) < 2**16:
        raise InputError(f"{url!r} is not a server's address. Write one like http://localhost:30000.")
    return url.rstrip("/")


class Endpoint:
    """Use it on the I/O thread. `keys` holds any that are not to be read from the environment."""

    def __init__(self, url: str, settings: ModelSettings, keys: Mapping[str, str] | None = None) -> None:
        self.url = check_url(url)
        self._settings = settings
        self._keys = collections.ChainMap(dict(keys or {}), os.environ)
        self._answering = False
        self._rate_limit = RateLimit(self.url, settings.server_timeout)
        self._idle = collections.defaultdict[int, list[httpx.AsyncClient]](list)

    async def call(
        self, route: str, body: object = None, *, key: str, method: str = "POST", once: bool = False
    ) -> Any:
        """The reply's JSON, or its text. `key` names the environment variable that holds the key."""
        failing_since: float | None = None
        for attempt in itertools.count():
            await self._rate_limit.wait()
            patience, sent = 0 if once else self._settings.server_patience, time.monotonic()
            pause = min(_FIRST_PAUSE * 2 ** min(attempt, 10), _LONGEST_PAUSE) * random.SystemRandom().uniform(
                0.5, 1
            )
            try:
                response = await self.send(method, route, body, key)
            except httpx.HTTPError as error:
                problem = self._describe(error)
                failing_since = failing_since or (sent if isinstance(error, httpx.ReadTimeout) else None)
                patience = patience if self._answering else min(patience, _PATIENCE_WITH_A_STRANGER)
            else:
                self._answering = True
                if httpx.codes.is_success(status := _status(response, content := _content(response))):
                    self._rate_limit.lift()
                    return content
                reason = self._quote(content, key) or response.reason_phrase
                problem = f"answered {route} with {status}: {reason}"
                self._refuse_if_final(status, problem, reason, key, is_spent=_IS_SPENT in response.text)
                asked = retry_after(response.headers)
                if not once and (status == 429 or asked) and self._rate_limit.hold(asked or pause):
                    continue
            failing_since = failing_since or time.monotonic()
            if time.monotonic() + pause > failing_since + patience:
                break
            await asyncio.sleep(pause)
        self._answering = False
        raise InfrastructureError(f"The server at {self.url} {problem}. It was tried {attempt + 1} times.")

    def beside(self, ending: str) -> "Endpoint":
        """The same server, without that end of its path."""
        other = copy.copy(self)
        other.url = self.url.removesuffix(ending)
        return other

    async def send(self, method: str, route: str, body: object, key: str) -> httpx.Response:
        """One attempt."""
        secret = self._keys.get(key, "").strip()
        if not (secret.isascii() and secret.isprintable()):
            raise InputError(f"{key} holds a character that no key has.")
        headers = {"Authorization": f"Bearer {secret}"} if secret else {}
        content = None
        if body is not None:
            headers["Content-Type"], content = (
                "application/json",
                as_utf8(json.dumps(body, ensure_ascii=False)),
            )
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

    def _describe(self, error: httpx.HTTPError) -> str:
        if isinstance(error, httpx.ReadTimeout):
            return f"gave no reply in {self._settings.server_timeout:g} s, which server_timeout sets"
        return f"cannot be reached ({type(error).__name__})"

    def _quote(self, found: Any, key: str) -> str:
        while isinstance(found, dict) and (
            inner := next(filter(None, map(found.get, ("error", "message", "error_message", "detail"))), None)
        ):
            found = inner
        text = " ".join(str(found).split())
        if secret := self._keys.get(key, "").strip():
            text = text.replace(secret, "[key]")
        return text[:_MAX_QUOTE].rstrip(".")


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
