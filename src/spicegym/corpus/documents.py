"""The documents in a file or a data set."""

import io
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from spicegym.corpus.cutting import Divider, divide
from spicegym.corpus.paragraphs import (
    Pages,
    html_paragraphs,
    markdown_as_html,
    notebook_as_html,
    pdf_pages,
    pdf_paragraphs,
    text_paragraphs,
)
from spicegym.errors import InputError
from spicegym.tasks.columns import Columns, Rows, as_text, is_blank
from spicegym.tasks.files import MAX_FILE, MAX_LINE, File, UnreadableError, decode, open_bytes, too_large
from spicegym.tasks.office import word_as_html
from spicegym.tasks.reader import TABLE_SUFFIXES, file_rows

_HTML = (".html", ".htm", ".xhtml")
_MARKDOWN = (".md", ".markdown", ".mdx", ".qmd", ".rmd")
_TEXT = ("", ".txt", ".text", ".rst", ".tex", ".adoc", ".org")


class Readers(NamedTuple):
    decode: Callable[[io.BufferedReader, str], io.TextIOWrapper] = decode
    html_paragraphs: Callable[[str, str], Iterator[str]] = html_paragraphs
    pdf_pages: Callable[[bytes], Pages] = pdf_pages
    divide: Divider = divide
    left_out: tuple[str, ...] = ()


class Document(NamedTuple):
    name: str
    paragraphs: Iterable[str]  # can be read once, and only before the next document is asked for
    titled: bool = False  # whether other rows with this name belong to it


def file_documents(file: File, columns: Columns, readers: Readers, *, any_suffix: bool) -> Iterator[Document]:
    if file.suffix in readers.left_out:
        raise UnreadableError(f"{file.name}: this run began without it.", "unknown type")
    if file.suffix in TABLE_SUFFIXES:
        yield from row_documents(file_rows(file, columns), columns)
    else:
        yield Document(file.name, _paragraphs(file, readers, any_suffix))


def _paragraphs(file: File, readers: Readers, any_suffix: bool) -> Iterator[str]:
    with open_bytes(file) as stream:
        if file.suffix == ".pdf" or stream.peek().startswith(b"%PDF-"):
            return pdf_paragraphs(stream, file.name, readers.pdf_pages)
        if file.suffix == ".docx":
            return html_paragraphs(word_as_html(stream, file.name), file.name)
        reader = readers.decode(stream, file.name)
        if file.suffix == ".ipynb":
            return html_paragraphs(notebook_as_html(reader.read(MAX_FILE), file.name), file.name)
        if file.suffix not in (*_HTML, *_MARKDOWN, *_TEXT) and not any_suffix:
            raise UnreadableError(
                f"{file.name}: {file.suffix} is not a known kind of document. If it is text, name it .txt.",
                "unknown type",
            )
        text = reader.read(MAX_LINE + 1)
    if len(text) > MAX_LINE:
        message = too_large(file.name, "document", MAX_LINE, "Split it into several, or use JSON Lines.")
        raise UnreadableError(message, "too large")
    if file.suffix in _HTML or text[:200].lstrip().lower().startswith(("<!doctype html", "<html")):
        return readers.html_paragraphs(text, file.name)
    if file.suffix in _MARKDOWN:
        return readers.html_paragraphs(markdown_as_html(text), file.name)
    return text_paragraphs(text)


def row_documents(rows: Rows, columns: Columns) -> Iterator[Document]:
    """A document for each run of rows with one title, and for each row that has none."""
    for (name, titled), run in groupby(_texts(rows, columns), key=lambda entry: entry[0]):
        yield Document(name, (part for _, text in run for part in text_paragraphs(text)), titled)


def _texts(rows: Rows, columns: Columns) -> Iterator[tuple[tuple[str, bool], str]]:
    started, previous = False, None
    for row, where in rows:
        found = columns.find(row)
        if not started or "text" not in found:
            if all(map(is_blank, row.values())):
                continue
            try:
                columns.require(row, where)
            except UnreadableError as error:
                if started:  # One bad row is a fault to mend, not a reason to skip the file.
                    raise InputError(str(error)) from None
                raise
            started = True
        text = row[found["text"]]
        if isinstance(text, list) and all(isinstance(part, str) for part in text):
            text = "\n\n".join(text)
        elif isinstance(text, list | dict):
            message = (
                f'{where}: {found["text"]!r} is not text. Name a column that is with columns="text=NAME".'
            )
            raise UnreadableError(message, "no text column") if previous is None else InputError(message)
        elif not isinstance(text, str):
            text = as_text(text)
        if len(text) > MAX_LINE:
            raise InputError(too_large(where, "document"))
        title = as_text(row[found["document"]]) if "document" in found else ""
        # A table of questions repeats its passage on each of their rows.
        if (current := (title, hash(text))) != previous:
            yield ((title, True) if title else (where, False)), text
        previous = current
