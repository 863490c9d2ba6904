"""The migration for runs of format 1: the text that they read from a document.

A document's side follows from its exact text, so such a run keeps its split only with this very reading.
Nothing else may use it, and it must not be improved.
"""

import io
import logging
import re
import unicodedata
from collections.abc import Iterator

import pypdf
from selectolax.lexbor import LexborHTMLParser, LexborNode

from spicegym.corpus.documents import Readers
from spicegym.corpus.format_1_cutting import divide
from spicegym.corpus.markup import formula_behind
from spicegym.corpus.pdf import Pages
from spicegym.corpus.prose import blocks
from spicegym.tasks import files
from spicegym.text import tidy

_DROPPED_BLOCKS = {"h1", "h2", "h3", "h4", "h5", "h6", "nav", "aside", "footer", "menu", "dialog"}
_DROPPED = _DROPPED_BLOCKS | {
    *("head", "title", "script", "style", "noscript", "template", "svg", "iframe", "object", "button"),
    *("select", "textarea", "rt", "rp"),
}
_BLOCKS = _DROPPED_BLOCKS | {
    *("p", "div", "section", "article", "main", "header", "blockquote", "pre", "hr", "center", "address"),
    *("ul", "ol", "li", "dl", "dt", "dd", "table", "tr", "caption", "figure", "figcaption"),
    *("details", "summary", "form", "fieldset"),
}
_FURNITURE_ROLES = {"navigation", "banner", "contentinfo", "search", "complementary"}
_FURNITURE_NAMES = {
    *("nav", "navbar", "navbox", "navigation", "menu", "sidebar", "footer", "breadcrumb", "breadcrumbs"),
    *("toc", "cookie-banner", "headerlink", "mw-editsection", "katex-html"),
}
_CITATION = re.compile(r"\s*\[[\w ]{1,20}\]\s*")
_WORD = re.compile(r"\w")
_LIGATURES = {code: unicodedata.normalize("NFKC", chr(code)) for code in range(0xFB00, 0xFB07)}
_DECLARED = re.compile(rb"<meta[^>]{0,200}charset=[\"']?(?!utf|(?:us-)?ascii|iso-?8859-1\b|latin-?1)", re.I)

# pypdf warns of every oddity that it repairs; without a handler these would be printed.
logging.getLogger("pypdf").addHandler(logging.NullHandler())


def decode(stream: io.BufferedReader, name: str) -> io.TextIOWrapper:
    """A national encoding that a page did not declare was read as Windows-1252, or not at all."""
    head = stream.peek()[:8192]
    text = files.decode(stream, name)
    if text.encoding.lower().startswith("utf") or _DECLARED.search(head):
        return text
    sample = head.decode(errors="replace")
    if sum(map(len, re.findall("\ufffd{3,}", sample))) > max(5, len(sample) / 20):
        raise files.UnreadableError(f"{name}: this run began without it.", "unknown encoding")
    return io.TextIOWrapper(text.detach(), "utf-8", "spicegym.cp1252")


def html_paragraphs(source: str, name: str) -> Iterator[str]:
    parts: list[str] = []
    has_prose = False
    for text, linked in _flow(source):
        if text is not None:
            parts.append(text)
            has_prose = has_prose or (not linked and _WORD.search(text) is not None)
            continue
        if has_prose:  # A block of nothing but links is navigation.
            yield from filter(None, (tidy(block).removeprefix("| ") for block in blocks("".join(parts))))
        parts, has_prose = [], False


def _flow(source: str) -> Iterator[tuple[str | None, bool]]:
    """The visible text in order, with whether it is in a link. None marks the edge of a block."""
    stack: list[tuple[LexborNode | None, bool]] = [(None, False), (LexborHTMLParser(source).body, False)]
    last_was_break = False
    while stack:
        node, linked = stack.pop()
        if node is None:
            yield None, False
        elif node.is_text_node:
            text = node.text_content or ""
            last_was_break = last_was_break and not text.strip()
            yield text, linked
        elif node.tag == "br":
            yield (None if last_was_break else " "), True
            last_was_break = True
        elif node.is_element_node:
            if formula := formula_behind(node):
                yield formula, linked
                continue
            if node.tag in _BLOCKS:
                yield None, False
                stack.append((None, False))
            if _is_furniture(node):
                continue
            if mark := _mark_before(node):
                yield mark, True
            linked = linked or (node.tag == "a" and "href" in node.attributes)
            stack.extend((child, linked) for child in reversed(list(node.iter(include_text=True))))


def _mark_before(node: LexborNode) -> str:
    if node.tag in ("td", "th"):
        return " | "
    # Without a mark, 10<sup>3</sup> would read as 103.
    return "^" if node.tag == "sup" and node.text().lstrip("-−").isdigit() else ""


def _is_furniture(node: LexborNode) -> bool:
    if node.tag in _DROPPED:
        return True
    if node.tag == "header":
        return node.parent is not None and node.parent.tag not in ("article", "section", "main")
    if node.tag == "sup":
        return bool(_CITATION.fullmatch(node.text()) or node.css_first("a[href]"))
    attributes = node.attributes
    if not attributes or node.tag in ("body", "main", "article"):
        return False
    names = f"{attributes.get('class') or ''} {attributes.get('id') or ''}".lower().split()
    invisible = "hidden" in attributes or "display:none" in (attributes.get("style") or "").replace(" ", "")
    return (
        (invisible and node.css_first("math") is None)
        or attributes.get("role") in _FURNITURE_ROLES
        or (node.tag != "section" and not _FURNITURE_NAMES.isdisjoint(names))
    )


def pdf_pages(content: bytes) -> Pages:
    texts = (page.extract_text().translate(_LIGATURES) for page in pypdf.PdfReader(io.BytesIO(content)).pages)
    return [
        [line for raw in text.splitlines() if (line := tidy(re.sub("\xad$", "-", raw)))] for text in texts
    ]


READERS = Readers(decode, html_paragraphs, pdf_pages, divide, (".docx", ".ipynb", ".xlsx", ".xlsm"))
