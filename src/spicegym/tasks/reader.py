"""Reading tasks from a file, a folder or a Hugging Face data set."""

import contextlib
import functools
import io
import logging
import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from spicegym.errors import InputError, require_extra
from spicegym.tasks.columns import Columns, Rows, as_text, is_blank, parse_columns, with_fields
from spicegym.tasks.delimited import read_delimited
from spicegym.tasks.files import MAX_FILE, File, UnreadableError, decode, find_files, open_bytes
from spicegym.tasks.json_files import read_json
from spicegym.tasks.office import SHEET_SUFFIXES, sheets_as_csv
from spicegym.tasks.splits import run_format

T = TypeVar("T")
Source = str | os.PathLike[str]
ColumnNames = Mapping[str, str] | str | None
Reader = Callable[[Source, ColumnNames, str], T]


def shared_until_changed(read: Reader[T]) -> Reader[T]:
    """Remember `read(source, columns, split)` until a file changes. Callers must not alter the result."""

    @functools.lru_cache(maxsize=3)
    def read_once(name: str, columns: tuple[tuple[str, str], ...], split: str, version: Any) -> T:
        return read(name, dict(columns), split)

    @functools.wraps(read)
    def shared(source: Source, columns: ColumnNames, split: str) -> T:
        name = source_name(source)
        files = () if name.startswith(HUB_PREFIX) else tuple(find_files(name, Counter()))
        return read_once(
            name, tuple(parse_columns(columns).items()), split, (Path.cwd(), files, run_format.get())
        )

    return shared


_log = logging.getLogger("spicegym")
_ANSWER_FIELDS = ("value", "aliases", "ground_truth", "target")


@dataclass(frozen=True)
class Task:
    """One row of a task file."""

    fields: dict[str, Any]
    """The requested values by canonical name. An optional one that is blank is left out."""
    row: dict[str, Any]
    """The whole record, as the file has it."""
    where: str
    """Its place, such as "tasks.csv, line 7", for error messages."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """The column that each name was found in."""

    def __getitem__(self, name: str) -> Any:
        return self.fields[name]

    def __contains__(self, name: str) -> bool:
        return name in self.fields

    def get(self, name: str, default: Any = None) -> Any:
        return self.fields.get(name, default)

    def text(self, name: str) -> str:
        """The value as text: "" if there is none, and the first entry of a list."""
        return as_text(self.fields.get(name))


def read_tasks(
    source: str | os.PathLike[str],
    *,
    required: Sequence[str] = ("question", "answer"),
    optional: Sequence[str] = (),
    columns: Mapping[str, str] | str | None = None,
) -> list[Task]:
    """Every task in `source`, in file order.

    `source` is a JSON Lines, JSON, SQuAD, CSV, TSV, Excel or Parquet file, a folder of them, or
    `hf:NAME[:CONFIG][@SPLIT]`. Columns are found by their usual names; `columns` names others.
    A task gives a value as `task[name]` or `task.text(name)`, and its place in the file as `task.where`.
    """
    return list(stream_tasks(source, required, optional, columns))


def stream_tasks(
    source: str | os.PathLike[str],
    required: Sequence[str],
    optional: Sequence[str] = (),
    columns: Mapping[str, str] | str | None = None,
) -> Iterator[Task]:
    """`read_tasks`, a task at a time."""
    name = source_name(source)
    wanted = Columns(required, optional, columns)
    is_empty, unanswerable = True, 0
    for row, where in source_rows(name, wanted):
        cells = with_fields(row)
        if row.get("answer", "") is None and not is_blank(row.get("label")):  # As AGIEval's choices have it.
            cells = cells | {"answer": row["label"]}
        found = wanted.require(cells, where)
        fields = {name: cells[column] for name, column in found.items()}
        if (accepted := _accepted_answers(fields.get("answer"), row)) is not None:
            if not accepted:
                unanswerable += 1
                continue
            fields["answer"] = accepted
        fields = {name: value for name, value in fields.items() if not is_blank(value)}
        for needed in required:
            if needed not in fields:
                raise InputError(
                    f"{where}: {found[needed]!r} is empty. Fill it in, remove the row, "
                    f'or name another column with columns="{needed}=NAME".'
                )
        is_empty = False
        yield Task(fields, row, where, found)
    if is_empty:
        cause = f": all {unanswerable} questions are unanswerable" if unanswerable else ""
        raise InputError(f"{name} holds no tasks{cause}. Each row needs: {', '.join(required)}.")
    if unanswerable:
        _log.warning("%s: left out %d unanswerable question(s).", name, unanswerable)


def _accepted_answers(answer: Any, row: dict[str, Any]) -> list[str] | None:
    """The accepted strings of an answer in a shape of SQuAD's, TriviaQA's or verl's. None for any other."""
    if row.get("is_impossible") is True or (answer == [] and "context" in row):
        return []
    if isinstance(answer, dict) and isinstance(answer.get("text"), list):
        texts = answer["text"]
    elif isinstance(answer, dict) and (
        known := [answer[key] for key in answer if key.lower() in _ANSWER_FIELDS]
    ):
        inner = [
            _accepted_answers(value, {}) or value
            for value in sorted(known, key=lambda v: isinstance(v, list))
        ]
        texts = [text for value in inner for text in (value if isinstance(value, list) else [value])]
    elif isinstance(answer, list) and answer and all(isinstance(a, dict) and "text" in a for a in answer):
        texts = [entry["text"] for entry in answer]
    else:
        return None
    return list(dict.fromkeys(filter(None, map(as_text, texts))))


HUB_PREFIX = "hf:"
TABLE_SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".tab", ".parquet", ".pq", *SHEET_SUFFIXES)

_METADATA_FILES = ("dataset_info.json", "dataset_infos.json")
_BATCH = 64
_ROWS_LOOKED_AT = 1000


def source_name(source: object) -> str:
    if not isinstance(source, str | os.PathLike) or not os.fspath(source):
        raise InputError(f"Expected the path of a file or folder, or hf:NAME, but got {source!r:.60}.")
    return os.fsdecode(source)


def source_rows(source: str, columns: Columns) -> Rows:
    """Those of a file, a folder or a data set that are not blank."""
    if source.startswith(HUB_PREFIX):
        rows = hub_rows(source)
    else:
        rows = (entry for file in _task_files(source) for entry in file_rows(file, columns))
    return ((row, where) for row, where in rows if not all(map(is_blank, row.values())))


def tables_with(source: Source, names: Sequence[str]) -> list[str]:
    """The files of a source, or its data set, in which an early row has a value for each of `names`."""
    name, columns = source_name(source), Columns(names[:1], names[1:], None)

    def is_filled(row: dict[str, Any]) -> bool:
        found = columns.find(cells := with_fields(row))
        return all(wanted in found and not is_blank(cells[found[wanted]]) for wanted in names)

    def has_them(rows: Rows) -> bool:
        with contextlib.suppress(UnreadableError):  # As a table with other columns is.
            return any(is_filled(row) for row, _ in islice(rows, _ROWS_LOOKED_AT))
        return False

    if name.startswith(HUB_PREFIX):
        return [name] if has_them(hub_rows(name)) else []
    tables = (file for file in find_files(name, Counter()) if file.suffix in TABLE_SUFFIXES)
    return [file.path for file in tables if has_them(file_rows(file, columns))]


def _task_files(source: str) -> list[File]:
    skipped: Counter[str] = Counter()
    files = find_files(source, skipped)
    if not Path(source).expanduser().is_dir():
        return files
    tables = [file for file in files if file.suffix in TABLE_SUFFIXES and file.name not in _METADATA_FILES]
    others = sorted({file.name for file in files} - {file.name for file in tables})
    if files and not tables:
        raise InputError(
            f"{source} holds no task files ({', '.join(TABLE_SUFFIXES)}), only: {', '.join(others[:5])}."
        )
    if unread := len(others) + skipped["unreadable"]:
        _log.warning("%s: skipped %d file(s) that are not task files: %s", source, unread, others[:5])
    return tables


def file_rows(file: File, columns: Columns) -> Rows:
    with open_bytes(file) as stream:
        if stream.peek().startswith(b"PAR1") or file.suffix in (".parquet", ".pq"):
            yield from _parquet_rows(stream, file.name)
            return
        if file.suffix in SHEET_SUFFIXES:
            yield from _sheet_rows(sheets_as_csv(stream, file.name), file.name, columns)
            return
        opening = stream.peek()[:256].lstrip(b"\xef\xbb\xbf\xfe\xff\x00 \t\r\n")
        text = decode(stream, file.name)
        if file.suffix in (".jsonl", ".ndjson"):
            yield from read_json(text, file.name, columns, by_line=True)
        elif file.suffix == ".json" or (file.suffix not in TABLE_SUFFIXES and opening[:1] in (b"{", b"[")):
            yield from read_json(text, file.name, columns, by_line=False)
        else:
            yield from read_delimited(text, file.name, columns)


def _sheet_rows(sheets: dict[str, str], name: str, columns: Columns) -> Rows:
    """A sheet without the wanted columns, such as one of notes, is named and left out."""
    refusals: dict[str, UnreadableError] = {}
    filled = {title: text for title, text in sheets.items() if text.strip(',"\n')}
    for title, text in filled.items():
        try:
            yield from read_delimited(io.StringIO(text), f"{name}, sheet {title!r}", columns)
        except UnreadableError as error:
            refusals[title] = error
    if refusals and len(refusals) == len(filled):
        raise next(iter(refusals.values()))
    if refusals:
        _log.warning("%s: left out sheets with other columns: %s", name, [*refusals])


def _parquet_rows(stream: io.BufferedReader, name: str) -> Rows:
    import pyarrow
    import pyarrow.parquet

    source = stream if stream.seekable() else io.BytesIO(stream.read(MAX_FILE))
    try:
        table = pyarrow.parquet.ParquetFile(source, buffer_size=1 << 20, pre_buffer=False)
        batches = table.iter_batches(_BATCH, use_threads=False)
        for number, row in enumerate((row for batch in batches for row in batch.to_pylist()), 1):
            yield row, f"{name}, row {number}"
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        raise InputError(
            f"{name}: the Parquet file is truncated or damaged ({error}). Copy or download it again."
        ) from None


def parse_hub_source(source: str) -> tuple[str, str | None, str | None]:
    """The parts of hf:NAME[:CONFIG][@SPLIT]."""
    folder, slash, last = source.removeprefix(HUB_PREFIX).rpartition("/")
    last, _, split = last.partition("@")
    last, _, config = last.partition(":")
    if not (folder or last):
        raise InputError(f"{source!r} names no data set. The form is hf:NAME[:CONFIG][@SPLIT].")
    return folder + slash + last, config or None, split or None


@functools.lru_cache(maxsize=8)
def hub_dataset(source: str) -> Any:
    """A data set from the Hub, which is asked once in a process however many environments want it."""
    return _load(source, streaming=False)


def hub_rows(source: str) -> Rows:
    # A local folder is streamed, since the cache of `datasets` can outlive a change to its files.
    is_local = Path(parse_hub_source(source)[0]).is_dir()
    dataset = _load(source, streaming=True) if is_local else hub_dataset(source)
    with _named_errors(source):
        for number, row in enumerate(dataset, 1):
            yield row, f"{source}, row {number}"


def _load(source: str, *, streaming: bool) -> Any:
    require_extra("data", f"Reading {source}", "datasets")
    import datasets

    name, config, split = parse_hub_source(source)
    with _named_errors(source):
        if any((Path(name) / marker).is_file() for marker in ("dataset_dict.json", "state.json")):
            loaded = datasets.load_from_disk(name)
        else:
            loaded = datasets.load_dataset(name, config, streaming=streaming)
    if not isinstance(loaded, dict):
        return loaded
    split = split or (str(next(iter(loaded))) if len(loaded) == 1 else "train")
    if split not in loaded:
        raise InputError(f"{source}: name one of its splits ({', '.join(map(str, loaded))}) with @SPLIT.")
    return loaded[split]


@contextlib.contextmanager
def _named_errors(source: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # datasets passes on the errors of many other libraries
        raise InputError(
            f"{source}: cannot load the data set: {error.__cause__ or error} "
            "(The form is hf:NAME[:CONFIG][@SPLIT].)"
        ) from error
