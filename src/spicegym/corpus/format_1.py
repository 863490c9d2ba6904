"""How runs of format 1 read a document and cut it into passages.

A document's split follows from its exact text, and tasks are numbered by the cuts, so such a run resumes
only with this very reading. Nothing else may use it, and it must not be improved.
"""

import io
import logging
import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import accumulate, pairwise

import pypdf
from selectolax.lexbor import LexborHTMLParser, LexborNode

from spicegym.corpus.cutting import size
from spicegym.corpus.documents import Readers
from spicegym.corpus.paragraphs import CITATION, Pages, blocks, formula_behind
from spicegym.tasks import files
from spicegym.text import ENDS_WITH_STOP, FORMULA, tidy, word_set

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
    return io.TextIOWrapper(text.detach(), "utf-8", files.OR_WINDOWS_1252)


def html_paragraphs(source: str, name: str) -> Iterator[str]:
    parts: list[str] = []
    has_prose = False
    for text, linked in _flow(source):
        if text is not None:
            parts.append(text)
            has_prose = has_prose or (not linked and re.search(r"\w", text) is not None)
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
        return bool(CITATION.fullmatch(node.text()) or node.css_first("a[href]"))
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


# Where a long paragraph was cut.


_CLAUSE_END = re.compile(r"[,;:] |[，；、]")
_SPACE = re.compile(" ")
# Opening with one set of characters lets the regex engine skip ahead quickly.
_STOP = re.compile(
    r"[.!?…؟।。！？\n](?:"
    r"(?<=\n)[^\S\n]*+\n\s*+"
    r"|(?<=[。！？])[。！？」』”’）]*+\s*+"
    r"|(?<!\n)[\"'”’»)\]]{0,4}+(?:\[\w{1,3}\]){0,9}+\s++)"
)
_NEXT_WORD = re.compile(r"[\"'“‘(]?(\w{1,20}\.?)")
_DOTTED = re.compile(r"(?:[^\W\d_]{1,2}\.)+[^\W\d_]")
_SPACES = re.compile(r"\s+")


_NEVER_LAST = word_set(
    "Mr Mrs Ms Mx Dr Prof Rev Fr Hon Gen Col Maj Capt Lt Sgt Adm Gov Sen Rep Pres Messrs Mme Mlle Mt Ft "
    "vs v cf Cf viz e.g E.g i.e I.e approx"
)
_BEFORE_NUMBER = word_set(
    "no nos fig figs eq eqs vol vols p pp ch chap sec art op ref ex c ca b d r fl est "
    "jan feb mar apr jun jul aug sep sept oct nov dec"
)
_SOMETIMES_LAST = word_set("St Jr Sr Inc Ltd Co Corp Bros Dept Univ Ave Rd etc al")
_OPENERS = word_set(
    "A An The This That These Those It Its He She They We I You His Her Their Our In On At By For From As "
    "After Before When While If But And Yet So Then There However Although Since Thus Now Most Many Some "
    "What Who Why How"
)


def divide(paragraph: str, limit: int) -> Iterator[tuple[str, int]]:
    """The fewest pieces that fit, as even as the sentence ends allow."""
    units = list(_units(paragraph, limit))
    before = [0, *accumulate(words for _, words in units)]
    # Packing greedily from the end gives the earliest place at which each cut can fall.
    earliest = [len(units)]
    while start := bisect_left(before, before[earliest[-1]] - limit):
        earliest.append(start)
    start = 0
    for left in range(len(earliest), 0, -1):
        ideal = before[start] + (before[-1] - before[start]) / left
        choices = range(max(earliest[left - 1], start + 1), bisect_right(before, before[start] + limit))
        end = min((abs(before[choice] - ideal), choice) for choice in choices)[1]
        yield "".join(text for text, _ in units[start:end]).strip(), before[end] - before[start]
        start = end


def _units(text: str, limit: int, level: int = 0) -> Iterator[tuple[str, int]]:
    """Sentences; where one is too long, its clauses, else its formulas and words, else its characters."""
    if level == 0:
        ends = _sentence_ends(text)
    elif level <= 3:
        # Only the last resort cuts inside a formula.
        masked = FORMULA.sub(lambda formula: "#" * len(formula[0]), text) if level < 3 else text
        ends = [match.end() for match in (_CLAUSE_END if level == 1 else _SPACE).finditer(masked)]
    else:
        ends = list(range(0, len(text), max(1, limit // 4)))
    for start, end in pairwise([0, *ends, len(text)]):
        if unit := text[start:end]:
            words = size(unit)
            if words <= limit:
                yield unit, words
            else:
                yield from _units(unit, limit, level + 1)


def _sentence_ends(text: str) -> list[int]:
    """The offset after each sentence and the space that follows it. The last is the length of the text."""
    ends: list[int] = []
    if "$" in text or "\\" in text:
        text, ends = _mask_formulas(text)
    for stop in _STOP.finditer(text):
        start, end = stop.span()
        if end < len(text) and (stop[0].count("\n") > 1 or _ends_sentence(text, start, end)):
            ends.append(end)
    return sorted({*ends, len(text)})


def _mask_formulas(text: str) -> tuple[str, list[int]]:
    """The text with its formulas blanked, and the ends of sentences whose stop is inside a formula."""
    ends = []

    def mask(formula: re.Match[str]) -> str:
        space = _SPACES.match(text, formula.end())
        if space and text[space.end() : space.end() + 1].isupper() and ENDS_WITH_STOP.search(formula[0]):
            ends.append(space.end())
        return "#" * len(formula[0])

    return FORMULA.sub(mask, text), ends


def _ends_sentence(text: str, start: int, end: int) -> bool:
    stop, following = text[start], text[end]
    if stop in "。！？":
        return True
    if following in ".,;:" or (following.islower() and not text[end + 1 : end + 2].isupper()):
        return False
    if stop != ".":
        return True
    before = text[max(0, start - 16) : start]
    if not before or before[-1].isspace():
        return True
    word = before.rsplit(None, 1)[-1].lstrip("\"'“‘([")
    if word in _NEVER_LAST:
        return False
    if word.isdigit():  # the number of a list item
        return not (len(word) < 3 and (before == word or before.endswith("\n" + word)))
    if following.isdigit() and word.lower() in _BEFORE_NUMBER:
        return False
    if (len(word) == 1 and word.isupper()) or word in _SOMETIMES_LAST or _DOTTED.fullmatch(word):
        opener = _NEXT_WORD.match(text, end)
        return opener is not None and opener[1] in _OPENERS
    return True


READERS = Readers(decode, html_paragraphs, pdf_pages, divide, (".docx", ".ipynb", ".xlsx", ".xlsm"))
