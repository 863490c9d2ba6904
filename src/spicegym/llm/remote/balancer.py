"""Spreads groups over servers, keeping each where its prompt is cached."""

import collections
import contextlib
from collections.abc import Iterator, Sequence
from typing import Generic, TypeVar

from spicegym.model import Request, before_last_reply

Server = TypeVar("Server")
_REMEMBERED = 100_000
# A server looks idle while its episodes are in their environments, so a small lead in requests is noise.
_CLEAR_LEAD = 16


class Balancer(Generic[Server]):
    """New groups go round the servers, past any that lags. Outside a group, equal chats stay together."""

    def __init__(self, servers: Sequence[Server]) -> None:
        self.servers = servers
        self._busy = [0] * len(servers)
        self._homes = collections.OrderedDict[int, int]()
        self._next = 0

    @contextlib.contextmanager
    def server_for(self, request: Request) -> Iterator[Server]:
        home = self._home_of(request)
        self._busy[home] += 1
        try:
            yield self.servers[home]
        finally:
            self._busy[home] -= 1

    def _home_of(self, request: Request) -> int:
        chats = request.messages, before_last_reply(request.messages)
        key, a_turn_ago = (hash(request.group or tuple(m["content"] for m in chat)) for chat in chats)
        home = self._homes.get(key, self._homes.get(a_turn_ago))
        if home is None:
            places = [(self._next + step) % len(self.servers) for step in range(len(self.servers))]
            lagging = min(self._busy) + _CLEAR_LEAD
            home = next(place for place in places if self._busy[place] < lagging)
            self._next = home + 1
        self._homes[key] = home
        self._homes.move_to_end(key)
        if len(self._homes) > _REMEMBERED:
            self._homes.popitem(last=False)
        return home
