"""Paragraphs from a PDF's text layer."""

import io
import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator

from spicegym.corpus.prose import tidy, unwrap
from spicegym.tasks.files import MAX_FILE, MAX_LINE, UnreadableError, too_large

_LIGATURES = {code: unicodedata.normalize("NFKC", chr(code)) for code in range(0xFB00, 0xFB07)}
_BROKEN_WORD = re.compile(r"\b([^\W\d_]++)([-‐\xad])\n([^\W\d_]+)")
_COMPOUND = re.compile(r"\b[^\W\d_]++-[^\W\d_]+")
_PAGE_NUMBER = re.compile(r"\W*(?:page )?\d{1,4}(?: ?(?:of|/) ?\d{1,4})?[ –-]*", re.IGNORECASE)

# pypdf warns of every oddity that it repairs; without a handler these would be printed.
logging.getLogger("pypdf").addHandler(logging.NullHandler())


def pdf_paragraphs(stream: io.BufferedReader, name: str) -> Iterator[str]:
    pages = [
        [tidy(re.sub("\xad$", "-", line)) for line in page.translate(_LIGATURES).splitlines() if line.strip()]
        for page in _page_texts(stream, name)
    ]
    text = "\n".join(line for line in _without_margins(pages) if line)
    if not re.search(r"[^\W\d_]", text):
        raise UnreadableError(
            f"{name}: the PDF has no text, so it is probably scanned. Run OCR on it first, such as ocrmypdf.",
            "scanned PDF",
        )
    compounds = set(_COMPOUND.findall(text.lower()))

    def mend(word: re.Match[str]) -> str:
        keep_hyphen = word[3][0].isupper() or f"{word[1]}-{word[3]}".lower() in compounds
        return word[1] + ("-" if keep_hyphen else "") + word[3] + "\n"

    lines = _BROKEN_WORD.sub(mend, text).replace("\n ", "\n")
    return unwrap([line for line in re.sub(r"\n([.,;:!?)]+) ?", "\\1\n", lines).split("\n") if line])


def _page_texts(stream: io.BufferedReader, name: str) -> list[str]:
    import pypdf

    content = stream.read(MAX_FILE + 1)
    if len(content) > MAX_FILE:
        message = f"{name}: the PDF is past the limit of {MAX_FILE // 1_000_000} MB. Split it into several."
        raise UnreadableError(message, "too large")
    texts, size = [], 0
    try:
        for page in pypdf.PdfReader(io.BytesIO(content)).pages:
            texts.append(page.extract_text())
            if (size := size + len(texts[-1])) > MAX_LINE:
                break
    except (pypdf.errors.FileNotDecryptedError, pypdf.errors.DependencyError):
        raise UnreadableError(
            f"{name}: the PDF is encrypted. Save a copy without a password.", "encrypted PDF"
        ) from None
    except Exception as error:  # pypdf raises all kinds of errors on a damaged file
        raise UnreadableError(
            f"{name}: the PDF is damaged ({error}). Copy or download it again.", "damaged PDF"
        ) from None
    if size > MAX_LINE:
        raise UnreadableError(too_large(name, "document", MAX_LINE, "Split it into several."), "too large")
    return texts


def _without_margins(pages: list[list[str]]) -> Iterator[str]:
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
