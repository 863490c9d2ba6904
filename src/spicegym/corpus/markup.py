"""Paragraphs from HTML, Markdown and notebooks. Headings and page furniture go; formulas stay."""

import functools
import html
import json
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from spicegym.corpus.prose import blocks
from spicegym.corpus.splitter import FORMULA
from spicegym.tasks.files import UnreadableError
from spicegym.text import tidy

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from selectolax.lexbor import LexborNode

MAX_DEPTH = 1000
_NO_PROSE = (
    "h1, h2, h3, h4, h5, h6, aside, button, select, svg, rt, .katex-html, .cookie-banner, .toc, #toc,"
    ".mw-editsection, sup:has(a[href]), [style*='display: none'], [style*='display:none']"
)
_BREAK, _LINK_EDGE = "\ue002", "\ue003"
_FRONT_MATTER = re.compile(
    r"\A\s*(---|\+\+\+)[ \t]*\n(?=[\w\"#\[-]).{0,20000}?\n(?:\1|\.\.\.)[ \t]*$", re.S | re.M
)
_FOOTNOTE_MARK = re.compile(r"\[\^[\w-]{1,30}\]:?")
_CITATION = re.compile(r"\s*\[[\w ]{1,20}\]\s*")
_WORD = re.compile(r"\w")
_PLACEHOLDER = re.compile("\ue000(\\d{1,9})\ue001")


def html_paragraphs(source: str, name: str) -> Iterator[str]:
    from html_to_markdown import ConversionOptions, PreprocessingOptions, WarningKind, convert

    # Some sites wrap the whole page in a form.
    furniture = PreprocessingOptions(preset="aggressive", remove_forms=False)
    options = ConversionOptions(
        output_format="plain", preprocessing=furniture, skip_images=True, max_depth=MAX_DEPTH
    )
    result = convert(_prepared(source), options)
    if any(warning.kind == WarningKind.DEPTH_LIMIT_EXCEEDED for warning in result.warnings):
        raise UnreadableError(f"{name}: its tags nest past the limit of {MAX_DEPTH:,} levels.", "too deep")
    text = (result.content or "").replace(_BREAK, "\n\n")
    parts = (part.split(_LINK_EDGE) for block in blocks(text) for part in block.split("\n\n"))
    # A block of nothing but links is navigation.
    prose = ("".join(pieces) for pieces in parts if any(map(_WORD.search, pieces[::2])))
    return (tidy(paragraph).removeprefix("- ") for paragraph in prose)


def _prepared(source: str) -> str:
    """With formulas, powers, cells and links marked. As plain text, 10<sup>3</sup> would read as 103."""
    from selectolax.lexbor import LexborHTMLParser

    page = LexborHTMLParser(source)
    for node in page.css("math, script"):
        if text := formula_behind(node) or (node.text() if node.tag == "math" else ""):
            # Wikipedia hides a formula's source behind its picture.
            wrapper = node.parent
            (wrapper if wrapper and "mathml" in str(wrapper.attributes.get("class")) else node).insert_before(
                text
            )
    for node in page.css(_NO_PROSE):
        node.remove(recursive=False)
    for node in page.css("sup"):
        if _CITATION.fullmatch(node.text()):
            node.remove(recursive=False)
        elif node.text().lstrip("-−").isdigit():
            node.insert_before("^")
    for selector, mark in (("tr > :not(:last-child)", " | "), ("tr > :last-child, li", _BREAK)):
        for node in page.css(selector):
            node.insert_child(mark)
    for node in page.css("a[href]"):
        node.insert_before(_LINK_EDGE)
        node.insert_after(_LINK_EDGE)
    return page.html or ""


def formula_behind(node: "LexborNode") -> str:
    """The LaTeX behind MathML, KaTeX or MathJax output."""
    latex = ""
    if node.tag == "math":
        annotation = node.css_first('annotation[encoding="application/x-tex"]')
        latex = annotation.text() if annotation else node.attributes.get("alttext") or ""
    elif node.tag == "script" and (node.attributes.get("type") or "").startswith("math/tex"):
        latex = node.text()
    return f"${latex.strip()}$" if latex.strip() else ""


@functools.cache
def _markdown() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    return MarkdownIt("commonmark").enable(["table", "strikethrough"])


def markdown_as_html(source: str) -> str:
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
    return _PLACEHOLDER.sub(lambda number: restored.get(int(number[1]), ""), page)


def notebook_as_html(source: str, name: str) -> str:
    """Its Markdown cells."""
    try:
        cells = ["".join(c["source"]) for c in json.loads(source)["cells"] if c["cell_type"] == "markdown"]
    except (ValueError, LookupError, TypeError, RecursionError):
        message = f"{name}: the notebook is damaged, or older than format 4. Save it again from Jupyter."
        raise UnreadableError(message, "damaged notebook") from None
    return "".join(map(markdown_as_html, cells))
