"""The Docker back end: one container for each box."""

import contextlib
import os
import socket
import struct
import sys
import time
import uuid
from collections.abc import Iterator
from http import HTTPStatus
from typing import Any

import docker
import stamina
from docker.errors import APIError, DockerException
from docker.types import DeviceRequest, LogConfig, Mount

from spicegym.containers.arguments import MIB
from spicegym.containers.box import PYTHON_ARGUMENTS, Box, variables_for
from spicegym.containers.data import ReadableData
from spicegym.containers.docker_images import find_image
from spicegym.containers.inside.wire import DATA, Settings
from spicegym.containers.janitor import Janitor
from spicegym.errors import InfrastructureError

LABEL = "spicegym.sandbox"
_FRAME = struct.Struct("!4xI")
_RUNNER_MEMORY = 128 * MIB
_ABANDONED_SECONDS = 600
_JANITOR = f"import sys; from {__name__} import remove_when_created; remove_when_created(sys.argv[1])"
_SCRATCH = ("/tmp", "/var/tmp")


class Docker:
    def __init__(self, settings: Settings, image: str, *, insist: bool) -> None:
        self._settings = settings._replace(folders=[*_SCRATCH, "/dev/shm", "/dev/mqueue"], loads_site=True)
        self._variables = dict(os.environ)
        with _client(self._variables) as client:
            engine = client.info()
            if engine.get("OSType") != "linux":
                raise InfrastructureError("the engine does not run Linux containers")
            # An engine without these only warns, and runs the container with no limit.
            if not (engine.get("MemoryLimit") and engine.get("PidsLimit")):
                raise InfrastructureError("the engine cannot limit memory and processes")
            self._cores = min(settings.cores, engine["NCPU"]) if engine.get("CpuCfsQuota") else 0
            self._image = find_image(client, image, gpu=settings.gpu, insist=insist)
            _remove_abandoned(client)
        self._data = ReadableData(settings.data)

    def start(self) -> Box:
        return Box(lambda: _Container(self._variables, self._options()), self._settings)

    def close(self) -> None:
        self._data.close()

    def _options(self) -> dict[str, Any]:
        settings = self._settings
        # The runner names the limit that was hit. These are the kernel's, just behind it.
        memory = settings.memory + settings.disk + _RUNNER_MEMORY
        return {
            "image": self._image.name,
            "entrypoint": ["python3"],
            "command": list(PYTHON_ARGUMENTS),
            "environment": self._image.variables | variables_for(settings),
            "use_config_proxy": False,
            "user": "65534:65534",
            "hostname": "sandbox",
            "working_dir": "/",
            "labels": {LABEL: str(os.getpid())},
            # Input closes with the connection, the runner then ends, and the engine removes what is left.
            "stdin_open": True,
            "auto_remove": True,
            "init": False,
            "healthcheck": {"test": ["NONE"]},
            "log_config": LogConfig(type="none"),
            "network_mode": "none",
            "ipc_mode": "private",
            "read_only": True,
            "tmpfs": dict.fromkeys(_SCRATCH, f"size={settings.disk},mode=1777,exec"),
            "mounts": [Mount(DATA, self._data.path, "bind", read_only=True)] if settings.data else None,
            "shm_size": settings.disk,
            "cap_drop": ["ALL"],
            "security_opt": ["no-new-privileges"],
            "mem_limit": memory,
            "memswap_limit": memory,
            "pids_limit": settings.processes + 2,
            "nano_cpus": self._cores * 10**9,
            "device_requests": [DeviceRequest(count=-1, capabilities=[["gpu"]])] if settings.gpu else [],
        }


class _Container:
    """A container's attached streams."""

    def __init__(self, variables: dict[str, str], options: dict[str, Any]) -> None:
        self._variables, self._left = variables, 0
        self._name = f"spicegym-{uuid.uuid4().hex}"
        # Once it runs, a container ends with its input. Until then, nothing else would remove it.
        janitor = Janitor([sys.executable, "-Pc", _JANITOR, self._name], variables)
        try:
            self._start(options)
        except Exception:
            janitor.dismiss()
            raise
        except BaseException:
            janitor.release(wait=False)
            raise
        janitor.dismiss()

    def _start(self, options: dict[str, Any]) -> None:
        with _client(self._variables) as client, contextlib.ExitStack() as undo:
            undo.callback(self._remove)
            container = client.containers.create(name=self._name, **options)
            # Before the start, since the SDK loses what arrives together with the engine's reply.
            self._stream = container.attach_socket(params={"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1})
            undo.callback(self._close_stream)
            self.socket: socket.socket = getattr(self._stream, "_sock", self._stream)
            if not isinstance(self.socket, socket.socket):
                raise InfrastructureError("DOCKER_HOST must be a unix:// or tcp:// address")
            container.start()
            undo.pop_all()

    def receive(self, most: int) -> bytes:
        while not self._left:
            header = b""
            while len(header) < _FRAME.size:
                header += (chunk := self.socket.recv(_FRAME.size - len(header)))
                if not chunk:
                    return b""
            (self._left,) = _FRAME.unpack(header)
        chunk = self.socket.recv(min(most, self._left))
        self._left -= len(chunk)
        return chunk

    def end(self) -> None:
        self._close_stream()
        self._remove()

    def _close_stream(self) -> None:
        getattr(self._stream, "_response", self._stream).close()

    def _remove(self) -> None:
        with contextlib.suppress(InfrastructureError), _client(self._variables) as client:
            try:
                client.api.remove_container(self._name, force=True, v=True)
            except APIError as error:
                if error.status_code == HTTPStatus.CONFLICT:  # The engine is already removing it.
                    client.api.wait(self._name, timeout=30, condition="removed")


@contextlib.contextmanager
def _client(variables: dict[str, str]) -> Iterator[Any]:
    """A client for each use, since a kept one would share its connections with forked children."""
    try:
        with contextlib.closing(docker.from_env(environment=variables)) as client:
            yield client
    except (DockerException, OSError) as error:
        silent = "server API version" in str(error)
        reason = "no engine answers" if silent else getattr(error, "explanation", None) or str(error)
        denied = " this user" if silent and "Permission denied" in str(error) else ""
        raise InfrastructureError(f"{reason}{denied}") from error


@stamina.retry(on=InfrastructureError, attempts=5, timeout=None, wait_initial=1, wait_exp_base=4, wait_max=40)
def remove_when_created(name: str) -> None:
    """The engine finishes creating a container even if whoever asked has died.

    Only the janitor's process calls this, and all that it prints, stamina's warnings too, is thrown away.
    """
    with _client(dict(os.environ)) as client:
        client.api.remove_container(name, force=True, v=True)


def _remove_abandoned(client: Any) -> None:
    """A container that never ran is left only if its janitor died with its owner, as in a power cut."""
    for entry in client.api.containers(all=True, filters={"label": LABEL, "status": "created"}):
        if entry["Created"] < time.time() - _ABANDONED_SECONDS:
            with contextlib.suppress(APIError):
                client.api.remove_container(entry["Id"], v=True)
