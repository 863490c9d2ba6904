"""Spreads conversations over servers, keeping each where its prompt is cached."""

import collections
import contextlib
from collections.abc import Iterator, Sequence
from typing import Generic, TypeVar

from spicegym.model import Request

Server = TypeVar("Server")
_REMEMBERED = 100_000


class Balancer(Generic[Server]):
    """A new opening goes to the least busy server. A group and its later turns share their opening."""

    def __init__(self, servers: Sequence[Server]) -> None:
        self.servers = servers
        self._busy = [0] * len(servers)
        self._homes = collections.OrderedDict[int, int]()

    @contextlib.contextmanager
    def server_for(self, request: Request) -> Iterator[Server]:
        opening = hash(request.messages[0]["content"])
        home = self._homes.setdefault(opening, self._busy.index(min(self._busy)))
        self._homes.move_to_end(opening)
        if len(self._homes) > _REMEMBERED:
            self._homes.popitem(last=False)
        self._busy[home] += 1
        try:
            yield self.servers[home]
        finally:
            self._busy[home] -= 1
