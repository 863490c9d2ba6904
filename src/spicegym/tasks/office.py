"""Excel files as CSV, and Word files as HTML with their equations as LaTeX."""

import contextlib
import csv
import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from spicegym.errors import InputError
from spicegym.tasks.files import MAX_FILE, UnreadableError, check_size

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
                check_size(text.tell(), name, "its content")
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
            target.writestr(name, _part_with_latex(part) if has_equations else part)
    return copy


def _cell_text(value: object) -> str:
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    # Excel shows 15 digits, and so hides the residue of 0.1 + 0.2.
    return "" if value is None else f"{value:.15g}" if isinstance(value, float) else str(value)


@contextlib.contextmanager
def _unpacking(stream: io.BufferedReader, name: str) -> Iterator[io.BytesIO]:
    packed = io.BytesIO(stream.read(MAX_FILE + 1))
    check_size(packed.getbuffer().nbytes, name, "its content")
    try:
        check_size(sum(part.file_size for part in zipfile.ZipFile(packed).infolist()), name, "its content")
        with warnings.catch_warnings(action="ignore"):  # About styles and extensions, which are not read.
            yield packed
    except InputError:
        raise
    except Exception as error:  # The libraries raise all kinds on a damaged file.
        raise UnreadableError(
            f"{name}: the Office file is damaged or has a password ({error}). Save a copy without one.",
            "damaged Office file",
        ) from None


# Word's equations are Office Math: ECMA-376 part 1, 22.1.


_WORD = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_MATH = "{http://schemas.openxmlformats.org/officeDocument/2006/math}"
_FORMS = {
    "f": r"\frac{<num>}{<den>}",
    "sSub": "{<e>}_{<sub>}",
    "sSup": "{<e>}^{<sup>}",
    "sSubSup": "{<e>}_{<sub>}^{<sup>}",
    "sPre": "{}_{<sub>}^{<sup>}<e>",
    "rad": r"\sqrt[<deg>]{<e>}",
    "limLow": "<e>_{<lim>}",
    "limUpp": "<e>^{<lim>}",
    "func": "<fName> <e>",
    "bar": r"\overline{<e>}",
}


def _part_with_latex(part: bytes) -> bytes:
    """One XML part of a Word file, with a run of LaTeX for each equation."""
    root = ElementTree.fromstring(part)
    for element in list(root.iter()):
        if element.tag == f"{_MATH}oMath":
            latex = _latex(element)
            element.clear()
            element.tag = f"{_WORD}r"
            ElementTree.SubElement(element, f"{_WORD}t").text = f"${latex}$"
        elif element.tag == f"{_MATH}oMathPara":
            element.tag = f"{_WORD}smartTag"  # A wrapper whose runs are read.
    return bytes(ElementTree.tostring(root))


def _latex(element: Element) -> str:
    kind = element.tag.removeprefix(_MATH)

    def each(name: str) -> list[str]:
        return [_latex(child) for child in element.findall(_MATH + name)]

    def one(name: str) -> str:
        return "".join(each(name))

    def setting(name: str, default: str) -> str:
        found = element.find(f"{_MATH}{kind}Pr/{_MATH}{name}")
        return default if found is None else found.get(f"{_MATH}val", "")

    match kind:
        case "t":
            return element.text or ""
        case "d":
            return setting("begChr", "(") + setting("sepChr", "|").join(each("e")) + setting("endChr", ")")
        case "nary":
            limits = (f"{mark}{{{text}}}" for mark, text in (("_", one("sub")), ("^", one("sup"))) if text)
            return f"{setting('chr', '∫')}{''.join(limits)} {one('e')}"
        case "acc":
            return one("e") + setting("chr", "\N{COMBINING CIRCUMFLEX ACCENT}")
        case "f" if setting("type", "bar") == "noBar":
            return rf"{{{one('num')} \atop {one('den')}}}"
        case "m" | "eqArr":
            return r"\begin{matrix}" + r" \\ ".join(each("mr") or each("e")) + r"\end{matrix}"
        case "mr":
            return " & ".join(each("e"))
    if kind in _FORMS:
        return re.sub(r"<(\w+)>", lambda slot: one(slot[1]), _FORMS[kind]).replace(r"\sqrt[]", r"\sqrt")
    return "".join(_latex(child) for child in element if child.tag != f"{_WORD}del")
