"""Keeping indexes on disk between processes."""

import errno
import logging
import mmap
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO

from spicegym.corpus.index import DamagedIndexError, FileBytes, Index
from spicegym.disk import cache_folder
from spicegym.errors import InfrastructureError

Writer = Callable[[IO[bytes], IO[bytes]], None]  # takes the index file and a scratch file

_log = logging.getLogger("spicegym")


def index_folder() -> Path:
    return cache_folder() / "corpora"


def cached_index(key: str, fingerprint: str, write: Writer, *, rebuild: bool = False) -> Index:
    """The stored index if it is current and whole; otherwise a new one, which replaces it."""
    path = index_folder() / f"{key}.index"
    if not rebuild and (index := _load(path, fingerprint)):
        return index
    try:
        try:
            return _build_once(path, fingerprint, write, rebuild)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            _log.warning(
                "Cannot write to the cache %s (%s), so each process has to index the corpus anew. "
                "Set SPICEGYM_CACHE to a writable folder.",
                cache_folder(),
                error.strerror,
            )
        with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as scratch:
            write(out, scratch)
            return _open_index(out)
    except OSError as error:
        raise InfrastructureError(
            f"Cannot write the corpus index ({error}). It needs about as much room as the corpus's text. "
            f"Free some in {cache_folder()} and the temporary folder, or point SPICEGYM_CACHE elsewhere."
        ) from None


def _build_once(path: Path, fingerprint: str, write: Writer, rebuild: bool) -> Index:
    from filelock import FileLock

    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if not rebuild and (index := _load(path, fingerprint)):  # built while we waited
            return index
        # Under the lock one name is enough, and what a killed process left there is overwritten.
        partial = path.with_suffix(".partial")
        try:
            path.unlink(missing_ok=True)
            with (
                open(partial, "w+b", buffering=1 << 20, opener=_private) as out,
                tempfile.TemporaryFile(dir=path.parent) as scratch,
            ):
                write(out, scratch)
                index = _open_index(out)
                os.fsync(out.fileno())
            partial.replace(path)
            return index
        finally:
            partial.unlink(missing_ok=True)


def _private(path: str, flags: int) -> int:
    """The index holds the documents' text, which others on this machine may not be allowed to read."""
    return os.open(path, flags, 0o600)


def _load(path: Path, fingerprint: str) -> Index | None:
    with suppress(OSError, ValueError, DamagedIndexError), path.open("rb") as file:
        index = _open_index(file)
        if index.summary.fingerprint == fingerprint:
            return index
    return None


def _open_index(file: IO[bytes]) -> Index:
    file.flush()
    if hasattr(os, "pread"):
        return Index(FileBytes(file))
    return Index(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
