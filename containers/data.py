"""The user's `data=` folder, as the box's unprivileged user can read it."""

import contextlib
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

from spicegym.containers.janitor import Janitor
from spicegym.errors import InputError

_FOLDER_MODE, _FILE_MODE = 0o555, 0o444


class ReadableData:
    """`path` is the folder itself if all users can read all of it, and otherwise a copy that they can."""

    def __init__(self, folder: str | None) -> None:
        self.path = folder
        self._janitor: Janitor | None = None
        if folder is None:
            return
        try:
            if not all(_is_public(mode) for _, mode in _entries(Path(folder))):
                # The copy's parent is private, so the host's other users gain nothing.
                parent = Path(tempfile.mkdtemp(prefix="spicegym-data-"))
                self._janitor = Janitor(["rm", "-rf", str(parent)])
                self.path = str(parent / "data")
                _copy(Path(folder), parent / "data")
        except OSError as error:
            self.close()
            raise InputError(f"The box cannot be given data={folder}: {error}.") from error

    def close(self) -> None:
        if self._janitor:
            self._janitor.release(wait=True)


def _entries(folder: Path, skip: Path | None = None) -> Iterator[tuple[Path, int]]:
    """Paths with their modes, each folder before what it holds. Links are not followed."""
    waiting = [folder]
    while waiting:
        if (path := waiting.pop()) != skip:
            yield path, (mode := path.lstat().st_mode)
            waiting += path.iterdir() if stat.S_ISDIR(mode) else ()


def _is_public(mode: int) -> bool:
    needed = _FOLDER_MODE if stat.S_ISDIR(mode) else _FILE_MODE if stat.S_ISREG(mode) else 0
    return mode & needed == needed


def _copy(folder: Path, copy: Path) -> None:
    for path, mode in _entries(folder, skip=copy.parent):
        target = copy / path.relative_to(folder)
        if stat.S_ISDIR(mode):
            target.mkdir()
            target.chmod(_FOLDER_MODE | stat.S_IWUSR)
        elif stat.S_ISLNK(mode):
            target.symlink_to(path.readlink())
        elif stat.S_ISREG(mode) and not (_is_public(mode) and _link(path, target)):
            shutil.copyfile(path, target)
            target.chmod(_FILE_MODE | (0o111 if mode & 0o111 else 0))


def _link(path: Path, target: Path) -> bool:
    """A hard link takes no space, but needs both ends on one file system."""
    with contextlib.suppress(OSError):
        os.link(path, target)
        return True
    return False
