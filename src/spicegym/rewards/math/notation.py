r"""LaTeX, HTML and Unicode reduced to one spelling: a character for each sign, and no typesetting.

In the result `⦃ ⦄` are set braces, `⟪ ⟫` bars known to open and close, `⏎` ends a row, `⨯` is a cross
product, `¤` is the dollar sign, and `§` marks a short word that was set as text.
"""

import html
import re
import unicodedata

from spicegym.rewards.math.vocabulary import GREEK, is_reserved

_SPELLINGS = {
    "≤": "le leq leqslant leqq", "≥": "ge geq geqslant geqq", "≠": "ne neq", "<": "lt", ">": "gt",
    "≈": "approx simeq", "≡": "equiv", "=": "coloneqq triangleq", "∈": "in", "∉": "notin",
    "∪": "cup", "∩": "cap", "∖": "setminus backslash smallsetminus", "∅": "emptyset varnothing empty",
    "∞": "infty infin", "±": "pm", "∓": "mp", "×": "times", "·": "cdot ast bullet", "÷": "div",
    "…": "ldots cdots dots dotsc dotsb", "∣": "mid", ":": "colon", "|": "vert", "‖": "Vert lVert rVert",
    "⟪": "lvert", "⟫": "rvert", "⟨": "langle", "⟩": "rangle", "⌊": "lfloor", "⌋": "rfloor",
    "⌈": "lceil", "⌉": "rceil", "⦃": "lbrace", "⦄": "rbrace", "[": "lbrack", "]": "rbrack",
    "°": "degree textdegree", "∘": "circ", "'": "prime", "ħ": "hbar hslash", "l": "ell", "∂": "partial",
    "∇": "nabla", "∀": "forall", "∠": "angle", "T": "top intercal", "†": "dagger", "⏎": "cr",
    " or ": "lor vee", " and ": "land wedge", " mod ": "bmod mod", "%": "percent",
    "€": "euro", "£": "pounds", "¥": "yen",
    "\\frac ": "dfrac tfrac cfrac nicefrac", "\\binom ": "dbinom tbinom", "\\bar ": "overline",
    "\\hat ": "widehat", "\\tilde ": "widetilde",
    " ": "displaystyle textstyle scriptstyle quad qquad limits nolimits hline middle left right rm bf it "
    "big Big bigg Bigg bigl bigr Bigl Bigr biggl biggr Biggl Biggr bigm enspace thinspace space",
}  # fmt: skip
_COMMANDS = {name: sign for sign, names in _SPELLINGS.items() for name in names.split()} | GREEK
_COMMANDS |= {"{": "⦃", "}": "⦄", "%": "%", "$": "¤", "|": "‖", "\\": "⏎", "!": "", "&": "&"}
_COMMANDS |= dict.fromkeys(",;: ()[]\n", " ")
_LOOK_ALIKES = str.maketrans(
    dict(zip("−–—‐⋅∙∗⁄∕⩽⩾≦≧′’º˚⋯∆ℓ、。【】∶", "----···//≤≥≤≥''°°…Δl,.[]:", strict=True))
    | {"ℏ": "ħ", "″": "''", "∨": " or ", "∧": " and ", "或": " or ", "且": " and ", "~": " ", "`": ""}
    | {letter: rf"\mathbb{{{name}}}" for letter, name in zip("ℝℤℕℚℂ", "RZNQC", strict=True)}
    | {"√": r"\sqrt ", "∛": r"\sqrt[3]", "∜": r"\sqrt[4]", "∑": r"\sum ", "∏": r"\prod ", "∫": r"\int "}
    | {"ℜ": r"\Re ", "ℑ": r"\Im ", "⌀": "∅", "Ø": "∅", "\u200b": "", "\ufeff": "", "§": "�", "⊤": "T"}
)
_SUPERSCRIPTS = re.compile("[⁰¹²³⁴-⁹⁺⁻ⁿⁱᵀˣ]+")
_SUBSCRIPTS = re.compile("[₀-₉₊₋ₐ-ₜᵢⱼ]+")
_VULGAR_FRACTION = re.compile("[¼-¾⅐-⅞]")
# A string literal that was not raw turns the start of \frac or \times into a control character.
_LOST_ESCAPE = re.compile(r"\f(?=rac)|\t(?=ext|imes|heta|an|frac)|\x08(?=[a-z])|\r(?=ight|ho)|\a(?=[a-z])")
_ESCAPES = dict(zip("\f\t\b\r\a", ("\\f", "\\t", "\\b", "\\r", "\\a"), strict=True))
_PRICE = re.compile(r"(?<!\\)\$(?=\d[\d,.]*(?:$| [A-Za-z]{3}))")
# Without a comma, `x = 9 \quad y = 5` would read as x = 9y = 5.
_BETWEEN_EQUATIONS = re.compile(
    r"(=(?:(?!\b(?:and|or|if|for|when|where|with|so|then)\b)[^=,;]){0,200}?[\w)}\]°%])(?<![a-z]{2})"
    r"(?:(?:\$\s+\$|\\[)\]]\s*\\[(\[]|\s*(?:\n|\\q?quad\b|\\\\(?![a-z]))[\s$]*)+"
    r"(?=[\w\\(-][^=,;\n]{0,80}=)(?!\\text|\\mbox|\\(?:Right|Leftright)arrow|\\implies|[a-z]{2,} ))"
)
# A mere space parts them only between letters of one series, since `d = 2 r = 12` is a chain.
_IN_SERIES = re.compile(r"\b([a-z])(_\d)? ?=[^=,;]{0,40}?\d(?=(?: |\\[;, ])+([a-z])(_\d)? ?=)")
_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)
_COMMAND = re.compile(r"(?s)\\([A-Za-z]+|.)")
_WRAPPER = re.compile(
    r"\\(?:(text(?:bf|it|rm|sf|tt|normal|up)?|mbox|mathrm|operatorname\*?)|boxed|fbox|underline|vec|bm"
    r"|math(?:bf|it|sf|tt|op)|boldsymbol|overrightarrow|(?:text)?color\{\w+\})\s*\{"
)
_TWO_ARGUMENTS = re.compile(r"\\(?:frac|binom)(?![A-Za-z])")
_ARGUMENT = re.compile(r"\s*(\\[A-Za-z]+(?:\{[^{}]*\})?|\S)")
_SCRIPT = r"(?:\{[^{}]*\}|\w)"

Rules = list[tuple[re.Pattern[str], str]]


def rules(*pairs: tuple[str, str]) -> Rules:
    return [(re.compile(pattern), replacement) for pattern, replacement in pairs]


def apply(table: Rules, text: str) -> str:
    for pattern, replacement in table:
        if pattern.search(text):  # Twice as fast as a substitution that finds nothing.
            text = pattern.sub(replacement, text)
    return text


_LATEX_RULES = rules(
    (r"(?<=\d)(?:,\\!\s*|\{,\}|\\[, ])(?=\d{3}(?!\d))", ""),
    (r"(?<=\d)\{,\}(?=\d)", "."),
    (r"\\\\\s*\[\s*-?[\d.]+\s*(?:pt|mm|cm|em|ex)\s*\]", r"\\\\"),
    (r"\\(?:hspace|vspace|phantom|tag|label)\*?\{[^{}]*\}|\\color\{\w+\}(?!\{)", " "),
    (r"\\begin\{array\}\s*(?:\{[^{}]*(?:\{\}[^{}]*)*\})?", r"\\begin{matrix}"),
    (
        r"(?s)\\left\s*(?:\\\{|\\lbrace)\s*\\begin\{(?:matrix|aligned)\}(.*?)\\end\{\w+\}\s*\\right\s*\.",
        r"\\begin{cases}\1\\end{cases}",
    ),
    (r"\\(?:left|right)\s*\.", " "),
    (r"\\left\s*(?:\||\\vert\b)", "⟪"),
    (r"\\right\s*(?:\||\\vert\b)", "⟫"),
    (r"\\middle\s*(?:\||\\vert\b)", "∣"),
    (r"\\not\s*(?:=|\\equiv\b)", "≠"),
    (r"\\not\s*\\in\b", "∉"),
    (r"\\(?:vec|mathbf|boldsymbol|bm)\s*\{([ijk])\}(?!\s*[·\\]c?dot)", r"\\hat{\1}"),
    (r"\\times(?=\s*\\(?:vec|mathbf|boldsymbol|bm|overrightarrow|hat)\b)", "⨯"),
    (r"\\(?:vec|math(?:bf|rm|sf|it)|boldsymbol|bm)\b(?!\s*\{)", ""),
    (r"\\pmod\s*(\{[^{}]*\}|\w+)", r" mod \1"),
    (r"\{([^{}]+)\\over\b([^{}]+)\}", r"{\\frac{\1}{\2}}"),
    (r"\{([^{}]+)\\choose\b([^{}]+)\}", r"{\\binom{\1}{\2}}"),
)
_PLAIN_RULES = rules(
    (r"^\W*\*\*|\*\*(?=[\s.:]*$)|(?<=\s)\*\*(?=\S.*\*\*)|\$", " "),
    (r"\*\*", "^"),
    (r"\.\.\.+", "…"),
    (r"(?<!\\)\blog(2|10)\(", r"log_{\1}("),
    (r"<=|=<", "≤"),
    (r">=", "≥"),
    (r"(?<=\s)!=|!=(?=\S)|<>|=/=", "≠"),
    (r"==|:=", "="),
    (r"\+/-|\+-(?=\s)|^\+-", "±"),
    (r"(?:\{\s*\})?\^\s*(?:\{\s*[∘°]\s*\}|[∘°])|(?<=\d)\^(?:o\b|\{o\})", "°"),
    (r"\^\s*(?:\{\s*('+)\s*\}|('))", r"\1\2"),
    (rf"(\^{_SCRIPT}|'+)\s*(_{_SCRIPT})", r"\2\1"),
    (r"\s+", " "),
    (r"(?<=\d)\.(?=\s*[)\]}])|(?<=\})\s*\.(?=\s*[)\]])|[ .,;]+$", ""),
)


def normalise(text: str) -> str:
    text = _LOST_ESCAPE.sub(lambda control: _ESCAPES[control[0]], text)
    if "<su" in text or ";" in text:
        text = re.sub(r"&(?:lt|gt|le|ge|amp|nbsp);", lambda entity: html.unescape(entity[0]), text)
        text = re.sub(r"<sub>([^<]*)</sub>", r"_{\1}", re.sub(r"<sup>([^<]*)</sup>", r"^{\1}", text))
    if text.count("$") == 1:
        text = _PRICE.sub("¤", text)
    if text.count("=") > 1 and "\\begin" not in text:
        text = _IN_SERIES.sub(_with_comma, _BETWEEN_EQUATIONS.sub(r"\1, ", text))
    text = text.translate(_LOOK_ALIKES)
    if not text.isascii():
        text = _SUPERSCRIPTS.sub(r"^{\g<0>}", _SUBSCRIPTS.sub(r"_{\g<0>}", text))
        text = _VULGAR_FRACTION.sub(_as_fraction, text)
        text = unicodedata.normalize("NFKC", text).replace("−", "-")
    if "\\" in text:
        if "\\begin" not in text or "\\\\begin" in text:
            text = text.replace("\\\\", "\\")  # It was escaped twice.
        text = _COMMAND.sub(_spell, apply(_LATEX_RULES, text))
        text = _brace_arguments(_unwrap(text))
    return apply(_PLAIN_RULES, text).strip()


def closing_brace(text: str, start: int) -> int | None:
    """The index of the brace that closes the group whose contents begin at `start`."""
    depth = 1
    for brace in _BRACE.finditer(text, start):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth == 0:
            return brace.start()
    return None


def _with_comma(equation: re.Match[str]) -> str:
    step = ord(equation[3]) - ord(equation[1])
    in_series = abs(step) == 1 or (step == 0 and equation[2] != equation[4])
    return equation[0] + "," if in_series else equation[0]


def _as_fraction(glyph: re.Match[str]) -> str:
    top, _, bottom = unicodedata.normalize("NFKC", glyph[0]).partition("⁄")
    return rf"\frac{{{top}}}{{{bottom}}}"


def _spell(command: re.Match[str]) -> str:
    return _COMMANDS.get(command[1], command[0])


def _unwrap(text: str) -> str:
    """Remove fonts and boxes."""
    for wrapper in reversed(list(_WRAPPER.finditer(text))):
        end = closing_brace(text, wrapper.end())
        if end is None:
            continue
        contents = text[wrapper.end() : end]
        if wrapper[1] and "$" not in contents:
            contents = re.sub(r"(?<![\\§A-Za-z])[A-Za-z]+", _mark_word, contents)
        scripted = text[: wrapper.start()].rstrip().endswith(("^", "_"))
        contents = f"{{{contents}}}" if scripted else f" {contents} "
        text = text[: wrapper.start()] + contents + text[end + 1 :]
    return text


def _mark_word(word: re.Match[str]) -> str:
    return word[0] if is_reserved(word[0]) else f"§{word[0]}"


def _brace_arguments(text: str) -> str:
    r"""Turn `\frac12` into `\frac{1}{2}`."""
    for command in reversed(list(_TWO_ARGUMENTS.finditer(text))):
        position = command.end()
        for _ in range(2):
            argument = _ARGUMENT.match(text, position)
            if argument is None:
                break
            if argument[1] == "{":
                end = closing_brace(text, argument.end())
                contents = text[argument.end() : end]
                rest = "" if end is None else text[end:]
            else:
                contents, rest = argument[1], "}" + text[argument.end() :]
            text = f"{text[:position]}{{{contents}{rest}"
            position += len(contents) + 2
    return text


def unmarked(text: str) -> str:
    """Normalised text without its `§` marks, and with single spaces."""
    return " ".join(text.replace("§", "").split())
