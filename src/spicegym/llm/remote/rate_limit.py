"""A server's request to slow down, which holds back every call to it."""

import asyncio
import contextlib
import email.utils
import logging
import math
import random
import time
from collections.abc import Mapping

_WORTH_A_WARNING = 10.0
_log = logging.getLogger("spicegym")


class RateLimit:
    """It gives up only when the server has answered nothing for `patience` seconds, beside one long wait."""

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
