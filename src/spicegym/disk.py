"""Writing a file whole or not at all, and where to keep what can be made again."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

from spicegym.errors import InfrastructureError, SpicegymError


def cache_folder() -> Path:
    if chosen := os.environ.get("SPICEGYM_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "spicegym"


@contextlib.contextmanager
def atomic_write(target: Path, *, locked: bool = False) -> Iterator[Path]:
    """A path to write a file or folder to. It takes the place of `target` once it is whole and on disk.

    A caller that has `locked` other writers out always gets the same path, so that a draft left by a killed
    process is removed. Failures are OSErrors.
    """
    staging = target.with_name(f".{target.name if locked else uuid.uuid4().hex}.draft")
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir(mode=0o700)
    try:
        draft = staging / "new" / target.name
        draft.parent.mkdir()
        yield draft
        for path in [*draft.rglob("*"), draft]:
            _sync(path)
        if draft.is_dir() and target.is_dir():
            target.rename(staging / "old")
        draft.replace(target)
        _sync(target.parent)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _sync(path: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_failure(path: Path, error: Exception) -> InfrastructureError:
    return InfrastructureError(f"Cannot write {path}: {error}. What was saved before is whole.")


@contextlib.contextmanager
def explaining_write_failure(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # safetensors and tokenizers wrap the system's error in types of their own.
        if isinstance(error, SpicegymError) or not (isinstance(error, OSError) or "os error" in str(error)):
            raise
        raise write_failure(path, error) from error
