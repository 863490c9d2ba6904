"""Opening a corpus, once for all the environments in a process."""

import logging
import operator
import os
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple, Self, overload

from spicegym.corpus.index import DamagedIndexError, Index, Passage
from spicegym.corpus.sources import Listing, Source, describe_skipped
from spicegym.errors import InfrastructureError, InputError
from spicegym.tasks.columns import parse_columns
from spicegym.tasks.records import HUB_PREFIX, source_name
from spicegym.tasks.splits import check_split, no_split, run_format

_KEPT_OPEN = 16
_REGROUP = ' If it is a table whose rows all have one title or source, columns="document=" parts them.'
_SLOW_LISTING = 0.05  # seconds


class Corpus:
    """The passages of a set of documents. Get one from `open_corpus`."""

    def __init__(self, source: Source, index: Index) -> None:
        self._source, self._index = source, index

    @property
    def documents(self) -> int:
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


_log = logging.getLogger("spicegym")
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

    It may hold text, Markdown, HTML, PDF, SQuAD JSON, or tables with a text column. `columns` names a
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
                skipped = describe_skipped(index.summary.skipped, index.summary.examples)
                _log.warning("%s: %s", source.location, skipped)
        # A huge folder is not listed again for each of many environments that are built in a row.
        is_huge = took > _SLOW_LISTING and len(listing.files) > 1000
        _opened.pop(source, None)
        _opened[source] = _Opened(corpus, listing.fingerprint, time.monotonic() + 20 * took * is_huge)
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
