"""Chooses a back end, and hands out sessions."""

import os
import sys
import threading
from collections.abc import Iterable, Mapping
from typing import Any, Self

from spicegym.arguments import check_choice, check_flag
from spicegym.containers.arguments import MIB, Files, Tools, check_data, check_limits, check_timeout
from spicegym.containers.box import PYTHON_ARGUMENTS, Backend, Box, Pool, ProcessChannel, variables_for
from spicegym.containers.bubblewrap import Bubblewrap
from spicegym.containers.host_python import package_folders
from spicegym.containers.inside.wire import Settings
from spicegym.containers.session import Result, Session
from spicegym.errors import InfrastructureError, InputError

BACKENDS = ("auto", "docker", "bubblewrap", "unsafe-local")
_REMEDIES = {
    "docker": "Install Docker, start it, and check that `docker info` works for this user.",
    "bubblewrap": "On Linux, install bubblewrap 0.8 or newer (`sudo apt install bubblewrap`), "
    "and allow unprivileged user namespaces.",
    "unsafe-local": "Check that this Python can start another.",
}


class Sandbox:
    """Runs untrusted Python with no network and none of the host's files. Threads may share one.

    Args:
        backend: `docker`, `bubblewrap`, `unsafe-local` or `auto`. `self.backend` names the one in use.
        timeout: Seconds of computing and sleeping in one run, which may last ten times this on the clock.
        memory: Bytes for all of a session's processes.
        processes: A session's processes and threads.
        disk: Bytes of a session's scratch files, which are kept in memory.
        output: Bytes of standard output and error in one run.
        cores: A run may compute for `cores * timeout` seconds. It also sets numpy's and torch's threads.
        gpu: Whether the code sees the NVIDIA GPUs. Their memory has no limit.
        image: For Docker: `python`, `torch`, `reasoning-gym` or an image that the engine has.
        loopback: Whether the code's processes can reach each other over TCP, as `torchrun` needs.
        data: A folder that the code can read at `/data`.
    """

    def __init__(
        self,
        backend: str = "auto",
        *,
        timeout: float = 10,
        memory: int = 1024 * MIB,
        processes: int = 64,
        disk: int = 256 * MIB,
        output: int = MIB,
        cores: int = 1,
        gpu: bool = False,
        image: str = "python",
        loopback: bool = False,
        data: str | os.PathLike[str] | None = None,
    ) -> None:
        self._timeout = check_timeout(timeout)
        settings = check_limits(
            memory=memory, processes=processes, disk=disk, output=output, cores=cores, gpu=gpu
        )._replace(loopback=check_flag("loopback", loopback), data=check_data(data))
        if not isinstance(image, str) or not image:
            raise InputError(f"image must be a name, such as 'python' or 'torch', not {image!r}.")
        chosen = _choose(backend)
        if chosen == "unsafe-local" and settings.data:
            raise InputError("unsafe-local cannot show a folder at /data. Use docker or bubblewrap.")
        reasons = []
        for name in ("docker", "bubblewrap") if chosen == "auto" else (chosen,):
            try:
                self._pool = _open(name, settings, image, insist=name == chosen)
            except InfrastructureError as error:
                reasons.append(f"{name}: {str(error).rstrip('.')}. {_REMEDIES[name]}")
            else:
                self.backend = name
                return
        raise InfrastructureError(f"No sandbox can run model-written code here. {' '.join(reasons)}")

    def session(self) -> Session:
        """Open a session, in a box that it has to itself."""
        return Session(self._pool, self._timeout)

    def run(
        self,
        code: str,
        timeout: float | None = None,
        *,
        tools: Tools | None = None,
        variables: Mapping[str, Any] | None = None,
        files: Files | None = None,
        fetch: Iterable[str] = (),
    ) -> Result:
        """`Session.run`, in a session of its own."""
        with self.session() as session:
            return session.run(code, timeout, tools=tools, variables=variables, files=files, fetch=fetch)

    def close(self) -> None:
        """End every box, with any session still open in it."""
        self._pool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __deepcopy__(self, _: object) -> Self:
        """Gymnasium copies an environment's arguments, and a sandbox is made to be shared."""
        return self


def _choose(backend: str) -> str:
    if check_choice("sandbox back end", backend, BACKENDS) != "auto":
        return backend
    return check_choice("SPICEGYM_SANDBOX value", os.environ.get("SPICEGYM_SANDBOX") or "auto", BACKENDS)


def _open(name: str, settings: Settings, image: str, insist: bool) -> Pool:
    backend: Backend
    if name == "docker":
        from spicegym.containers.docker_engine import Docker  # The SDK is slow to import.

        backend = Docker(settings, image, insist=insist)
    else:
        backend = Bubblewrap(settings) if name == "bubblewrap" else _UnsafeLocal(settings)
    pool = Pool(backend, settings)
    try:
        # A box that cannot run anything must fail here, not pass for a fault of the model's code.
        with Session(pool, timeout=60) as session:
            trial = session.run("6 * 7")
        if trial.value != 42:
            raise InfrastructureError(f"A trial run ended as {trial.status!r}. {trial.stderr.strip()}")
    except BaseException:
        pool.close()
        raise
    return pool


class _UnsafeLocal:
    """The back end that is the same runner with no box around it."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        kept = {
            name: os.environ[name] for name in ("PATH", "TMPDIR", "LD_LIBRARY_PATH") if name in os.environ
        }
        packages = os.pathsep.join(map(str, package_folders()))
        self._variables = {**variables_for(settings), **kept, "PYTHONPATH": packages}

    def start(self) -> Box:
        command = [sys.executable, *PYTHON_ARGUMENTS]
        return Box(lambda: ProcessChannel(command, env=self._variables), self._settings)

    def close(self) -> None:
        """It holds nothing but its boxes."""


def shared_sandbox(backend: str = "auto") -> Sandbox:
    """The one sandbox, with the default limits, that the environments of this process share."""
    name = _choose(backend)
    with _sharing:
        if name not in _shared or _shared[name]._pool.closed:
            _shared[name] = Sandbox(name)
        return _shared[name]


def _renew_lock() -> None:
    global _sharing
    _sharing = threading.Lock()


_shared: dict[str, Sandbox] = {}
_sharing = threading.Lock()
os.register_at_fork(after_in_child=_renew_lock)
