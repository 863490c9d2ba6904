"""The bubblewrap back end: new namespaces that hold only this Python and the system's programs."""

import functools
import os
import shutil
from pathlib import Path
from typing import Any, NamedTuple

from spicegym.containers import host_python
from spicegym.containers.box import PYTHON_ARGUMENTS, Box, ProcessChannel, variables_for
from spicegym.containers.data import ReadableData
from spicegym.containers.inside.wire import DATA, Settings
from spicegym.errors import InfrastructureError

NOBODY = 65534
# Programs, libraries and a compiler's headers. The rest of /usr and /etc is where people keep things.
_SYSTEM = (
    *("/bin", "/lib", "/lib64", "/usr/bin", "/usr/lib", "/usr/lib64", "/usr/libexec", "/usr/include"),
    *("/usr/share/zoneinfo", "/etc/alternatives", "/etc/ld.so.cache", "/sys/devices/system/cpu"),
)
_DEVICES = ("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom")
_LINKS = {
    "/dev/fd": "/proc/self/fd",
    "/dev/stdin": "/proc/self/fd/0",
    "/dev/stdout": "/proc/self/fd/1",
    "/dev/stderr": "/proc/self/fd/2",
}
_NAMESPACES = ("--unshare-pid", "--unshare-net", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try")


class _Way(NamedTuple):
    """One way for the code to end up as an unprivileged user."""

    arguments: tuple[str, ...]
    runner_becomes: int | None
    process_options: dict[str, Any]


_AS_USER = _Way(("--unshare-user", "--uid", str(NOBODY), "--gid", str(NOBODY)), None, {})
# Root mounts what only it can reach, such as a Python in its home, and then the runner leaves root.
_MOUNT_AS_ROOT = _Way(("--cap-drop", "ALL", "--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID"), NOBODY, {})
# Root in a container may have no right to mount, where an ordinary user still has.
_LEAVE_ROOT_FIRST = _AS_USER._replace(process_options={"user": NOBODY, "group": NOBODY, "extra_groups": []})


class Bubblewrap:
    def __init__(self, settings: Settings) -> None:
        program = shutil.which("bwrap")
        if program is None:
            raise InfrastructureError("bwrap is not on PATH")
        self._settings = settings._replace(folders=["/tmp"], counts_processes=True)
        self._ways = [_MOUNT_AS_ROOT, _LEAVE_ROOT_FIRST, _AS_USER] if os.geteuid() == 0 else [_AS_USER]
        self._command = [program, *layout(settings.gpu)]
        self._command += ["--perms", "1777", "--size", str(settings.disk), "--tmpfs", "/tmp"]
        # Only root's box runs as another user. Anyone else's reads what they can.
        self._data = ReadableData(settings.data if os.geteuid() == 0 else None)
        self._command += ["--ro-bind", self._data.path or settings.data, DATA] if settings.data else []
        self._command += ["--symlink", "/tmp", "/dev/shm", "--dir", "/var", "--symlink", "/tmp", "/var/tmp"]
        self._command += ["--remount-ro", "/"]
        for name, value in (variables_for(settings) | python_variables()).items():
            self._command += ["--setenv", name, value]

    def start(self) -> Box:
        failures: list[str] = []
        for way in self._ways:
            command = [*self._command, *way.arguments, inside(host_python.interpreter()), *PYTHON_ARGUMENTS]
            connect = functools.partial(ProcessChannel, command, env={}, cwd="/", **way.process_options)
            try:
                box = Box(connect, self._settings._replace(user=way.runner_becomes))
            except InfrastructureError as error:
                failures.append(str(error).rpartition("could not start: ")[2])
            else:
                self._ways = [way]
                return box
        raise InfrastructureError(f"The sandbox could not start: {'; then '.join(dict.fromkeys(failures))}")

    def close(self) -> None:
        self._data.close()


def inside(path: Path) -> str:
    """Folders keep their places, which compiled libraries rely on, unless scratch is in the way."""
    return f"/python{path}" if any(map(path.is_relative_to, ("/tmp", "/var/tmp", "/dev"))) else str(path)


def python_variables() -> dict[str, str]:
    variables = {
        "PATH": "/python/bin:/usr/bin:/bin",
        "PYTHONPATH": ":".join(map(inside, host_python.package_folders())),
    }
    # Some builds find their own libpython only this way.
    if own := [path for path in host_python.library_folders() if str(path) not in _SYSTEM]:
        variables["LD_LIBRARY_PATH"] = ":".join(map(inside, own))
    return variables


def layout(gpu: bool) -> list[str]:
    """Everything but the writable folders.

    There is no --die-with-parent, which fires when the thread that started the box ends.
    """
    arguments = [*_NAMESPACES, "--as-pid-1", "--hostname", "sandbox", "--proc", "/proc", "--chdir", "/"]
    python = host_python.interpreter()
    wanted = [*map(Path, _SYSTEM), python, *host_python.library_folders(), *host_python.package_folders()]
    mounted: list[Path] = []
    for path in sorted({path for path in wanted if path.exists()}):
        if any(path.is_relative_to(parent) for parent in mounted):
            continue
        if path.is_symlink() and path.resolve() in wanted:
            arguments += ["--symlink", inside(path.resolve()), inside(path)]
        else:
            arguments += ["--dir", str(Path(inside(path)).parent), "--ro-bind", str(path), inside(path)]
            mounted.append(path)
    for path in host_python.private_folders([*mounted, *host_python.package_folders()]):
        arguments += ["--tmpfs", inside(path), "--remount-ro", inside(path)]
    arguments += ["--dir", "/dev", "--dir", "/python/bin"]
    for device in (*_DEVICES, *(_gpu_devices() if gpu else ())):
        arguments += ["--dev-bind", device, device]
    if gpu:
        arguments += ["--ro-bind", "/sys", "/sys"]
    for name in ("/proc/cmdline", "/proc/keys"):
        arguments += ["--dev-bind", os.devnull, name] if Path(name).exists() else []
    links = _LINKS | dict.fromkeys(("/python/bin/python", "/python/bin/python3"), inside(python))
    for place, target in links.items():
        arguments += ["--symlink", target, place]
    return arguments


def _gpu_devices() -> list[str]:
    if devices := sorted(map(str, Path("/dev").glob("nvidia*"))):
        return devices
    raise InfrastructureError("gpu=True needs an NVIDIA GPU, and there is no /dev/nvidia*")
