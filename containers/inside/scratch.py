"""The writable folders: how full they are, and emptying them."""

import contextlib
import os

from spicegym.containers.inside.wire import Settings

# An empty file takes no space but some kernel memory, so each counts as this many bytes.
_FILE_COST = 4096


class Scratch:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._folders = [folder for folder in settings.folders if os.access(folder, os.W_OK)]
        if not settings.isolated:
            import tempfile

            self._folders = [tempfile.mkdtemp(prefix="spicegym-")]
        os.chdir(self._folders[0])
        os.environ.update(dict.fromkeys(("HOME", "PWD", "TMPDIR"), self._folders[0]))
        self._modes = [os.stat(folder).st_mode & 0o7777 for folder in self._folders]
        self._empty = self._state()

    def is_full(self) -> bool:
        size, files = self._usage()
        return max(size, files * _FILE_COST) >= self._settings.disk

    def wipe(self) -> bool:
        """Whether the folders are now as they were at the start."""
        if self._state() == self._empty:
            return True
        # In a child, since whatever the runner reads stays in the memory that later workers inherit.
        if (child := os.fork()) == 0:
            try:
                for folder, mode in zip(self._folders, self._modes, strict=True):
                    _restore(folder, mode)
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        return self._state() == self._empty

    def remove(self) -> None:
        if not self._settings.isolated:
            with contextlib.suppress(OSError):
                _restore(self._folders[0], 0o700)
                os.rmdir(self._folders[0])

    def _state(self) -> object:
        marks = [(os.stat(folder).st_mode, _attributes(folder)) for folder in self._folders]
        return self._usage(), marks

    def _usage(self) -> tuple[int, int]:
        size = files = 0
        for folder in self._folders:
            if self._settings.isolated:  # Each is a file system of its own.
                disk = os.statvfs(folder)
                size += (disk.f_blocks - disk.f_bfree) * disk.f_frsize
                files += disk.f_files - disk.f_ffree if disk.f_files else len(os.listdir(folder))
                continue
            with contextlib.suppress(OSError, RecursionError):
                for parent, folders, names in os.walk(folder):
                    files += len(folders) + len(names)
                    size += sum(os.lstat(f"{parent}/{name}").st_size for name in names)
        return size, files


def _attributes(folder: str) -> list[str]:
    try:
        return [name for name in os.listxattr(folder) if not name.startswith("security.")]
    except (OSError, AttributeError):
        return []


def _restore(folder: str, mode: int) -> None:
    with contextlib.suppress(PermissionError):  # Then the code could not change it either.
        os.chmod(folder, mode)
    for name in _attributes(folder):
        os.removexattr(folder, name)
    os.chdir(folder)
    # Without recursion or long paths, since the code chose how deep the tree goes.
    path: list[tuple[str, list[str]]] = [("", os.listdir())]
    while path:
        name, left = path[-1]
        if not left:
            path.pop()
            if path:
                os.chdir("..")
                os.rmdir(name)
        elif os.path.isdir(entry := left.pop()) and not os.path.islink(entry):
            os.chmod(entry, 0o700)
            os.chdir(entry)
            path.append((entry, os.listdir()))
        else:
            os.unlink(entry)
