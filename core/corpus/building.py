"""Writing an index, in memory that does not grow with the corpus."""

import hashlib
import sqlite3
from array import array
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import IO

import numpy as np
from numpy.typing import NDArray

from spicegym.corpus.cutting import cut
from spicegym.corpus.documents import Document
from spicegym.corpus.index import MAGIC, pack_record
from spicegym.corpus.prose import tidy
from spicegym.tasks.splits import cutoff, rank

_CHUNK = 1 << 16  # rows of numbers held at once
_LONGEST_NAME = 200

# Titled documents whose rows add up to the same content are copies, and all take the lowest rank among them.
_COPIES = """
    SELECT rank, lowest FROM (
        SELECT rank, min(rank) OVER (PARTITION BY high, low) AS lowest
        FROM (SELECT rank, sum(high) AS high, sum(low) AS low FROM parts GROUP BY rank)
    ) WHERE rank != lowest ORDER BY rank
"""


class Builder:
    """Writes passages to `out`, and to `scratch` a pair of offset and rank for each."""

    def __init__(self, out: IO[bytes], scratch: IO[bytes], passage_words: int) -> None:
        self._out, self._scratch, self._passage_words = out, scratch, passage_words
        self._offset = out.write(MAGIC)
        self._pairs = array("q")
        self._parts: list[tuple[int, int, int]] = []
        self._titles = sqlite3.connect("")  # a private database that spills to disk
        self._titles.execute("CREATE TABLE parts (rank, high, low)")
        self._untitled = 0
        self.passages = 0

    def close(self) -> None:
        self._titles.close()

    def add(self, document: Document) -> None:
        content = hashlib.blake2b(digest_size=16)

        def hashed(paragraphs: Iterable[str]) -> Iterator[str]:
            for paragraph in paragraphs:
                content.update(paragraph.encode().replace(b" ", b""))
                yield paragraph

        name = tidy(document.name[:_LONGEST_NAME])
        title_rank = rank(document.name) if document.titled else 0
        first = len(self._pairs)
        before = self.passages
        for text in cut(hashed(document.paragraphs), self._passage_words):
            self._pairs.extend((self._offset, title_rank))
            self._offset += self._out.write(pack_record(f"{name}\0{text}".encode(), self._offset))
            self.passages += 1
            if document.titled and len(self._pairs) > _CHUNK:
                self._flush()
        if self.passages == before:
            return
        if document.titled:
            digest = content.digest()
            self._parts.append((title_rank, int.from_bytes(digest[:4]), int.from_bytes(digest[4:8])))
        else:
            self._untitled += 1
            self._pairs[first + 1 :: 2] = array("q", [rank(content.hexdigest())]) * (self.passages - before)
        if len(self._pairs) > _CHUNK:
            self._flush()

    def _flush(self) -> None:
        self._scratch.write(self._pairs.tobytes())
        self._titles.executemany("INSERT INTO parts VALUES (?, ?, ?)", self._parts)
        self._pairs, self._parts = array("q"), []

    def finish(self) -> tuple[int, dict[str, tuple[int, int]]]:
        """Write the tables of offsets. Returns the number of documents, and each table's start and length."""
        self._flush()
        self._unite_copies()
        extremes = [(int(pairs[:, 1].min()), int(pairs[:, 1].max())) for pairs in self._chunks()]
        bound = cutoff(min(low for low, _ in extremes), max(high for _, high in extremes))
        tables = {}
        for split in ("all", "train", "test"):
            start = self._offset
            for pairs in self._chunks():
                side = pairs if split == "all" else pairs[(pairs[:, 1] < bound) == (split == "test")]
                self._offset += self._out.write(side[:, 0].astype("<i8").tobytes())
            tables[split] = (start, (self._offset - start) // 8)
        (titled,) = self._titles.execute(
            "SELECT count(*) FROM (SELECT 1 FROM parts GROUP BY rank)"
        ).fetchone()
        return self._untitled + titled, tables

    def _unite_copies(self) -> None:
        with closing(self._titles.execute(_COPIES)) as copies:
            while batch := copies.fetchmany(4 * _CHUNK):
                old, new = np.array(batch, dtype=np.int64).T
                for pairs in self._chunks():
                    (near,) = np.nonzero((pairs[:, 1] >= old[0]) & (pairs[:, 1] <= old[-1]))
                    places = np.searchsorted(old, pairs[near, 1])
                    found = old[places] == pairs[near, 1]
                    pairs[near[found], 1] = new[places[found]]
                    self._scratch.seek(-pairs.nbytes, 1)
                    self._scratch.write(pairs.tobytes())

    def _chunks(self) -> Iterator[NDArray[np.int64]]:
        self._scratch.seek(0)
        while data := self._scratch.read(16 * _CHUNK):
            yield np.frombuffer(bytearray(data), dtype=np.int64).reshape(-1, 2)
