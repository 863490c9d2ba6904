"""Files that environments attach to turns, such as screenshots, and their place in a run's folder."""

import hashlib
import logging
import os
import re
import shutil
from pathlib import Path

from spicegym.disk import atomic_write, explaining_write_failure
from spicegym.errors import InputError

FOLDER = "attachments"
_LIMIT_VARIABLE, _DEFAULT_MIB = "SPICEGYM_ATTACHMENTS_MIB", 1024
_SUFFIX = re.compile(r"\.[a-z0-9]{1,8}")
_STORED_NAME = re.compile(rf"[0-9a-f]{{32}}{_SUFFIX.pattern}")


_log = logging.getLogger("spicegym")


class AttachmentStore:
    """A file is named by its content, so a group's episodes share one copy and a replayed step adds none."""

    def __init__(self, run: Path) -> None:
        self.path = run / FOLDER
        limit = os.environ.get(_LIMIT_VARIABLE) or str(_DEFAULT_MIB)
        if not limit.isdecimal():
            raise InputError(f"{_LIMIT_VARIABLE} must be a whole number of MiB, not {limit!r}.")
        self._limit = int(limit) * 2**20
        self._used: int | None = None
        self._warned = False

    def keep(self, name: str, content: bytes | None) -> str | None:
        """The file's path from the run's folder, or None if it was not kept."""
        if content is None:
            return None
        suffix = Path(name).suffix.lower()
        digest = hashlib.blake2b(content, digest_size=16).hexdigest()
        target = self.path / (digest + (suffix if _SUFFIX.fullmatch(suffix) else ".bin"))
        if not target.exists():
            if self._used is None:
                self._used = sum(path.stat().st_size for path in self._stored())
            if self._used + len(content) > self._limit:
                self._warn_once()
                return None
            self._write(target, content)
            self._used += len(content)
        return f"{FOLDER}/{target.name}"

    def drop_unnamed(self, *logs: Path) -> None:
        """Remove the files that no line of `logs` names, and any draft that a kill left."""
        unnamed = {path.name for path in self._stored()}
        mention = re.compile(f'"{FOLDER}/({_STORED_NAME.pattern})"')
        for log in filter(Path.exists, logs if unnamed else ()):
            with log.open(encoding="utf-8", errors="replace") as lines:
                for line in lines:
                    unnamed.difference_update(mention.findall(line))
        for name in unnamed:
            (self.path / name).unlink()
        for draft in self.path.glob(".*.draft"):
            shutil.rmtree(draft)
        self._used = None

    def _stored(self) -> list[Path]:
        return [path for path in self.path.glob("*") if _STORED_NAME.fullmatch(path.name)]

    def _write(self, target: Path, content: bytes) -> None:
        with explaining_write_failure(target):
            self.path.mkdir(exist_ok=True)
            with atomic_write(target) as draft:
                draft.write_bytes(content)

    def _warn_once(self) -> None:
        if not self._warned:
            self._warned = True
            _log.warning(
                f"{self.path} has reached {self._limit >> 20} MiB, so further files are not kept. "
                f"{_LIMIT_VARIABLE} sets this limit."
            )
