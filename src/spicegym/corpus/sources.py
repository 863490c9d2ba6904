"""A corpus as it stands on disk: what identifies its content, and how it becomes an index."""

import functools
import hashlib
import io
import logging
import os
import time
from collections import Counter
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from spicegym.corpus.building import Builder
from spicegym.corpus.cache import cached_index, index_folder
from spicegym.corpus.cutting import cut
from spicegym.corpus.documents import Readers, file_documents, row_documents
from spicegym.corpus.index import Index, Summary
from spicegym.errors import InputError
from spicegym.tasks.columns import Columns
from spicegym.tasks.files import File, UnreadableError, find_files
from spicegym.tasks.records import HUB_PREFIX, hub_dataset, hub_rows, parse_hub_source

IN_MEMORY_BELOW = 1_000_000  # bytes of files
_ANNOUNCE_ABOVE = 50_000_000
_CLOCK_TICK = 0.012  # seconds within which two writes to a file can get the same time stamp


@dataclass(frozen=True)
class Source:
    location: str
    columns: tuple[tuple[str, str], ...]
    passage_words: int
    run_format: int

    def readers(self) -> Readers:
        if self.run_format == 1:
            from spicegym.corpus.format_1 import READERS

            return READERS
        return Readers()


def describe_skipped(skipped: dict[str, int], examples: dict[str, str]) -> str:
    counts = ", ".join(f"{count} {reason}" for reason, count in sorted(skipped.items()))
    return " ".join([f"Skipped files: {counts}.", *examples.values()])


def _digest(value: object) -> str:
    return hashlib.blake2b(ascii(value).encode(), digest_size=16).hexdigest()


class Listing:
    """The files of a source at one moment."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._skipped: Counter[str] = Counter()
        self.files: list[File] = []
        self._from_hub = source.location.startswith(HUB_PREFIX)
        path = parse_hub_source(source.location)[0] if self._from_hub else source.location
        if self._from_hub and not Path(path).is_dir():
            self.fingerprint = _digest(hub_dataset(source.location).cache_files)
            return
        found = find_files(path, Counter() if self._from_hub else self._skipped)
        own = str(index_folder().absolute()) + os.sep  # which may lie inside the corpus
        self.files = [file for file in found if not file.path.startswith(own)]
        self.fingerprint = _digest(
            ([(file.name, file.size, file.stamp) for file in self.files], self._skipped)
        )

    def index(self, *, rebuild: bool = False) -> Index:
        # A write later in the same tick would not change the fingerprint, so read after the tick.
        age = time.time() - max((file.stamp[1] for file in self.files), default=0) / 1e9
        if 0 <= age < _CLOCK_TICK:
            time.sleep(_CLOCK_TICK - age)
        if self._from_hub or sum(file.size for file in self.files) >= IN_MEMORY_BELOW:
            return cached_index(_digest(self._source), self.fingerprint, self._write, rebuild=rebuild)
        out = io.BytesIO()
        self._write(out, io.BytesIO())
        return Index(out.getvalue())

    def _write(self, out: IO[bytes], scratch: IO[bytes]) -> None:
        location = self._source.location
        columns = Columns(("text",), ("document",), dict(self._source.columns))
        skipped, examples = self._skipped.copy(), dict[str, str]()
        if (size := sum(file.size for file in self.files)) > _ANNOUNCE_ABOVE:
            logging.getLogger("spicegym").info("Indexing %s (%d MB), once.", location, size // 1_000_000)
        readers = self._source.readers()
        into_passages = functools.partial(cut, limit=self._source.passage_words, divide=readers.divide)
        with closing(Builder(out, scratch, into_passages, self._source.run_format)) as builder:
            if self._from_hub:
                for document in row_documents(hub_rows(location), columns):
                    builder.add(document)
            else:
                in_folder = Path(location).is_dir()
                for file in self.files:
                    try:
                        _add_file(builder, file, columns, readers, in_folder)
                    except UnreadableError as error:
                        if not in_folder:
                            raise
                        skipped[error.reason] += 1
                        examples.setdefault(error.reason, str(error))
            if not builder.passages:
                why = describe_skipped(skipped, examples) if skipped else "Add documents with text in them."
                raise InputError(f"The corpus {location} is empty. {why}")
            documents, tables = builder.finish()
        out.write(Summary(self.fingerprint, documents, dict(skipped), examples, tables).pack())


def _add_file(builder: Builder, file: File, columns: Columns, readers: Readers, in_folder: bool) -> None:
    before = builder.passages
    for document in file_documents(file, columns, readers, any_suffix=not in_folder):
        builder.add(document)
    if in_folder and builder.passages == before:
        raise UnreadableError(f"{file.name}: there is no text in it.", "empty")
