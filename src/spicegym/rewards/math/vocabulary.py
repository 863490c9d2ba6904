"""The names and words that the grader knows."""

import re

from spicegym.text import word_set

_GREEK_NAMES = (
    "alpha beta gamma delta epsilon varepsilon zeta eta theta vartheta iota kappa lambda mu nu xi pi rho "
    "varrho sigma tau upsilon phi varphi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
)
GREEK = dict(zip(_GREEK_NAMES.split(), "αβγδεεζηθθικλμνξπρρστυφφχψωΓΔΘΛΞΠΣΦΨΩ", strict=True))
SPELLED_SYMBOLS = GREEK | dict.fromkeys(("inf", "Inf", "infty", "infinity", "Infinity", "oo"), "∞")
SPELLED_SYMBOLS |= {"hbar": "ħ", "Pi": "π"}

TRIGONOMETRIC = ("sin", "cos", "tan", "cot", "sec", "csc", "sinh", "cosh", "tanh", "coth", "sech", "csch")
FUNCTIONS = {name: name for name in TRIGONOMETRIC}
FUNCTIONS |= {prefix + name: f"a{name}" for name in TRIGONOMETRIC for prefix in ("arc", "ar")}
FUNCTIONS |= {f"a{name}": f"a{name}" for name in TRIGONOMETRIC}
FUNCTIONS |= {
    name: name
    for name in word_set(
        "exp ln log lg abs floor ceil max min gcd lcm det diag arg erf erfc cbrt binomial factorial sum "
        "prod int oint iint lim sign cis"
    )
}
FUNCTIONS |= {name.capitalize(): name for name in ("re", "im", "abs", "max", "min", "tr")}
FUNCTIONS |= {"sgn": "sign", "cosec": "csc", "tg": "tan", "ctg": "cot", "arctg": "atan", "var": "Var"}
OPERATORS = ("tr", "Var", "Cov", "Corr", "Pr", "rank", "dim", "ker", "span", "sup", "sinc")
"""Functions whose value is unknown, and is only taken to depend on their arguments."""
FUNCTIONS |= {name: name for name in OPERATORS}

QUALIFIERS = frozenset({"if", "for", "when", "where", "with", "whenever", "provided"})
OTHERWISE = frozenset({"otherwise", "else", "elsewhere"})
_KEYWORDS = QUALIFIERS | OTHERWISE | {"or", "and", "in", "mod", "even", "odd", "sqrt", "union"}
_SHORT_WORDS = word_set(
    "the yes no not is are it its of to so we he she has had was be all any per day you can get but "
    "off out now his her our one two six ten way old ago men dne"
)
# With one of these, words around a value change it or doubt it, so they cannot be dropped.
MEANINGFUL_WORDS = word_set(
    "not no never neither nor cannot except excluding without least most than more less fewer greater "
    "larger smaller above below over under between beyond outside up from twice double triple half "
    "halves third thirds quarter quarters fourths fifths tenths hundredths times plus minus negative "
    "divided squared cubed root reciprocal inverse opposite factorial power multiple multiples factor "
    "factors divisor divisors complement transpose wrong incorrect false maybe perhaps possibly "
    "either unless anything everything other others but hundreds thousands millions billions"
)


def is_reserved(letters: str) -> bool:
    return letters in FUNCTIONS or letters in SPELLED_SYMBOLS or letters.lower() in _KEYWORDS | _SHORT_WORDS


def is_word(letters: str) -> bool:
    """Whether a run of letters reads as English. Any other is a product, such as `mgh` or `abcd`."""
    if letters.startswith("§"):
        return len(letters) > 2
    if not letters[1:].islower():
        return letters.lower() in ("yes", "no", "true", "false", "dne", "none") and letters.isupper()
    if len(letters) < 4:
        return letters.lower() in _SHORT_WORDS
    return bool(re.search("(?i)[aeiou]", letters)) and list(letters) != sorted(set(letters))
