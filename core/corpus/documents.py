"""The documents in a file or a data set."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from spicegym.corpus.markup import html_paragraphs, markdown_paragraphs, notebook_paragraphs
from spicegym.corpus.pdf import pdf_paragraphs
from spicegym.corpus.prose import text_paragraphs
from spicegym.errors import InputError
from spicegym.tasks.columns import Columns, as_text, is_blank
from spicegym.tasks.files import MAX_FILE, MAX_LINE, File, UnreadableError, decode, open_bytes, too_large
from spicegym.tasks.json_files import Rows
from spicegym.tasks.office import word_as_html
from spicegym.tasks.records import TABLE_SUFFIXES, file_rows

_PARSERS = {
    **dict.fromkeys((".html", ".htm", ".xhtml"), html_paragraphs),
    **dict.fromkeys((".md", ".markdown", ".mdx", ".qmd", ".rmd"), markdown_paragraphs),
    **dict.fromkeys(("", ".txt", ".text", ".rst", ".tex", ".adoc", ".org"), text_paragraphs),
}


class Document(NamedTuple):
    name: str
    paragraphs: Iterable[str]  # can be read once, and only before the next document is asked for
    titled: bool = False  # whether other rows with this name belong to it


def file_documents(file: File, columns: Columns, *, any_suffix: bool) -> Iterator[Document]:
    if file.suffix in TABLE_SUFFIXES:
        yield from row_documents(file_rows(file, columns), columns)
        return
    with open_bytes(file) as stream:
        if file.suffix == ".pdf" or stream.peek().startswith(b"%PDF-"):
            yield Document(file.name, pdf_paragraphs(stream, file.name))
            return
        if file.suffix == ".docx":
            yield Document(file.name, html_paragraphs(word_as_html(stream, file.name)))
            return
        reader = decode(stream, file.name)
        if file.suffix == ".ipynb":
            yield Document(file.name, notebook_paragraphs(reader.read(MAX_FILE), file.name))
            return
        if file.suffix not in _PARSERS and not any_suffix:
            raise UnreadableError(
                f"{file.name}: {file.suffix} is not a known kind of document. If it is text, name it .txt.",
                "unknown type",
            )
        text = reader.read(MAX_LINE + 1)
    if len(text) > MAX_LINE:
        message = too_large(file.name, "document", MAX_LINE, "Split it into several, or use JSON Lines.")
        raise UnreadableError(message, "too large")
    is_page = text[:200].lstrip().lower().startswith(("<!doctype html", "<html"))
    parse = html_paragraphs if is_page else _PARSERS.get(file.suffix, text_paragraphs)
    yield Document(file.name, parse(text))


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
            raise InputError(too_large(where, "document", MAX_LINE, "Split it into several."))
        title = as_text(row[found["document"]]) if "document" in found else ""
        # A table of questions repeats its passage on each of their rows.
        if (current := (title, hash(text))) != previous:
            yield ((title, True) if title else (where, False)), text
        previous = current
