"""The index: every passage of a corpus in one block of bytes, read in place.

Layout: the magic line; a record for each passage (checksum, length, document name, NUL, text);
the records' offsets as 64-bit integers, once for each of all, train and test; a JSON summary; and that
summary's checksum and length.
"""

import json
import mmap
import struct
import zlib
from dataclasses import asdict, dataclass

# Raise the number whenever the layout, or the passages that a file gives, changes.
MAGIC = b"spicegym corpus index 1\n"
FRAME = struct.Struct("<II")
_OFFSET = struct.Struct("<q")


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


class Index:
    def __init__(self, data: bytes | mmap.mmap) -> None:
        if data[: len(MAGIC)] != MAGIC:
            raise DamagedIndexError
        checksum, length = FRAME.unpack(data[-FRAME.size :])
        content = data[-FRAME.size - length : -FRAME.size] if 0 < length < 1 << 20 else None
        if content is None or zlib.crc32(content) != checksum:
            raise DamagedIndexError
        self.data = data
        self.summary = Summary(**json.loads(content))

    def passage(self, split: str, number: int) -> Passage:
        try:
            (offset,) = _OFFSET.unpack_from(self.data, self.summary.tables[split][0] + number * _OFFSET.size)
            checksum, length = FRAME.unpack_from(self.data, offset)
        except (struct.error, OverflowError):
            raise DamagedIndexError from None
        content = self.data[offset + FRAME.size : offset + FRAME.size + min(length, 1 << 27)]
        if zlib.crc32(content, offset & 0xFFFFFFFF) != checksum:
            raise DamagedIndexError
        document, _, text = content.decode().partition("\0")
        return Passage(text, document)
