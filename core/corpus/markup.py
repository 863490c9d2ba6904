"""Paragraphs from HTML, Markdown and notebooks. Headings and page furniture go; formulas stay."""

import functools
import html
import json
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from spicegym.corpus.prose import blocks, tidy
from spicegym.corpus.splitter import FORMULA
from spicegym.tasks.files import UnreadableError

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from selectolax.lexbor import LexborNode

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
_FRONT_MATTER = re.compile(
    r"\A\s*(---|\+\+\+)[ \t]*\n(?=[\w\"#\[-]).{0,20000}?\n(?:\1|\.\.\.)[ \t]*$", re.S | re.M
)
_FOOTNOTE_MARK = re.compile(r"\[\^[\w-]{1,30}\]:?")
_CITATION = re.compile(r"\s*\[[\w ]{1,20}\]\s*")
_PLACEHOLDER = re.compile("\ue000(\\d{1,9})\ue001")
_WORD = re.compile(r"\w")


def html_paragraphs(source: str) -> Iterator[str]:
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
    from selectolax.lexbor import LexborHTMLParser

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
            if formula := _formula(node):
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


def _mark_before(node: "LexborNode") -> str:
    if node.tag in ("td", "th"):
        return " | "
    # Without a mark, 10<sup>3</sup> would read as 103.
    return "^" if node.tag == "sup" and node.text().lstrip("-−").isdigit() else ""


def _formula(node: "LexborNode") -> str:
    """The LaTeX behind MathML, KaTeX or MathJax output."""
    latex = ""
    if node.tag == "math":
        annotation = node.css_first('annotation[encoding="application/x-tex"]')
        latex = annotation.text() if annotation else node.attributes.get("alttext") or ""
    elif node.tag == "script" and (node.attributes.get("type") or "").startswith("math/tex"):
        latex = node.text()
    return f"${latex.strip()}$" if latex.strip() else ""


def _is_furniture(node: "LexborNode") -> bool:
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


@functools.cache
def _markdown() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    return MarkdownIt("commonmark").enable(["table", "strikethrough"])


def markdown_paragraphs(source: str) -> Iterator[str]:
    formulas: list[str] = []

    def set_aside(formula: re.Match[str]) -> str:
        if "`" in formula[0] or "\n\n" in formula[0]:
            return formula[0]
        formulas.append(formula[0])
        return f"\ue000{len(formulas) - 1}\ue001"

    # Markdown would take a formula's _ and * for emphasis, and eat its backslashes.
    source = FORMULA.sub(set_aside, _FRONT_MATTER.sub("", source).replace("\ue000", "").replace("\0", ""))
    page = _markdown().render(_FOOTNOTE_MARK.sub("", source))
    restored = dict(enumerate(map(html.escape, formulas)))
    return html_paragraphs(_PLACEHOLDER.sub(lambda number: restored.get(int(number[1]), ""), page))


def notebook_paragraphs(source: str, name: str) -> Iterator[str]:
    """Those of its Markdown cells."""
    try:
        cells = ["".join(c["source"]) for c in json.loads(source)["cells"] if c["cell_type"] == "markdown"]
    except (ValueError, LookupError, TypeError, RecursionError):
        message = f"{name}: the notebook is damaged, or older than format 4. Save it again from Jupyter."
        raise UnreadableError(message, "damaged notebook") from None
    return (paragraph for cell in cells for paragraph in markdown_paragraphs(cell))
