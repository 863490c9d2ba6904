"""The host's end of a runner, whichever back end started it, and the pool that keeps runners warm."""

import contextlib
import functools
import json
import os
import select
import signal
import socket
import subprocess
import threading
import weakref
from collections.abc import Callable, Iterator
from importlib import resources
from pathlib import Path
from typing import Any, Protocol

from spicegym.containers.inside.wire import ANSWER, CALL, CLEAN, END, ORDER, READY, RESET, Settings
from spicegym.errors import InfrastructureError, InputError

# How long a runner may stay silent, beyond the time that the code is allowed.
SILENCE_SECONDS = 120
_MODULES = ("wire", "plain", "confine", "processes", "scratch", "watch", "worker", "runner")
# The runner arrives on standard input, so no file of spicegym's needs to be in the box.
_LOADER = """import json, sys
sources, settings = json.loads(sys.stdin.buffer.readline())
for name, source in sources.items():
    module = sys.modules[name] = type(sys)(name)
    exec(compile(source, "<sandbox>", "exec"), vars(module))
loaded = [sys.modules.pop(name) for name in sources]
del sources, source
module.main(settings)
"""
PYTHON_ARGUMENTS = ("-BPSsu", "-c", _LOADER)

# Starting a hundred at once would only make each of them late.
_STARTS_AT_ONCE = 8


def variables_for(settings: Settings) -> dict[str, str]:
    """The code's environment. One hash seed makes sets print alike in every box."""
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(settings.cores))
    return {"LANG": "C.UTF-8", "PYTHONUTF8": "1", "PYTHONHASHSEED": "0", "USER": "sandbox", **threads}


class Channel(Protocol):
    """A runner's standard input, and its standard output and error together."""

    socket: socket.socket

    def receive(self, most: int) -> bytes: ...

    def end(self) -> None:
        """Return once the runner is gone. Its input has been closed."""


class Backend(Protocol):
    def start(self) -> "Box": ...

    def close(self) -> None:
        """Its boxes have ended."""


class ProcessChannel:
    """A runner that is a child of this process."""

    def __init__(self, command: list[str], **options: Any) -> None:
        self.socket, theirs = socket.socketpair()
        with theirs:
            try:
                # A session of its own keeps the terminal, and Ctrl-C, from the code.
                options |= dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
                self._process = subprocess.Popen(command, start_new_session=True, **options)
            except BaseException:
                self.socket.close()
                raise
        # Linux may schedule each session as a group, and a new group does not inherit its parent's priority.
        with contextlib.suppress(OSError, IndexError):
            if (niceness := Path("/proc/self/autogroup").read_text().split()[-1]) != "0":
                Path(f"/proc/{self._process.pid}/autogroup").write_text(niceness)

    def receive(self, most: int) -> bytes:
        return self.socket.recv(most)

    def end(self) -> None:
        try:
            self._process.wait(10)
        except subprocess.TimeoutExpired:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()


class Box:
    """One runner, which serves one session at a time."""

    def __init__(self, connect: Callable[[], Channel], settings: Settings) -> None:
        self._largest_answer = 2 * (settings.output + settings.message_size) + settings.disk + 1024
        self._said = b""
        try:
            self._channel = connect()
        except OSError as error:
            raise InfrastructureError(f"The sandbox could not start: {error}") from error
        self._end, self._ending = weakref.finalize(self, _stop, self._channel), threading.RLock()
        _boxes.add(self)
        with self._stopping_on_failure("could not start"):
            self._channel.socket.settimeout(SILENCE_SECONDS)
            with contextlib.suppress(ConnectionError):  # What it said before it ended names the cause.
                self._channel.socket.sendall(json.dumps([_sources(), settings._asdict()]).encode() + b"\n")
            while not self._said.endswith(READY):
                self._said = self._said[-4096:] + self._receive(4096)
            self._said = b""

    def ask(self, kind: bytes, data: bytes = b"", *, seconds: float = 0, wait: float = 0) -> list[bytes]:
        """Send an order. Returns the kind of its answer, then the four parts."""
        if not self._end.alive:
            raise InfrastructureError("The sandbox was closed or lost, or belongs to the parent process.")
        with self._stopping_on_failure("was lost"):
            self._channel.socket.settimeout(wait + SILENCE_SECONDS)
            self._channel.socket.sendall(ORDER.pack(kind, seconds, len(data)) + data)
            header = self._read(ANSWER.size)
            answer, *sizes = ANSWER.unpack(header)
            if answer not in (CALL, END, CLEAN) or sum(sizes) > self._largest_answer:
                self._said = header
                while len(self._said) < 4096:
                    self._said += self._receive(4096)
                raise EOFError
            return [answer, *map(self._read, sizes)]

    def is_waiting(self) -> bool:
        """A runner says nothing unasked, so anything to read means that it has ended."""
        if not self._end.alive:
            return False
        events = select.poll()
        events.register(self._channel.socket, select.POLLIN)
        return not events.poll(0)

    def stop(self) -> None:
        """Return once the runner is gone, even if another thread began to end it."""
        with self._ending:
            self._end()

    def hang_up(self) -> None:
        """Let the runner begin to end, so that many can end at once."""
        if self._end.alive:
            _hang_up(self._channel)

    def _read(self, size: int) -> bytes:
        chunks = []
        while size:
            chunks.append(self._receive(min(size, 1 << 18)))
            size -= len(chunks[-1])
        return b"".join(chunks)

    def _receive(self, most: int) -> bytes:
        if chunk := self._channel.receive(most):
            return chunk
        raise EOFError

    @contextlib.contextmanager
    def _stopping_on_failure(self, what: str) -> Iterator[None]:
        try:
            yield
        except BaseException as error:  # After Ctrl-C too, since the answer is half read.
            self.stop()
            if not isinstance(error, OSError | EOFError):
                raise
            said = self._said.decode(errors="replace").strip().rpartition("\n")[2]
            raise InfrastructureError(
                f"The sandbox {what}: {said or str(error) or 'its runner ended'}"
            ) from error


@functools.cache
def _sources() -> dict[str, str]:
    package = "spicegym.containers.inside"
    folder = resources.files(package)
    return {f"{package}.{name}": (folder / f"{name}.py").read_text("utf-8") for name in _MODULES}


def _hang_up(channel: Channel) -> None:
    with contextlib.suppress(OSError):
        channel.socket.shutdown(socket.SHUT_RDWR)


def _stop(channel: Channel) -> None:
    _hang_up(channel)
    channel.end()
    channel.socket.close()


class Pool:
    """Warm boxes. There are as many as there have been sessions at once."""

    def __init__(self, backend: Backend, settings: Settings) -> None:
        self.settings, self.closed = settings, False
        self._backend = backend
        self._forget()
        _pools.add(self)

    def borrow(self) -> Box:
        if box := self._take_idle():
            return box
        with self._starting:
            # A job is far shorter than a container's start, so one has often come free during the wait.
            box = self._take_idle() or self._backend.start()
            with self._lock:
                self._started.add(box)
        return box

    def give_back(self, box: Box) -> None:
        try:
            _, spoiled, *_ = box.ask(RESET)
        except InfrastructureError:  # It has ended, which cleans it as well.
            return
        if spoiled:
            box.stop()
            return
        with self._lock:
            self._idle.append(box)

    def close(self) -> None:
        """Return once every box is gone, even one that another thread was starting."""
        self.closed = True
        with self._closing, contextlib.ExitStack() as starts:
            for _ in range(_STARTS_AT_ONCE):
                starts.enter_context(self._starting)
            with self._lock:
                boxes = list(self._started)
                self._idle.clear()
            for box in boxes:
                box.hang_up()
            for box in boxes:
                box.stop()
            self._backend.close()

    def _take_idle(self) -> Box | None:
        with self._lock:
            if self.closed:
                raise InputError("This Sandbox is closed. Open another.")
            while self._idle:
                if (box := self._idle.pop()).is_waiting():
                    return box
                box.stop()
        return None

    def _forget(self) -> None:
        """After a fork, the boxes and the locks are the parent's."""
        self._lock, self._closing = threading.Lock(), threading.Lock()
        self._starting = threading.Semaphore(_STARTS_AT_ONCE)
        self._idle: list[Box] = []
        # Weak, so that a session dropped without `close()` takes its box with it.
        self._started = weakref.WeakSet[Box]()


def _after_fork() -> None:
    """A forked child that kept the channels open would keep the boxes alive after their owner's death."""
    for box in list(_boxes):
        box._ending = threading.RLock()
        if box._end.detach():
            with contextlib.suppress(OSError):
                os.close(box._channel.socket.detach())
    for pool in list(_pools):
        pool._forget()


_boxes, _pools = weakref.WeakSet[Box](), weakref.WeakSet[Pool]()
os.register_at_fork(after_in_child=_after_fork)
