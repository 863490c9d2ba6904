"""Excel and Word files."""

import contextlib
import csv
import datetime
import io
import warnings
import zipfile
from collections.abc import Iterator

from spicegym.errors import InputError
from spicegym.tasks.equations import with_equations_as_text
from spicegym.tasks.files import MAX_FILE, UnreadableError

SHEET_SUFFIXES = (".xlsx", ".xlsm")


def sheets_as_csv(stream: io.BufferedReader, name: str) -> dict[str, str]:
    """Each visible sheet by its title. A formula gives the value that was saved with it."""
    import openpyxl

    sheets = {}
    with _unpacking(stream, name) as packed:
        book = openpyxl.load_workbook(packed, read_only=True, data_only=True)
        for sheet in (sheet for sheet in book.worksheets if sheet.sheet_state == "visible"):
            sheet.reset_dimensions()  # Many programs write them wrongly.
            rows = csv.writer(text := io.StringIO(), lineterminator="\n")
            for row in sheet.iter_rows(values_only=True):
                rows.writerow(map(_cell_text, row))
                _check_size(text.tell(), name)
            sheets[sheet.title] = text.getvalue()
    return sheets


def word_as_html(stream: io.BufferedReader, name: str) -> str:
    import mammoth

    with _unpacking(stream, name) as packed:
        styles = "p[style-name='Title'] => h1\np[style-name='Subtitle'] => h2"
        readable = _with_equations_as_latex(packed)
        return str(mammoth.convert_to_html(readable, style_map=styles, convert_image=lambda _: []).value)


def _with_equations_as_latex(packed: io.BytesIO) -> io.BytesIO:
    """mammoth leaves equations out, so each becomes a run of text first."""
    with zipfile.ZipFile(packed) as source, zipfile.ZipFile(copy := io.BytesIO(), "w") as target:
        for name in source.namelist():
            part = source.read(name)
            has_equations = name.endswith(".xml") and b"oMath" in part
            target.writestr(name, with_equations_as_text(part) if has_equations else part)
    return copy


def _cell_text(value: object) -> str:
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    # Excel shows 15 digits, and so hides the residue of 0.1 + 0.2.
    return "" if value is None else f"{value:.15g}" if isinstance(value, float) else str(value)


def _check_size(size: int, name: str) -> None:
    if size > MAX_FILE:
        message = (
            f"{name}: its content is past the limit of {MAX_FILE // 1_000_000} MB. Split it into several."
        )
        raise UnreadableError(message, "too large")


@contextlib.contextmanager
def _unpacking(stream: io.BufferedReader, name: str) -> Iterator[io.BytesIO]:
    packed = io.BytesIO(stream.read(MAX_FILE + 1))
    _check_size(packed.getbuffer().nbytes, name)
    try:
        _check_size(sum(part.file_size for part in zipfile.ZipFile(packed).infolist()), name)
        with warnings.catch_warnings(action="ignore"):  # About styles and extensions, which are not read.
            yield packed
    except InputError:
        raise
    except Exception as error:  # The libraries raise all kinds on a damaged file.
        raise UnreadableError(
            f"{name}: the Office file is damaged or has a password ({error}). Save a copy without one.",
            "damaged Office file",
        ) from None
