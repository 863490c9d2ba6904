"""CSV and TSV, as spreadsheets and people save them."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import IO

from spicegym.errors import InputError
from spicegym.tasks.columns import Columns, Rows
from spicegym.tasks.files import MAX_LINE, read_lines

_HEADER_WITHIN = 50  # rows that are not blank
_SAMPLE = 1_000_000  # characters
_MMLU_HEADER = ["question", "A", "B", "C", "D", "answer"]
# A spreadsheet parts its cells by semicolons where the comma is its decimal sign. 1,250 may be either.
_DECIMAL_COMMA = re.compile(r"-?(?:(?:\d+|\d{1,3}(?:[.\s]\d{3})+),(?:\d{1,2}|\d{4,})|0,\d{3})")
_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\s]*', re.IGNORECASE)


def read_delimited(text: IO[str], name: str, columns: Columns) -> Rows:
    """Each row under the header, with its place. Cells stay text."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    lines = read_lines(text, name)
    sample, size = [], 0
    while size < _SAMPLE and (line := next(lines, "")):
        sample.append(line.lstrip("\ufeff"))
        size += len(line)
    delimiters = ",;\t|"
    if sample and (declared := _SEP_LINE.fullmatch(sample[0])):
        delimiters, sample[0] = declared[1], "\n"
    found = _find_header(sample, delimiters, columns)
    if found is None:
        return
    delimiter, start, header = found
    lines_added = "question" in columns.names and not columns.fits(header) and _is_mmlu(sample)
    if lines_added:
        delimiter, start, header = ",", 0, _MMLU_HEADER
        sample.insert(0, ",".join(header) + "\n")
    for column in columns.require(header, f"{name}, line {start + 1}").values():
        if header.count(column) > 1:
            raise InputError(f"{name}, line {start + 1}: two columns are named {column!r}. Rename one.")

    quoted = delimiter != "\t" or _quotes_are_syntax(sample[start:])
    rows = _rows(chain(sample[start:], lines), delimiter, strict=True, quoted=quoted)
    number = start = start - lines_added
    answers = columns.find(header).get("answer") if delimiter == ";" else None
    try:
        for first, last, cells in rows:
            where, number = f"{name}, line {start + first + 1}", start + last
            if any(cells[len(header) :]):
                raise InputError(
                    f"{where}: the row has {len(cells)} cells but the header has {len(header)}. "
                    f"Put double quotes around a cell that contains {delimiter!r}."
                )
            if first and any(cells) and cells != header:
                cells += [""] * (len(header) - len(cells))
                row = {column: cell for column, cell in zip(header, cells, strict=False) if column}
                if answers and _DECIMAL_COMMA.fullmatch(row[answers]):
                    row[answers] = re.sub(r"[.\s]", "", row[answers]).replace(",", ".")
                yield row, where
    except csv.Error as error:
        cause = (
            f"a cell is past the limit of {MAX_LINE // 1_000_000} million characters"
            if "field limit" in str(error)
            else 'a double quote is out of place or never closed. Inside a quoted cell, write it as ""'
        )
        raise InputError(f"{name}, line {number + 1}: {cause}.") from None


def _is_mmlu(sample: list[str]) -> bool:
    """Its own files have no header: a question, four options, and a letter."""
    rows = [cells for _, _, cells in islice(_rows(sample, ","), _HEADER_WITHIN) if any(cells)]
    return all(len(cells) == len(_MMLU_HEADER) and cells[-1] in _MMLU_HEADER[1:-1] for cells in rows)


def _rows(
    lines: Iterable[str], delimiter: str, *, strict: bool = False, quoted: bool = True
) -> Iterator[tuple[int, int, list[str]]]:
    """Each row's cells, after the range of lines that it covers."""
    reader = csv.reader(
        _trim_after_quotes(lines, delimiter),
        delimiter=delimiter,
        skipinitialspace=True,
        strict=strict,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
    )
    first = 0
    for cells in reader:
        yield first, reader.line_num, [cell.strip().rstrip("\0") for cell in cells]
        first = reader.line_num


def _trim_after_quotes(lines: Iterable[str], delimiter: str) -> Iterator[str]:
    """Strict parsing finds unclosed quotes, but would also refuse a harmless space after a closing one."""
    padding = re.compile(rf'(?<!")("(?:"")*) +(?={re.escape(delimiter)}|$)')
    return (padding.sub(r"\1", line) if '" ' in line else line for line in lines)


def _quotes_are_syntax(sample: list[str]) -> bool:
    """Spreadsheets quote TSV cells; scripts often do not, and their quotes are part of the text."""
    try:
        for _ in _rows(sample, "\t", strict=True):
            pass
    except csv.Error as error:
        return "end of data" in str(error)
    return True


def _find_header(sample: list[str], delimiters: str, columns: Columns) -> tuple[str, int, list[str]] | None:
    """The first row that names the wanted columns; failing that, the first of the widest rows."""
    filled = islice((entry for entry in enumerate(sample) if entry[1].strip(",;\t| \n")), _HEADER_WITHIN)
    candidates = [
        (delimiter, number, cells)
        for number, line in filled
        for delimiter in delimiters
        for _, _, cells in _rows([line[:100_000]], delimiter)
    ]

    def merit(candidate: tuple[str, int, list[str]]) -> tuple[int, ...]:
        _, number, cells = candidate
        named, width = len(columns.find(cells)), sum(map(bool, cells))
        if columns.fits(cells):
            return 2, -number, named, width
        return (1, named, width, -number) if named else (0, width > 1, -number, width)

    return max(candidates, key=merit, default=None)
