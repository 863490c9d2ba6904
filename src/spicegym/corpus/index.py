"""The index: every passage of a corpus in one block of bytes, read in place.

Layout: the magic line; a record for each passage (checksum, length, document name, NUL, text);
the records' offsets as 64-bit integers, once for each of all, train and test; a JSON summary; and that
summary's checksum and length.
"""

import json
import mmap
import os
import struct
import weakref
import zlib
from dataclasses import asdict, dataclass
from typing import IO

# Raise the number whenever the layout, or the passages that a file gives, changes.
MAGIC = b"spicegym corpus index 3\n"
FRAME = struct.Struct("<II")
_OFFSET = struct.Struct("<q")
# A damaged length must not make us read a whole index into memory.
_LONGEST_SUMMARY = 1 << 20
_LONGEST_RECORD = 1 << 26


@dataclass(frozen=True)
class Passage:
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
        return content + FRAME.pack(zlib.crc32(content), len(content))


def pack_record(content: bytes, offset: int) -> bytes:
    # The offset seeds the checksum, so that neither zeros nor a displaced record can pass.
    return FRAME.pack(zlib.crc32(content, offset & 0xFFFFFFFF), len(content)) + content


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
        checksum, length = self._numbers(FRAME, data[-FRAME.size :])
        content = data[-FRAME.size - min(length, _LONGEST_SUMMARY) : -FRAME.size]
        if data[: len(MAGIC)] != MAGIC or not content or zlib.crc32(content) != checksum:
            raise DamagedIndexError
        self.summary = Summary(**json.loads(content))

    def passage(self, split: str, number: int) -> Passage:
        entry = self.summary.tables[split][0] + number * _OFFSET.size
        (offset,) = self._numbers(_OFFSET, self.data[entry : entry + _OFFSET.size])
        start = offset + FRAME.size
        checksum, length = self._numbers(FRAME, self.data[offset:start])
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
