"""Paragraphs from a PDF's text layer."""

import io
import re
from collections import Counter
from collections.abc import Callable, Iterator

from spicegym.corpus.prose import unwrap
from spicegym.tasks.files import MAX_FILE, MAX_LINE, UnreadableError, too_large
from spicegym.text import tidy

_BROKEN_WORD = re.compile(r"\b([^\W\d_]++)([-‐\xad])\n+([^\W\d_]+)")
_COMPOUND = re.compile(r"\b[^\W\d_]++-[^\W\d_]+")
_PAGE_NUMBER = re.compile(r"\W*(?:page )?\d{1,4}(?: ?(?:of|/) ?\d{1,4})?[ –-]*", re.IGNORECASE)
_BETWEEN_PARAGRAPHS = re.compile(r"\n\n(?![a-z])")

Pages = list[list[str]]


def pdf_pages(content: bytes) -> Pages:
    """Each page's lines, with an empty one after each block."""
    from pdftext.extraction import paginated_plain_text_output

    # It would take the hyphen out of "long-term" too.
    return [page.splitlines() for page in paginated_plain_text_output(content, hyphens=True)]


def pdf_paragraphs(stream: io.BufferedReader, name: str, extract: Callable[[bytes], Pages]) -> Iterator[str]:
    text = "\n".join(_without_margins([list(map(tidy, page)) for page in _read(stream, name, extract)]))
    if not re.search(r"[^\W\d_]", text):
        raise UnreadableError(
            f"{name}: the PDF has no text, so it is probably scanned. Run OCR on it first, such as ocrmypdf.",
            "scanned PDF",
        )
    compounds = set(_COMPOUND.findall(text.lower()))

    def mend(word: re.Match[str]) -> str:
        keep_hyphen = word[3][0].isupper() or f"{word[1]}-{word[3]}".lower() in compounds
        return word[1] + ("-" if keep_hyphen else "") + word[3] + "\n"

    def lines(block: str) -> list[str]:
        mended = _BROKEN_WORD.sub(mend, block).replace("\n ", "\n")
        return [line for line in re.sub(r"\n([.,;:!?)]+) ?", "\\1\n", mended).split("\n") if line]

    return (paragraph for block in _BETWEEN_PARAGRAPHS.split(text) for paragraph in unwrap(lines(block)))


def _read(stream: io.BufferedReader, name: str, extract: Callable[[bytes], Pages]) -> Pages:
    content = stream.read(MAX_FILE + 1)
    if len(content) > MAX_FILE:
        message = f"{name}: the PDF is past the limit of {MAX_FILE // 1_000_000} MB. Split it into several."
        raise UnreadableError(message, "too large")
    try:
        pages = extract(content)
    except Exception as error:  # All kinds are raised on a damaged file.
        if "crypt" in str(error):
            message = f"{name}: the PDF is encrypted. Save a copy without a password."
            raise UnreadableError(message, "encrypted PDF") from None
        message = f"{name}: the PDF is damaged ({error}). Copy or download it again."
        raise UnreadableError(message, "damaged PDF") from None
    if sum(len(line) for page in pages for line in page) > MAX_LINE:
        raise UnreadableError(too_large(name, "document", MAX_LINE, "Split it into several."), "too large")
    return pages


def _without_margins(pages: Pages) -> Iterator[str]:
    """The lines, less page numbers and the heads and feet that recur on most pages."""

    def pattern(line: str) -> str:
        return re.sub(r"\d+", "0", line)

    edges = Counter(edge for page in pages for edge in set(map(pattern, page[:1] + page[-1:])))
    for page in pages:
        for number, line in enumerate(page):
            at_edge = number in (0, len(page) - 1)
            recurs = len(page) > 2 and edges[pattern(line)] >= max(3, len(pages) * 0.4)
            if not (at_edge and (recurs or _PAGE_NUMBER.fullmatch(line))):
                yield line
