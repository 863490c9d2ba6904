"""Word's equations (Office Math, ECMA-376 part 1, 22.1) as LaTeX."""

import re
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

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


def with_equations_as_text(part: bytes) -> bytes:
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
