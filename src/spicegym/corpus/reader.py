"""Opening a corpus: its files are listed, indexed if they changed, and shared by the whole process."""

import functools
import hashlib
import io
import logging
import operator
import os
import threading
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType
from typing import IO, Any, NamedTuple, Self, overload

from spicegym.corpus.cutting import cut
from spicegym.corpus.documents import Readers, file_documents, row_documents
from spicegym.corpus.index import (
    Builder,
    DamagedIndexError,
    Index,
    Passage,
    Summary,
    cached_index,
    index_folder,
)
from spicegym.errors import InfrastructureError, InputError
from spicegym.tasks.columns import Columns, parse_columns
from spicegym.tasks.files import File, UnreadableError, find_files
from spicegym.tasks.reader import HUB_PREFIX, hub_dataset, hub_rows, parse_hub_source, source_name
from spicegym.tasks.splits import check_split, no_split, run_format

_log = logging.getLogger("spicegym")
IN_MEMORY_BELOW = 1_000_000  # bytes of files
_ANNOUNCE_ABOVE = 50_000_000
_CLOCK_TICK = 0.012  # seconds within which two writes to a file can get the same time stamp
_SLOW_LISTING = 0.05  # seconds
_KEPT_OPEN = 16
_REGROUP = ' If it is a table whose rows all have one title or source, columns="document=" parts them.'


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


def _describe_skipped(skipped: dict[str, int], examples: dict[str, str]) -> str:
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
            _log.info("Indexing %s (%d MB), once.", location, size // 1_000_000)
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
                why = _describe_skipped(skipped, examples) if skipped else "Add documents with text in them."
                raise InputError(f"The corpus {location} is empty. {why}")
            documents, tables = builder.finish()
        out.write(Summary(self.fingerprint, documents, dict(skipped), examples, tables).pack())


def _add_file(builder: Builder, file: File, columns: Columns, readers: Readers, in_folder: bool) -> None:
    before = builder.passages
    for document in file_documents(file, columns, readers, any_suffix=not in_folder):
        builder.add(document)
    if in_folder and builder.passages == before:
        raise UnreadableError(f"{file.name}: there is no text in it.", "empty")


class Corpus:
    """The passages of a set of documents. Get one from `open_corpus`."""

    def __init__(self, source: Source, index: Index) -> None:
        self._source, self._index = source, index

    @property
    def documents(self) -> int:
        """How many there are."""
        return self._index.summary.documents

    @property
    def skipped(self) -> Mapping[str, int]:
        """How many files were left out, by reason."""
        return MappingProxyType(self._index.summary.skipped)

    def passages(self, split: str) -> Sequence[Passage]:
        """The passages of "train", "test" or "all", in file order. Each is read when it is asked for."""
        check_split(split)
        tables = self._index.summary.tables
        if split != "all" and not tables["test"][1]:
            raise no_split(split, f"The corpus {self._source.location} has", _REGROUP)
        return _Passages(self, split, range(tables[split][1]))

    def _passage(self, split: str, number: int) -> Passage:
        index = self._index
        try:
            return index.passage(split, number)
        except DamagedIndexError:
            with _lock:
                if self._index is index:
                    _log.warning("The index of %s is damaged. Building it again.", self._source.location)
                    self._index = _same_index(self._source, index.summary.fingerprint, rebuild=True)
            return self._index.passage(split, number)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        if isinstance(self._index.data, bytes):
            return Corpus, (self._source, self._index)
        return _reopen, (self._source, self._index.summary.fingerprint)

    def __repr__(self) -> str:
        return f"<Corpus {self._source.location!r}: {self.documents} documents>"


class _Passages(Sequence[Passage]):
    def __init__(self, corpus: Corpus, split: str, numbers: range) -> None:
        self._corpus, self._split, self._numbers = corpus, split, numbers

    def __len__(self) -> int:
        return len(self._numbers)

    @overload
    def __getitem__(self, place: int) -> Passage: ...
    @overload
    def __getitem__(self, place: slice) -> Sequence[Passage]: ...
    def __getitem__(self, place: int | slice) -> Passage | Sequence[Passage]:
        if isinstance(place, slice):
            return _Passages(self._corpus, self._split, self._numbers[place])
        return self._corpus._passage(self._split, self._numbers[operator.index(place)])


class _Opened(NamedTuple):
    corpus: Corpus
    fingerprint: str
    trusted_until: float


_opened: dict[Source, _Opened] = {}
_lock = threading.RLock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)  # The thread that held it is not in the child.


def open_corpus(
    source: str | os.PathLike[str],
    *,
    columns: Mapping[str, str] | str | None = None,
    passage_words: int = 120,
) -> Corpus:
    """Open a file, a folder or `hf:NAME` as passages of at most `passage_words` words.

    It may hold text, Markdown, HTML, PDF, Word, notebooks, SQuAD JSON, or tables. `columns` names a
    table's "text" column, and the "document" column that groups its rows.
    """
    if isinstance(passage_words, bool) or not isinstance(passage_words, int) or passage_words < 1:
        raise InputError(f"passage_words must be a whole number of at least 1, not {passage_words!r}.")
    location = source_name(source)
    if not location.startswith(HUB_PREFIX):
        location = str(Path(location).expanduser().absolute())
    return _open(
        Source(location, tuple(sorted(parse_columns(columns).items())), passage_words, run_format.get())
    )


def _open(source: Source) -> Corpus:
    with _lock:
        known = _opened.get(source)
        started = time.monotonic()
        if known and started < known.trusted_until:
            return known.corpus
        listing = Listing(source)
        took = time.monotonic() - started
        if known and known.fingerprint == listing.fingerprint:
            corpus = known.corpus
        else:
            index = listing.index()
            corpus = Corpus(source, index)
            if index.summary.skipped:
                skipped = _describe_skipped(index.summary.skipped, index.summary.examples)
                _log.warning("%s: %s", source.location, skipped)
        # A huge folder is not listed again for each of many environments that are built in a row.
        is_huge = took > _SLOW_LISTING and len(listing.files) > 1000
        _opened.pop(source, None)
        trusted_until = time.monotonic() + 20 * took if is_huge else 0
        _opened[source] = _Opened(corpus, listing.fingerprint, trusted_until)
        if len(_opened) > _KEPT_OPEN:
            del _opened[next(iter(_opened))]
        return corpus


def _same_index(source: Source, fingerprint: str, *, rebuild: bool = False) -> Index:
    listing = Listing(source)
    if listing.fingerprint != fingerprint:
        raise InfrastructureError(f"The corpus {source.location} changed while it was in use. Open it again.")
    return listing.index(rebuild=rebuild)


def _reopen(source: Source, fingerprint: str) -> Corpus:
    with _lock:
        known = _opened.get(source)
        if not known or known.fingerprint != fingerprint:
            known = _Opened(Corpus(source, _same_index(source, fingerprint)), fingerprint, 0)
            _opened[source] = known
        return known.corpus
