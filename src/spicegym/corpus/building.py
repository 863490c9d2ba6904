"""Writing an index, with only a few numbers for each document in memory."""

import hashlib
import tempfile
from array import array
from collections.abc import Callable, Iterable, Iterator
from typing import IO

import numpy as np
from numpy.typing import NDArray

from spicegym.corpus.documents import Document
from spicegym.corpus.index import MAGIC, pack_record
from spicegym.tasks.near_copies import BANDS, ROWS, Ranks, Sketch, Sketches, united
from spicegym.tasks.splits import cutoff, rank
from spicegym.text import tidy

_CHUNK = 1 << 12  # rows of numbers held at once
_SKETCHES_AT_ONCE = 1024
_LONGEST_NAME = 200


class Builder:
    """Writes passages to `out`, and to `scratch` each one's offset and the number of its document."""

    def __init__(
        self,
        out: IO[bytes],
        scratch: IO[bytes],
        cut: Callable[[Iterable[str]], Iterator[str]],
        run_format: int,
    ) -> None:
        self._out, self._scratch = out, scratch
        self._cut, self._run_format = cut, run_format
        self._offset = out.write(MAGIC)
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
            self._offset += self._out.write(pack_record(f"{name}\0{text}".encode(), self._offset))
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
                side = pairs if split == "all" else pairs[is_test[pairs[:, 1]] == (split == "test")]
                self._offset += self._out.write(side[:, 0].astype("<i8").tobytes())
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
