"""Paragraphs from plain text, HTML, Markdown, notebooks and PDF. Page furniture goes; formulas stay."""

import functools
import html
import io
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from spicegym.tasks.files import MAX_FILE, MAX_LINE, UnreadableError, check_size, too_large
from spicegym.text import FORMULA, UNSPACED, sentence_ends, tidy

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from selectolax.lexbor import LexborNode

# Plain text, whether it is hard-wrapped or has a paragraph a line.


_BLOCK = 100_000  # characters handled at once, which bounds memory on a huge document
_WIDEST_WRAP = 160
_BLANK_LINE = re.compile(r"\n\s*\n")
_HEADING_OR_RULE = re.compile(r"^(?:#{1,6} .{0,200}|(?:.{1,100}\n)? *([-=~*_])\1{2,} *)$", re.MULTILINE)
_LIST_ITEM = re.compile(r"(?:[-*•▪◦]|\(?\d{1,2}[.)]) ")
_RUNS_ON = re.compile(r"(?:[,;(-]|\b(?:a|an|the|of|in|on|at|to|by|for|from|with|and|or|is|was|Mrs?\.|Dr\.))$")
_UNSPACED = re.compile(f"[{UNSPACED}]")


def blocks(text: str) -> Iterator[str]:
    """The text in pieces of bounded size, cut at the best break that there is."""
    start = 0
    while len(text) - start > _BLOCK:
        window = text[start : start + _BLOCK]
        end = window.rfind("\n\n", _BLOCK // 2)
        if end < 0:
            inner = sentence_ends(window[-5000:])[:-1]
            end = _BLOCK - 5000 + inner[len(inner) // 2] if inner else window.rfind(" ", _BLOCK // 2)
        end = end if end > 0 else _BLOCK
        yield window[:end]
        start += end
    yield text[start:]


def text_paragraphs(text: str) -> Iterator[str]:
    for block in blocks(text):
        if "\r" in block:
            block = block.replace("\r\n", "\n").replace("\r", "\n")
        if "\n" not in block:
            if paragraph := tidy(block):
                yield paragraph
            continue
        if "$" in block or "\\" in block:
            block = FORMULA.sub(lambda formula: tidy(formula[0]), block)
        if any(mark in block for mark in ("# ", "---", "===", "~~~", "***", "___")):
            block = _HEADING_OR_RULE.sub(_without_heading, block)
        for part in _BLANK_LINE.split(block):
            yield from _unwrap([line for line in map(tidy, part.split("\n")) if line])


def _without_heading(match: re.Match[str]) -> str:
    """A rule much shorter or longer than the line above it is no underline, so that line stays."""
    above, newline, rule = match[0].partition("\n")
    return above + "\n" if newline and abs(len(above) - len(rule)) > 3 else ""


def _unwrap(lines: list[str]) -> Iterator[str]:
    """Join lines into paragraphs. One ends where a line stops though the next word would have fitted."""
    if len(lines) < 2:
        yield from lines
        return
    width = sorted(map(len, lines))[len(lines) * 9 // 10]
    parts = [lines[0]]
    for line in lines[1:]:
        if _ends_paragraph(parts[-1], line, width):
            yield "".join(parts)
            parts = []
        elif not (_UNSPACED.match(parts[-1][-1]) or (parts[-1][-1] == "-" and parts[-1][-2:-1].isalpha())):
            parts.append(" ")
        parts.append(line)
    yield "".join(parts)


def _ends_paragraph(line: str, following: str, width: int) -> bool:
    if following[0].islower() or _RUNS_ON.search(line[-6:]):
        return False
    if _LIST_ITEM.match(following) or (len(line) > _WIDEST_WRAP and not line[-1].isalnum()):
        return True
    next_word = 1 if _UNSPACED.match(following) else len(following.partition(" ")[0])
    return len(line) + 1 + next_word < width * (0.6 if line[-1].isalnum() else 0.85)


# HTML, and what is turned into it.


_MAX_DEPTH = 1000
_NO_PROSE = (
    "h1, h2, h3, h4, h5, h6, aside, button, select, svg, rt, .katex-html, .cookie-banner, .toc, #toc,"
    ".mw-editsection, sup:has(a[href]), [style*='display: none'], [style*='display:none']"
)
_BREAK, _LINK_EDGE = "\ue002", "\ue003"
_FRONT_MATTER = re.compile(
    r"\A\s*(---|\+\+\+)[ \t]*\n(?=[\w\"#\[-]).{0,20000}?\n(?:\1|\.\.\.)[ \t]*$", re.S | re.M
)
_FOOTNOTE_MARK = re.compile(r"\[\^[\w-]{1,30}\]:?")
CITATION = re.compile(r"\s*\[[\w ]{1,20}\]\s*")
_PLACEHOLDER = re.compile("\ue000(\\d{1,9})\ue001")


def html_paragraphs(source: str, name: str) -> Iterator[str]:
    from html_to_markdown import ConversionOptions, PreprocessingOptions, WarningKind, convert

    # Some sites wrap the whole page in a form.
    furniture = PreprocessingOptions(preset="aggressive", remove_forms=False)
    options = ConversionOptions(
        output_format="plain", preprocessing=furniture, skip_images=True, max_depth=_MAX_DEPTH
    )
    result = convert(_prepared(source), options)
    if any(warning.kind == WarningKind.DEPTH_LIMIT_EXCEEDED for warning in result.warnings):
        raise UnreadableError(f"{name}: its tags nest past the limit of {_MAX_DEPTH:,} levels.", "too deep")
    text = (result.content or "").replace(_BREAK, "\n\n")
    parts = (part.split(_LINK_EDGE) for block in blocks(text) for part in block.split("\n\n"))
    # A block of nothing but links is navigation.
    prose = ("".join(pieces) for pieces in parts if re.search(r"\w", "".join(pieces[::2])))
    return (tidy(paragraph).removeprefix("- ") for paragraph in prose)


def _prepared(source: str) -> str:
    """With formulas, powers, cells and links marked. As plain text, 10<sup>3</sup> would read as 103."""
    from selectolax.lexbor import LexborHTMLParser

    page = LexborHTMLParser(source)
    for node in page.css("math, script"):
        if text := formula_behind(node) or (node.text() if node.tag == "math" else ""):
            # Wikipedia hides a formula's source behind its picture.
            wrapper = node.parent
            outer = wrapper if wrapper and "mathml" in str(wrapper.attributes.get("class")) else node
            outer.insert_before(text)
    for node in page.css(_NO_PROSE):
        node.remove(recursive=False)
    for node in page.css("sup"):
        if CITATION.fullmatch(node.text()):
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


# A PDF's text layer.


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
    text = "\n".join(_without_margins([list(map(tidy, page)) for page in _read_pdf(stream, name, extract)]))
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

    return (paragraph for block in _BETWEEN_PARAGRAPHS.split(text) for paragraph in _unwrap(lines(block)))


def _read_pdf(stream: io.BufferedReader, name: str, extract: Callable[[bytes], Pages]) -> Pages:
    content = stream.read(MAX_FILE + 1)
    check_size(len(content), name, "the PDF")
    try:
        pages = extract(content)
    except Exception as error:  # All kinds are raised on a damaged file.
        if "crypt" in str(error):
            message = f"{name}: the PDF is encrypted. Save a copy without a password."
            raise UnreadableError(message, "encrypted PDF") from None
        message = f"{name}: the PDF is damaged ({error}). Copy or download it again."
        raise UnreadableError(message, "damaged PDF") from None
    if sum(len(line) for page in pages for line in page) > MAX_LINE:
        raise UnreadableError(too_large(name, "document"), "too large")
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
