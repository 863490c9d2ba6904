"""The Docker back end: one container for each box."""

import contextlib
import hashlib
import io
import os
import socket
import struct
import sys
import time
from collections.abc import Iterator
from http import HTTPStatus
from importlib import resources
from typing import Any

import docker
from docker.errors import APIError, DockerException, ImageNotFound
from docker.types import DeviceRequest, LogConfig, Mount

from spicegym.containers.box import PYTHON_ARGUMENTS, Box, variables_for
from spicegym.containers.inside.wire import DATA, Settings
from spicegym.containers.limits import MIB
from spicegym.errors import InfrastructureError, InputError

LABEL = "spicegym.sandbox"
_FRAME = struct.Struct("!4xI")
_RUNNER_MEMORY = 128 * MIB
_ABANDONED_SECONDS = 600


class Docker:
    def __init__(self, settings: Settings, image: str) -> None:
        self._settings = settings._replace(folders=["/tmp", "/dev/shm", "/dev/mqueue"], loads_site=True)
        self._variables = dict(os.environ)
        with _client(self._variables) as client:
            engine = client.info()
            if engine.get("OSType") != "linux":
                raise InfrastructureError("the engine does not run Linux containers")
            # An engine without these only warns, and runs the container with no limit.
            if not (engine.get("MemoryLimit") and engine.get("PidsLimit")):
                raise InfrastructureError("the engine cannot limit memory and processes")
            self._cores = min(settings.cores, engine["NCPU"]) if engine.get("CpuCfsQuota") else 0
            self._image = _find_image(client, image, settings.gpu)
            _remove_abandoned(client)

    def start(self) -> Box:
        return Box(lambda: _Container(self._variables, self._options()), self._settings)

    def _options(self) -> dict[str, Any]:
        settings = self._settings
        # The runner names the limit that was hit. These are the kernel's, just behind it.
        memory = settings.memory + settings.disk + _RUNNER_MEMORY
        return {
            "image": self._image,
            "entrypoint": ["python3"],
            "command": list(PYTHON_ARGUMENTS),
            "environment": variables_for(settings),
            "use_config_proxy": False,
            "user": "65534:65534",
            "hostname": "sandbox",
            "working_dir": "/",
            "labels": {LABEL: ""},
            # Input closes with the connection, the runner then ends, and the engine removes what is left.
            "stdin_open": True,
            "auto_remove": True,
            "init": False,
            "healthcheck": {"test": ["NONE"]},
            "log_config": LogConfig(type="none"),
            "network_mode": "none",
            "ipc_mode": "private",
            "read_only": True,
            "tmpfs": {"/tmp": f"size={settings.disk},mode=1777,exec"},
            "mounts": [Mount(DATA, settings.data, "bind", read_only=True)] if settings.data else None,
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
        with _client(variables) as client, contextlib.ExitStack() as undo:
            container = client.containers.create(**options)
            self._id = container.id
            undo.callback(self._remove)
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
                client.api.remove_container(self._id, force=True, v=True)
            except APIError as error:
                if error.status_code == HTTPStatus.CONFLICT:  # The engine is already removing it.
                    client.api.wait(self._id, timeout=30, condition="removed")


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


def _find_image(client: Any, image: str, gpu: bool) -> str:
    """A bundled image is built on first use. Its tag changes whenever its recipe does."""
    if image not in ("python", "torch"):
        if not _has_image(client, image):
            raise InputError(f"Docker has no image {image!r}. Pull or build it, or use 'python' or 'torch'.")
        return image
    name = "torch-cuda" if image == "torch" and gpu else image
    recipe = (resources.files("spicegym.containers") / "images" / f"{name}.Dockerfile").read_bytes()
    tag = f"spicegym-{name}:{hashlib.sha256(recipe).hexdigest()[:12]}"
    if not _has_image(client, tag):
        print(f"Building the Docker image {tag}, which is done once.", file=sys.stderr)
        client.images.build(fileobj=io.BytesIO(recipe), tag=tag, rm=True, forcerm=True)
    return tag


def _has_image(client: Any, name: str) -> bool:
    try:
        client.images.get(name)
    except ImageNotFound:
        return False
    return True


def _remove_abandoned(client: Any) -> None:
    """An owner killed between creating a container and starting it leaves an entry that never ran."""
    for entry in client.api.containers(all=True, filters={"label": LABEL, "status": "created"}):
        if entry["Created"] < time.time() - _ABANDONED_SECONDS:
            with contextlib.suppress(APIError):
                client.api.remove_container(entry["Id"], v=True)
