"""The index: every passage of a corpus in one block of bytes. How it is read, written and cached.

Layout: the magic line; a record for each passage (checksum, length, document name, NUL, text);
the records' offsets as 64-bit integers, once for each of all, train and test; a JSON summary; and that
summary's checksum and length.
"""

import errno
import hashlib
import json
import logging
import mmap
import os
import struct
import tempfile
import weakref
import zlib
from array import array
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray

from spicegym.corpus.documents import Document
from spicegym.disk import atomic_write, cache_folder
from spicegym.errors import InfrastructureError
from spicegym.tasks.splits import BANDS, ROWS, Ranks, Sketch, Sketches, cutoff, rank, united
from spicegym.text import tidy

# Raise the number whenever the layout, or the passages that a file gives, changes.
_MAGIC = b"spicegym corpus index 3\n"
_FRAME = struct.Struct("<II")
_OFFSET = struct.Struct("<q")
# A damaged length must not make us read a whole index into memory.
_LONGEST_SUMMARY = 1 << 20
_LONGEST_RECORD = 1 << 26


@dataclass(frozen=True)
class Passage:
    """A piece of a document."""

    text: str
    document: str
    """A readable name: the file, the title, or the place of the row."""


class DamagedIndexError(Exception):
    """The bytes are not those that were written."""


@dataclass(frozen=True)
class Summary:
    fingerprint: str
    documents: int
    skipped: dict[str, int]
    examples: dict[str, str]  # for each reason to skip, the first such file's message
    tables: dict[str, tuple[int, int]]  # for each split, where its offsets start and how many there are

    def pack(self) -> bytes:
        content = json.dumps(asdict(self)).encode()
        return content + _FRAME.pack(zlib.crc32(content), len(content))


def _framed(content: bytes, offset: int) -> bytes:
    # The offset seeds the checksum, so that neither zeros nor a displaced record can pass.
    return _FRAME.pack(zlib.crc32(content, offset & 0xFFFFFFFF), len(content)) + content


class FileBytes:
    """Slices of an open file. No position is shared, so threads and forks can read at once.

    A memory map would serve too, but every page that it touched would count as the process's memory.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self._descriptor = os.dup(file.fileno())
        self._size = os.fstat(self._descriptor).st_size
        weakref.finalize(self, os.close, self._descriptor).atexit = False

    def __getitem__(self, part: slice) -> bytes:
        start, stop, _ = part.indices(self._size)
        return os.pread(self._descriptor, max(0, stop - start), start)


class Index:
    def __init__(self, data: bytes | FileBytes | mmap.mmap) -> None:
        self.data = data
        checksum, length = self._numbers(_FRAME, data[-_FRAME.size :])
        content = data[-_FRAME.size - min(length, _LONGEST_SUMMARY) : -_FRAME.size]
        if data[: len(_MAGIC)] != _MAGIC or not content or zlib.crc32(content) != checksum:
            raise DamagedIndexError
        self.summary = Summary(**json.loads(content))

    def passage(self, split: str, number: int) -> Passage:
        entry = self.summary.tables[split][0] + number * _OFFSET.size
        (offset,) = self._numbers(_OFFSET, self.data[entry : entry + _OFFSET.size])
        start = offset + _FRAME.size
        checksum, length = self._numbers(_FRAME, self.data[offset:start])
        content = self.data[start : start + min(length, _LONGEST_RECORD)]
        if zlib.crc32(content, offset & 0xFFFFFFFF) != checksum:
            raise DamagedIndexError
        document, _, text = content.decode().partition("\0")
        return Passage(text, document)

    @staticmethod
    def _numbers(layout: struct.Struct, packed: bytes) -> tuple[int, ...]:
        if len(packed) != layout.size:
            raise DamagedIndexError
        return layout.unpack(packed)


_CHUNK = 1 << 12  # rows of numbers held at once
_SKETCHES_AT_ONCE = 1024
_LONGEST_NAME = 200


class Builder:
    """Writes passages to `out`, and to `scratch` each one's offset and the number of its document.

    Only a few numbers for each document are held in memory.
    """

    def __init__(
        self,
        out: IO[bytes],
        scratch: IO[bytes],
        cut: Callable[[Iterable[str]], Iterator[str]],
        run_format: int,
    ) -> None:
        self._out, self._scratch = out, scratch
        self._cut, self._run_format = cut, run_format
        self._offset = out.write(_MAGIC)
        self._sketches = tempfile.SpooledTemporaryFile(1 << 20)  # noqa: SIM115
        # A titled document may come in several parts, which share a rank.
        self._ranks, self._checksums, self._is_titled = array("q"), array("Q"), array("b")
        self.passages = 0

    def close(self) -> None:
        self._sketches.close()

    def add(self, document: Document) -> None:
        content, sketch = hashlib.blake2b(digest_size=16), Sketch()

        def hashed(paragraphs: Iterable[str]) -> Iterator[str]:
            for paragraph in paragraphs:
                content.update(paragraph.encode().replace(b" ", b""))
                sketch.add(paragraph)
                yield paragraph

        name = tidy(document.name[:_LONGEST_NAME])
        before = self.passages
        for text in self._cut(hashed(document.paragraphs)):
            self._scratch.write(array("q", (self._offset, len(self._ranks))).tobytes())
            self._offset += self._out.write(_framed(f"{name}\0{text}".encode(), self._offset))
            self.passages += 1
        if self.passages > before:
            self._ranks.append(rank(document.name if document.titled else content.hexdigest()))
            self._checksums.append(int.from_bytes(content.digest()[:8]))
            self._is_titled.append(document.titled)
            self._sketches.write(sketch.values().tobytes())

    def finish(self) -> tuple[int, dict[str, tuple[int, int]]]:
        """Write the tables of offsets. Returns the number of documents, and each table's start and length."""
        own, is_titled = np.array(self._ranks), np.array(self._is_titled, bool)
        ranks = self._format_1_ranks(own, is_titled) if self._run_format == 1 else united(own, self._sketched)
        is_test = ranks < cutoff(int(ranks.min()), int(ranks.max()))
        tables = {}
        for split in ("all", "train", "test"):
            start = self._offset
            for pairs in self._pairs():
                chosen = pairs if split == "all" else pairs[is_test[pairs[:, 1]] == (split == "test")]
                self._offset += self._out.write(chosen[:, 0].astype("<i8").tobytes())
            tables[split] = (start, (self._offset - start) // 8)
        return int(np.sum(~is_titled)) + len(np.unique(own[is_titled])), tables

    def _format_1_ranks(self, ranks: Ranks, is_titled: NDArray[np.bool_]) -> Ranks:
        """Titled documents whose parts add up to the same content took the lowest rank among them."""
        titles, title = np.unique(ranks[is_titled], return_inverse=True)
        contents = np.zeros(len(titles), np.uint64)
        np.add.at(contents, title, np.array(self._checksums)[is_titled])
        _, lowest, content = np.unique(contents, return_index=True, return_inverse=True)
        joined = ranks.copy()
        joined[is_titled] = titles[lowest][content][title]
        return joined

    def _sketched(self) -> Iterator[Sketches]:
        self._sketches.seek(0)
        while data := self._sketches.read(4 * BANDS * ROWS * _SKETCHES_AT_ONCE):
            yield np.frombuffer(data, np.uint32).reshape(-1, BANDS * ROWS)

    def _pairs(self) -> Iterator[NDArray[np.int64]]:
        self._scratch.seek(0)
        while data := self._scratch.read(16 * _CHUNK):
            yield np.frombuffer(data, np.int64).reshape(-1, 2)


# A large index is kept on disk between processes.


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
        path.unlink(missing_ok=True)  # Its room is needed.
        with atomic_write(path, locked=True) as draft:
            # It holds the documents' text, which others on this machine may not be allowed to read.
            draft.touch(mode=0o600)
            with draft.open("w+b", 1 << 20) as out, tempfile.TemporaryFile(dir=draft.parent) as scratch:
                write(out, scratch)
                return _open_index(out)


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
