"""`python -m experiments.scale` plays against a simulated server with a long tail of latency.

The server is another process, which answers the chat route over loopback after the delay that a prompt names.
"""

import asyncio
import contextlib
import json
import resource
import subprocess
import sys
import time
from collections.abc import Iterator

import httpx
import numpy as np

from experiments.measuring import peak_bytes
from spicegym.agents.rollout.play import Assignment
from spicegym.agents.rollout.runner import Runner
from spicegym.env import Outcome, TextEnv
from spicegym.episode import Episode

_IN_FLIGHT = 10_000
# 6% of calls take 40 times as long as the rest.
_ROWS, _SLOTS = 2000, 50
_DELAYS = np.where(np.random.default_rng(0).random(_IN_FLIGHT) < 0.06, 2.0, 0.05)


class Waiting(TextEnv):
    num_tasks = _IN_FLIGHT

    def __init__(self, gather: int = 0) -> None:
        super().__init__()
        self._gather = gather

    def begin(self, task: int) -> str:
        return json.dumps({"task": task, "delay": _DELAYS[task], "gather": self._gather})

    def respond(self, action: str) -> Outcome:
        return Outcome(float(action == "done"))


class Server:
    """With `gather`, it holds every request until that many are waiting at once."""

    def __init__(self) -> None:
        self._waiting = self._most_waiting = 0
        self._gathered = asyncio.Event()

    async def run(self) -> None:
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(2 * _IN_FLIGHT, most_files % 2**63), most_files))
        listening = await asyncio.start_server(self._serve, "127.0.0.1", 0, backlog=_IN_FLIGHT)
        print(listening.sockets[0].getsockname()[1], flush=True)
        await listening.serve_forever()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError), contextlib.closing(writer):
            while head := (await reader.readuntil(b"\r\n\r\n")).lower():
                length = int(head.partition(b"content-length:")[2].partition(b"\r")[0] or 0)
                answer = (
                    await self._answer(await reader.readexactly(length)) if length else self._most_waiting
                )
                body = json.dumps(answer).encode()
                writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))

    async def _answer(self, body: bytes) -> object:
        wanted = json.loads(json.loads(body)["messages"][0]["content"])
        self._waiting += 1
        self._most_waiting = max(self._most_waiting, self._waiting)
        if wanted["gather"]:
            if self._waiting == wanted["gather"]:
                self._gathered.set()
            await self._gathered.wait()
        await asyncio.sleep(wanted["delay"])
        self._waiting -= 1
        return {"choices": [{"message": {"content": "done"}, "finish_reason": "stop"}]}


@contextlib.contextmanager
def simulated_server() -> Iterator[str]:
    with subprocess.Popen([sys.executable, "-m", __spec__.name, "serve"], stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout
            yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.kill()


def seconds_to_play(url: str, rows: int, slots: int, batch: int, gather: int = 0) -> float:
    """A `batch` smaller than `rows` is a lock-step loop: each must end before the next starts."""
    work = [Assignment(str(row), row, seed=row) for row in range(rows)]
    settings = {"concurrency": slots, "retries": 0}
    with Runner(Waiting, f"sglang:{url}", env_args={"gather": gather}, **settings) as runner:
        started = time.perf_counter()
        played: list[Episode] = []
        for start in range(0, rows, batch):
            played += runner.play(work[start : start + batch])
        seconds = time.perf_counter() - started
    if sum(episode.success for episode in played) != rows:
        raise RuntimeError("Not every episode was played.")
    return seconds


def main() -> None:
    with simulated_server() as url:
        free, lock_step = (seconds_to_play(url, _ROWS, _SLOTS, batch) for batch in (_ROWS, _SLOTS))
        print(f"{_SLOTS} at once: {free:.1f} s, and {lock_step:.1f} s in lock step: {lock_step / free:.1f}x")
        seconds = seconds_to_play(url, _IN_FLIGHT, _IN_FLIGHT, _IN_FLIGHT, gather=_IN_FLIGHT)
        held = httpx.get(url, trust_env=False).json()
        print(f"{held:,} waiting on the server at once: {seconds:.0f} s, at most {peak_bytes() / 1e9:.2f} GB")


if __name__ == "__main__":
    asyncio.run(Server().run()) if sys.argv[1:] == ["serve"] else main()
