"""English phrases and informal shorthands, rewritten as mathematics. Input and output are normalised text."""

import re

from spicegym.rewards.math.notation import apply, rules
from spicegym.rewards.math.units import CURRENCIES, is_unit
from spicegym.rewards.math.vocabulary import MEANINGFUL_WORDS
from spicegym.text import NUMBER_IN_WORDS, spelt_number

_NUMBER_WORDS = re.compile("§?" + NUMBER_IN_WORDS.replace("[- ]", "[- ]§?"))
_DOMAINS = {
    "positive integer": r"\mathbb{Z}^+",
    "natural number": r"\mathbb{N}",
    "integer": r"\mathbb{Z}",
    "real number": r"\mathbb{R}",
    "real": r"\mathbb{R}",
    "complex number": r"\mathbb{C}",
}
_VARIABLES = r"§?[^\W\d_](?: ?, ?§?[^\W\d_])*(?![A-Za-z])"
_ANY = "(?:(?:all|any|some|every|each|an?|arbitrary) )"


def _words(pattern: str) -> str:
    """A pattern in which any word may be marked as text."""
    return "§?" + pattern.replace(" ", " §?")


_WORD_RULES = rules(
    (r"(?i)\.? ?I §?hope it is §?correct$", ""),
    (r"(?i)^§?(?:(?:so|thus|therefore|hence|then|finally|altogether|overall|in total|in all)\b,? )+", ""),
    (_words(r"(?i:(?:there (?:is|are) )?no (?:real )?(?:solutions?|roots?))"), "∅"),
    (r"(?i)^(?:the )?§?(?:empty §?set|none)$", "∅"),
    (_words(r"(?i:(?:(?:the )?limit )?does not exist|\bDNE\b)"), "undefined"),
    (rf",? ?\(?(?:where|for|with) {_words(_ANY)}*§?constants? {_VARIABLES}\)?$", ""),
    (rf",? ?\(?where {_VARIABLES} (?:is|are) §?{_words(_ANY)}*§?(?:real )?§?constants?\)?$", ""),
    *(
        rule
        for name, domain in _DOMAINS.items()
        for kind in [f"{_words(_ANY)}*{_words(name)}s?"]
        for target in [domain.replace("\\", "\\\\")]
        for rule in (
            (rf"\bfor {kind} ({_VARIABLES})", rf"for \1 ∈ {target}"),
            (rf"(?<![A-Za-z])({_VARIABLES}) (?:(?:is|are) )?{kind}\b", rf"\1 ∈ {target}"),
        )
    ),
    (_words(r"(?i:(?:the set of )?all real(?:s| numbers))\b"), r"\\mathbb{R}"),
    (r"(?<=\\mathbb\{R\}) §?except(?: for)? (?:§?[a-z] ?= ?)?(.+)", r" ∖ ⦃\1⦄"),
    (_words(r"(?i:(?:the set of )?all integers)$"), r"\\mathbb{Z}"),
    (rf",? ?for §?(?:all|any|every) {_VARIABLES}$", ""),
    (_words(r"for (?:all|any|every|some)\b"), "for"),
    (_words(r"(?:such that|s\.§?t\.)"), " where "),
    (_words(r"(?:is )?(?:less|smaller) than or equal to\b"), "≤"),
    (_words(r"(?:is )?(?:greater|larger|more) than or equal to\b"), "≥"),
    (rf"^(§?[^\W\d]) {_words('(?:is )?(?:less|smaller) than')}\b", r"\1 <"),
    (rf"^(§?[^\W\d]) {_words('(?:is )?(?:greater|larger) than')}\b", r"\1 >"),
    (_words(r"is equal to\b"), "equals"),
    (r"(?<=\S) is (even|odd)\b", r" \1"),
    (r"\b(even|odd) +§?([^\W\d])(?= ?(?:$|[,.;⏎]|\\end))", r"\2 \1"),
    (r"§?\bo\.§?w\b\.?", "otherwise"),
    (r"(?<=\d) ?§?(?:st|nd|rd|th)\b|(?<=\d)\^\{ ?§?(?:st|nd|rd|th) ?\}", " "),
    (r"(?i)(?:°|§?\bdegrees?) ?§?(?:(C)(?:elsius)?|(F)(?:ahrenheit)?)\b", r" °\1\2"),
    (r"§?\bdeg(?:rees?)?\b", "°"),
    (r"§?\bper ?§?cent\b", "%"),
    (r"(?i)^§?(?:negative|minus) (?=\d)", "-"),
    *(
        (rf"(?<=[\d}}]) ?§?{word}\b", f" × {size}")
        for word, size in {
            "dozen": 12, "hundred": 100, "thousand": 1000,
            "million": 10**6, "billion": 10**9, "trillion": 10**12,
        }.items()
    ),
    (r"(?<=\d) ?\(?§?base §?(\d+)\)?", r"_{\1}"),
)  # fmt: skip
_DIFFERENTIAL = r"(?:§?d|∂) ?"
_ORDER = r"(?: ?\^ ?\{? ?\d ?\}?)?"
_NAME = r"[^\W\d_](?:_(?:\{\w+\}|\w))?"
_DERIVATIVE = re.compile(
    rf"\\frac\{{ ?{_DIFFERENTIAL}{_ORDER} ?({_NAME}) ?\}}\{{ ?((?:{_DIFFERENTIAL}{_NAME}{_ORDER} ?)+)\}}"
    rf"|(?<![A-Za-z]){_DIFFERENTIAL}{_ORDER} ?({_NAME}) ?/ ?((?:{_DIFFERENTIAL}{_NAME}{_ORDER})+)"
)
_AMOUNT = r"-? ?(?:[\d.,]*\d|\\frac\{\d+\}\{\d+\})(?: × \d+)?"
_SIGN_RULES = rules(
    (
        rf"\\frac\{{ ?{_DIFFERENTIAL}\}}\{{ ?{_DIFFERENTIAL}(\w) ?\}} ?([^\W\d])(?![\w^(])",
        r"\\derivative{\2;\1}",
    ),
    (rf"\\frac\{{ ?{_DIFFERENTIAL}(\([^{{}}]*\))? ?\}}\{{ ?{_DIFFERENTIAL}(\w) ?\}}", r"∂{\2}\1"),
    (
        rf"\\frac\{{ ?{_DIFFERENTIAL}\^\{{?(\d)\}}? ?\}}\{{ ?{_DIFFERENTIAL}(\w) ?\^\{{?\1\}}? ?\}}",
        r"∂{\2\1}",
    ),
    (r"^≈ ?", ""),
    (r"\\log_([2-9])(?=\d)", r"\\log_{\1}"),
    (r"(?<![A-Za-z])C_\{?([3-9n]|\d\d)\}?\^(?:\{(\w+)\}|(\w))", r"\\binom{\1}{\2\3}"),
    (r"(?<![A-Za-z])C\((\d+|n), ?(\d+|[kr])\)(?! ?=)", r"\\binom{\1}{\2}"),
    (r"(?<![\d.])(\d+) ?° ?(\d+) ?' ?([\d.]+) ?(?:''|\")", r"(\1+\2/60+\3/3600)°"),
    (r"(?<![\d.])(\d+) ?° ?(\d+) ?'", r"(\1+\2/60)°"),
    (r"∂_\{?(\w)\}?\^\{?2\}? ?(\w)", r"\\derivative{\2;\1,\1}"),
    (r"∂_\{?(\w)\}? ?(\w)", r"\\derivative{\2;\1}"),
    (r"(\d\.\d*?)\\dot ?\{?(\d)\}?(?:(\d*)\\dot ?\{?(\d)\}?)?", r"\1\\bar{\2\3\4}"),
    (r"(\d?\.\d*?)(\d+?)\2{2,} ?…", r"\1\\bar{\2}"),
    (r"\\dot ?(?:\{ ?(\w) ?\}|(\w))(_\w|_\{\w+\})?", r"\\derivative{\1\2\3;t}"),
    (r"\\ddot ?(?:\{ ?(\w) ?\}|(\w))(_\w|_\{\w+\})?", r"\\derivative{\1\2\3;t,t}"),
    (r"(?<=\d) ?x ?(?=10 ?\^)|(?<=\d) x (?=\d)", "×"),
    (r"(?<=[)\]⦄}]) ?[Uu] ?(?=[(\[⦃{][^()]*[,⦄}])", "∪"),
    (r"(^|[∪∈=] ?)\]([^\[\]]+[,;][^\[\]]+)(?=[\[\]])", r"\1(\2"),
    (r"([(\[][^\[\]]+[,;][^\[\]]+)\[(?= ?(?:$|∪))", r"\1)"),
    (r"(?<![\w{])([RZNQ])(?= ?(?:∖|\\ ?[{⦃]|- ?⦃))|(?<=∈)\s?§?([RZNQC])\b", r"\\mathbb{\1\2}"),
    (r"(?<=[^\s(&=,|∣:])(?<!or)(?<!and)(?<!if)(?<!where)(?<!\bP) ?\(([^()]*[∈<>≤≥≠][^()]*)\)$", r" where \1"),
    (r"\( ?mod ([^()]+)\)", r" mod {\1}"),
    (r"^∀ ?([^,:]+)[,:](.+)", r"\2 where \1"),
    (r",? ?∀ ?\w$", ""),
    (r"∀", " where "),
    (r"^([^\\]+ if [^\\]+) else ([^,]+)$", r"\1, \2 otherwise"),
    *(
        rule
        for sign, (name, *others) in CURRENCIES.items()
        for rule in (
            (rf"{sign} ?({_AMOUNT})(?: ?§?(?:{'|'.join((name, *others))})s?\b)?", rf"\1 §{name} "),
            (sign, f" §{name} "),
        )
    ),
    (r"^(?:Matrix|(?:np\.)?array)\((\[.*\])\)$", r"\1"),
)
_SPACED_ROWS = re.compile(r"\[ ?(-?[\d./]+(?:[ ,]+-?[\d./]+)+(?: ?; ?-?[\d./]+(?:[ ,]+-?[\d./]+)+)+) ?\]")
_COPULA = re.compile(r"(.*\S)[ ,]+§?(?:is|are|equals|be|get|gives|obtain)\b ?:?(.*)")
_DIGIT_RUN = re.compile(r"[(\[⦃⟨]|[)\]⦄⟩]|(?<![\d.])\d+(?:,\d+)+")
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d?(?:,\d\d)+,000")
_DECIMAL_COMMA = re.compile(r"-?\d+,\d+")
_SPACED_NUMBER = re.compile(r"-?[1-9]\d{0,2}(?: \d{3})+(?:\.\d+)?")
_MEASURE = re.compile(r"((?:\w ?[=≈] ?)?-?[\d.]+(?: ?[×·*] ?10\^\S+)?) ([A-Za-zΩμ]+)((?:[/·^ ][-\w{}/·^]+)?)")
_E_NOTATION = re.compile(r"(?<![\d.])([2-9]|\d\d)e([-+]\d)(?!\d)")
_PROSE = re.compile(r"(?<![A-Za-z\\])(?<!begin\{)(?<!end\{)[A-Za-z]{3}|[°§]|\d ?[snrt][tdh]\b|\b(?:is|be)\b")
_EULER = re.compile(r"(?<![A-Za-z\\])(?<!\d)e(?![A-Za-z])|\de(?![-+]?\d|[A-Za-z])|exp")


def rephrase(text: str, other: str, *, is_gold: bool) -> str:
    """`other`, the text that this one is compared with, settles what could be read in two ways."""
    for word in set(re.findall("§([a-z]{3})(?![a-z])", other)):
        text = re.sub(rf"(?<![\\§\w]){word}\b", f"§{word}", text)
    if _PROSE.search(text):
        text = _NUMBER_WORDS.sub(lambda words: str(spelt_number(words[0].replace("§", ""))), text)
        text = _without_lead_in(apply(_WORD_RULES, text))
    text = _DERIVATIVE.sub(_name_derivative, text)
    if _DECIMAL_COMMA.fullmatch(text) and not _GROUPED.fullmatch(text) and re.fullmatch(r"-?\d*\.\d+", other):
        text = text.replace(",", ".")
    if "," in text:
        text = _join_thousands(text, other)
    if _SPACED_NUMBER.fullmatch(text):
        text = text.replace(" ", "")
    if _EULER.search(other):
        text = _E_NOTATION.sub(r"\1 e \2", text)
    text = _SPACED_ROWS.sub(_as_matrix, text)
    measure = _MEASURE.fullmatch(text)
    if measure and is_unit(measure[2]) and _expects_unit(other, measure[3], is_gold):
        text = f"{measure[1]} §{measure[2]}{measure[3]}"
    return " ".join(apply(_SIGN_RULES, text).split())


def _without_lead_in(text: str) -> str:
    """In "the sum of 3 and 4 is 7", all that comes before the verb only names the value."""
    sentence = _COPULA.fullmatch(text)
    if not sentence or "\\begin" in sentence[1]:
        return text
    subject, value = sentence[1].replace("§", ""), sentence[2].strip()
    if re.fullmatch(_NAME, subject):
        return f"{subject} = {value}"
    words = re.findall(r"(?<![\\a-z])[a-z]{2,}", subject.lower())
    if {"not", "never", "or", "if", "where", "wrong", "incorrect", "false", "unless"} & set(words):
        return text
    if re.search(r"\b(?:is|are|be|equals) -?\d", subject) or not words:
        return text
    if "answer" in words:
        return value
    if not re.search(r"[\d\\=<>≤≥^+(∅∞π]", value):
        return text
    return rf"\label{{{' '.join(word for word in words if word not in MEANINGFUL_WORDS)}}} {value}"


def _name_derivative(derivative: re.Match[str]) -> str:
    function, by = derivative[1] or derivative[3], derivative[2] or derivative[4]
    steps = re.findall(rf"{_DIFFERENTIAL}({_NAME})(?: ?\^ ?\{{? ?(\d))?", by)
    variables = sorted(name for name, order in steps for _ in range(int(order or 1)))
    orders = re.findall(r"^[^^]*?(?:d|∂) ?\^ ?\{? ?(\d)", derivative[0].replace(by, "", 1))
    if len(variables) != int(orders[0] if orders else 1):
        return derivative[0]
    return r"\derivative{" + re.sub("[{}]", "", f"{function};{','.join(variables)}") + "}"


def _join_thousands(text: str, other: str) -> str:
    """`1,250` is one number, unless it is in brackets or is compared with a list."""
    depth = 0
    against_list = bool(re.search(",| and | or ", _GROUPED.sub("", other))) and not _GROUPED.search(other)

    def join(run: re.Match[str]) -> str:
        nonlocal depth
        depth += (run[0] in "([⦃⟨") - (run[0] in ")]⦄⟩")
        ambiguous = depth > 0 or (against_list and run[0] == text)
        return (
            run[0].replace(",", "")
            if _GROUPED.fullmatch(run[0]) and (not ambiguous or ",00" in run[0])
            else run[0]
        )

    return _DIGIT_RUN.sub(join, text)


def _as_matrix(rows: re.Match[str]) -> str:
    cells = "⏎".join("&".join(row.replace(",", " ").split()) for row in rows[1].split(";"))
    return rf"\begin{{matrix}}{cells}\end{{matrix}}"


def _expects_unit(other: str, rest_of_unit: str, is_gold: bool) -> bool:
    """Whether `5 m` means metres rather than 5 times m."""
    if "§" in other or "/" in rest_of_unit or re.search(r"\d (?:[ck]m|kg|[a-z]{4})", other):
        return True
    return not is_gold and not re.search(r"(?<![\\A-Za-z])[A-Za-z](?! ?=)", other)
