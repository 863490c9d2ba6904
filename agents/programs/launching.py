"""Running an agent for one episode: a command as a process, or an `async` function on a loop apart."""

import asyncio
import contextlib
import functools
import os
import shlex
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from spicegym.envs.adapters.openenv import TOKEN_VARIABLE
from spicegym.errors import InfrastructureError, InputError
from spicegym.llm.remote.addresses import KEY_VARIABLES
from spicegym.model import as_utf8

_KEEPER = Path(__file__).with_name("keeper.py")
_HELPERS = Path(__file__).resolve().parents[2] / "containers" / "inside"
MAX_STDOUT_BYTES, MAX_STDERR_BYTES, KEPT_BYTES = 2**20, 16 * 2**20, 16 * 2**10
_SHORTEST_KEY = 8


@dataclass(frozen=True)
class Access:
    """What an agent is given."""

    task: str
    base_url: str
    api_key: str
    mcp_url: str


@dataclass
class Output:
    """It is filled in as the agent runs, so that one which is stopped has some too."""

    stdout: bytearray = field(default_factory=bytearray)
    stderr: bytearray = field(default_factory=bytearray)
    failure: str | None = None
    """What went wrong, in words that follow "The agent"."""
    crashed_unread: bool = False
    """Whether it crashed with its task unread."""


class Command:
    def __init__(self, command: str) -> None:
        self._words = shlex.split(command)
        self._words[0] = os.path.expanduser(self._words[0])  # noqa: PTH111 - Path would drop a ./
        self._folder = Path.cwd()

    async def run(self, access: Access, output: Output) -> None:
        """However it returns, or is cancelled, no process is left."""
        loop = asyncio.get_running_loop()
        line, far_end = socket.socketpair()
        line.setblocking(False)
        with line, far_end, tempfile.TemporaryFile(buffering=0) as task:
            task.write(as_utf8(access.task).encode())
            task.seek(0)
            keeper = subprocess.Popen(
                [sys.executable, "-I", "-S", _KEEPER, str(far_end.fileno()), _HELPERS, *self._words],
                stdin=task,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=self._folder,
                env=self._variables(access),
                pass_fds=[far_end.fileno()],
                start_new_session=True,
            )
            far_end.close()
            assert keeper.stdout and keeper.stderr
            pipes = (
                (keeper.stdout.fileno(), output.stdout, MAX_STDOUT_BYTES),
                (keeper.stderr.fileno(), output.stderr, MAX_STDERR_BYTES),
            )

            def stop() -> None:
                with contextlib.suppress(OSError):
                    line.shutdown(socket.SHUT_WR)

            def read(pipe: int, into: bytearray, limit: int) -> None:
                with contextlib.suppress(BlockingIOError):
                    while len(into) <= limit and (block := os.read(pipe, 2**16)):
                        into += block
                    loop.remove_reader(pipe)
                if len(into) > limit:
                    output.failure = f"wrote over {limit // 2**20} MiB of output"
                    stop()

            with keeper:
                try:
                    for each in pipes:
                        os.set_blocking(each[0], False)
                        loop.add_reader(each[0], read, *each)
                    status = (await loop.sock_recv(line, 1024)).decode()
                finally:
                    stop()
                    keeper.wait()
                    for each in pipes:
                        read(*each)
                        loop.remove_reader(each[0])
            is_unread = task.tell() == 0  # The process shares this position.
        if not status:
            raise InfrastructureError("The process that watched the agent was killed.")
        if not status.lstrip("-").isdigit():
            raise InputError(f"The agent cannot start: {self._words[0]}: {status}.")
        if (code := int(status)) and not output.failure:
            output.failure = f"exited with status {code}" if code > 0 else f"was ended by signal {-code}"
            output.crashed_unread = is_unread

    def _variables(self, access: Access) -> dict[str, str]:
        """Ours, without any key of a model's, under whatever name."""
        secret = {*KEY_VARIABLES, "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", TOKEN_VARIABLE}
        keys = [key for name in secret if len(key := os.environ.get(name, "").strip()) >= _SHORTEST_KEY]
        variables = {
            name: value
            for name, value in os.environ.items()
            if name not in secret and not any(key in value for key in keys)
        }
        direct = ",".join(
            filter(None, (os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), "127.0.0.1"))
        )
        return variables | {
            **dict.fromkeys(("OPENAI_BASE_URL", "OPENAI_API_BASE"), access.base_url),
            **dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY"), access.api_key),
            "ANTHROPIC_BASE_URL": access.base_url.removesuffix("/v1"),
            "SPICEGYM_MCP_URL": access.mcp_url,
            **dict.fromkeys(("NO_PROXY", "no_proxy"), direct if direct[:2] != "*," else "*"),
            # That SDK would send every conversation to OpenAI, whatever the base URL.
            "OPENAI_AGENTS_DISABLE_TRACING": "1",
        }


class Function:
    def __init__(self, function: Callable[[Access], Any]) -> None:
        self._function = function

    async def run(self, access: Access, output: Output) -> None:
        call = asyncio.run_coroutine_threadsafe(self._call(access, output), _loop_of(os.getpid()))
        if not isinstance(said := await asyncio.wrap_future(call), str | None):
            raise InputError(f"An agent returns its last action, a string, and not {said!r:.60}.")
        output.stdout += as_utf8(f"{said or ''}\n").encode()

    async def _call(self, access: Access, output: Output) -> object:
        try:
            return await self._function(access)
        except BaseException as error:  # sys.exit() must not end the loop that all agents share.
            output.failure = f"raised {type(error).__name__}"
            output.stderr += as_utf8(traceback.format_exc()).encode()
            return None


@functools.cache
def _loop_of(process: int) -> asyncio.AbstractEventLoop:
    """Apart from the model's, so that a blocking client is answered. It lasts, so a client may be shared."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="spicegym-agents", daemon=True).start()
    return loop
