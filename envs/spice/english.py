"""The little English that the rules know: word classes, stems, and which sentences state a fact."""

import functools
import re
from collections.abc import Sequence

import simplemma

from spicegym.text import FORMULA, sentences
from spicegym.text import lemma as lemma


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


DETERMINERS = word_set("a an the its his her their our this these those each every both some several")
PREPOSITIONS = word_set(
    "about above across after against along among around as at before behind below beneath beside between "
    "beyond by despite during for from in inside into like near of off on onto outside over per since "
    "than through throughout to toward towards under until upon via with within without"
)
AUXILIARIES = word_set(
    "am is are was were has have had can could will would may might must should do does did"
)
PRONOUNS = word_set("i we you he she it they there him them us me one this these those such")
QUESTION_WORDS = word_set("what which who whom whose when where why how")
CONNECTIVES = QUESTION_WORDS | word_set(
    "and or but nor so yet that because although though while whereas if unless whether once"
)
ADVERBS = word_set(
    "also then later now still soon often never always first not only just even again already thus therefore "
    "however instead sometimes today very too well almost up out down back away together here ago long"
)
FUNCTION_WORDS = (
    DETERMINERS
    | PREPOSITIONS
    | AUXILIARIES
    | PRONOUNS
    | CONNECTIVES
    | (ADVERBS - {"first", "long"})
    | word_set(
        "be been being having no all any more most much many other others another either neither itself"
    )
    | word_set("themselves himself herself own same less least few including s t")
)
NUMBER_WORDS = {
    word: str(value)
    for value, word in enumerate(
        ("two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve"), start=2
    )
}
LARGER_NUMBER_WORDS = word_set(
    "thirteen fourteen fifteen sixteen seventeen eighteen nineteen twenty thirty forty fifty sixty seventy "
    "eighty ninety hundred thousand million billion dozen"
)
MONTHS = word_set("January February March April May June July August September October November December")
IRREGULAR_PAST = word_set(
    "ate became began bore bought broke brought built came caught chose drew drove dug fell fled flew fought "
    "found gave grew held hid kept knew laid led lost made meant met paid ran rode said sang sank sat sent "
    "shot sold sought spent spoke stood struck taught thought threw told took undertook went won wore wrote"
)
PARTICIPLES = word_set(
    "begun born borne broken chosen cut done drawn driven eaten given grown known left put read run seen set "
    "shown spoken spread sung taken thrown worn woven written"
)
# Verbs whose present tense is seldom a noun as well.
PLAIN_VERBS = word_set(
    "absorb allow appear become begin bring carry cause come connect consist contain convert cover create "
    "depend describe divide eat employ enable enter extend feed follow give grow hold include involve keep "
    "lack lie live make mean occur offer operate prevent produce protect provide reach receive reduce refer "
    "remain represent require rise run separate serve show stand take tend use"
)
# Verbs whose subject is nearly always a person.
PERSONAL_VERBS = word_set(
    "appoint argue believe bear build buy claim coin command commission compose conquer defeat demonstrate "
    "describe design develop devise die direct discover elect establish find found identify introduce invent "
    "kill lead marry name notice observe order paint patent perform propose prove publish record report rule "
    "say sell send show sign spend state study suggest teach tell travel visit win work write"
)

_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|\d+(?:[.,]\d+)*[^\W_]*|[^\W_]+")


def words(text: str) -> list[str]:
    """Unlike `spicegym.text.words`, with their case, which tells a name, and with "1,500" whole."""
    return _WORD.findall(text)


@functools.lru_cache(maxsize=100_000)
def stem(word: str) -> str:
    """One key for the forms of a word, or "" for a word that carries no content."""
    lower = word.lower()
    if lower in FUNCTION_WORDS:
        return ""
    if lower[0].isdigit():
        return lower.replace(",", "")
    return NUMBER_WORDS.get(lower) or lemma(lemma(lower))[:6]


def stems(text: str) -> set[str]:
    return set(map(stem, words(text))) - {""}


def is_number(word: str) -> bool:
    head = word.lower().partition("-")[0]
    return word[:1].isdigit() or head in NUMBER_WORDS or head in LARGER_NUMBER_WORDS


def is_past(word: str) -> bool:
    return word in IRREGULAR_PAST or (word.islower() and word.endswith("ed") and lemma(word) != word)


def is_adverb(word: str) -> bool:
    return word in ADVERBS or (word.islower() and word.endswith("ly") and word not in _NOUNS_IN_LY)


_NOUNS_IN_LY = word_set("ally assembly belly butterfly early family fly jelly monopoly rally supply")


@functools.lru_cache(maxsize=100_000)
def is_common_word(lower: str) -> bool:
    """Whether the dictionary has it without a capital."""
    return simplemma.is_known(lower, lang="en") and simplemma.lemmatize(lower.title(), lang="en").islower()


@functools.lru_cache(maxsize=4096)
def is_english(text: str) -> bool:
    """Whether the dictionary has most of its words. Capitals, numbers and short symbols say nothing."""
    telling = [w for w in words(text) if w.isalpha() and w == w.lower() and (len(w) > 2 or not w.isascii())]
    return 2 * sum(simplemma.is_known(word, lang="en") for word in telling) >= len(telling)


_FEWEST_WORDS, _MOST_WORDS = 3, 70
_NARRATIVE_SHARE = 0.95
_ENDS = re.compile(r"[.!。！।][\"'”’»)」]*$")
_CODE_OR_TABLE = re.compile(
    r"[|{}<>=_\\`~@#*^\[\]]|\w\(|://|(?<!\w)/\w|\s--?[A-Za-z]|::|\b[a-z]{2,}\.[a-z]{2,}\b|(?:\s-?[\d.]+){3}"
)
_REFERENCE = re.compile(
    r"\bet al\b|\b(?:doi|ISBN|pp|Vol|eds?)\b[.:]|\((?:19|20)\d\d[a-z]?[);,]|[A-Z]\w+ (?:19|20)\d\d[a-z]?[);]"
    r"|^(?:Figure|Table|Fig\.|Abbildung|Tabelle|[图表]) ?\d"
)
# What a manual or a paper says of itself and its reader is no fact about its subject.
_ABOUT_THE_TEXT = re.compile(
    r"\b(?:[Yy]our?|[Ww]e|[Oo]ur|[Ll]et['’]s|[Pp]lease|[Ss]ee|Note|e\.g|i\.e|etc)\b"
    r"|\b(?:the following(?! (?:year|day|century|spring|summer|autumn|winter))|as follows|the above)\b"
    r"|\b(?:above|below)[.,;)]|\b[Tt]h(?:is|e next) (?:paper|section|chapter|example|document|article)"
    r"|\b(?:Section|Chapter|Figure|Table|Equation|Appendix) [\dA-Z(]"
)
# Words that lean on what was said before, or on a figure.
_POINTING = word_set(
    "this these those it they them he his she her i my me us such other others another also "
    "same then here there however thus therefore hence still now again instead both either latter former "
    "above below earlier later previous next first second third following respectively similarly similar "
    "example examples figure shown mentioned described discussed too further additional remaining "
    "corresponding resulting so but although though even just simply actually indeed "
    "last respective consequence plot panel displayed remember recall notice suppose consider"
)
_PLAIN_WORD = r"[\"“‘']?[A-Za-z0-9][A-Za-z0-9./+'’-]*[\"”’']?"
_PLAIN_SENTENCE = re.compile(rf"{_PLAIN_WORD}(?:,? {_PLAIN_WORD}){{4,29}}")
_SYMBOL = re.compile(r"(?<![\w'’./-])[b-zB-HJ-QT-Z](?![\w./+-])")


@functools.lru_cache(maxsize=8192)
def is_prose(sentence: str) -> bool:
    """Tables, code, references and headings are not."""
    text = FORMULA.sub("it", sentence) if "$" in sentence or "\\" in sentence else sentence
    is_whole = not text[0].islower() and bool(_ENDS.search(text))
    is_of_a_length = _FEWEST_WORDS <= len(words(text)) <= (_MOST_WORDS if " " in text else 2 * _MOST_WORDS)
    return is_whole and is_of_a_length and not (_CODE_OR_TABLE.search(text) or _REFERENCE.search(text))


def states_a_fact(sentence: str) -> bool:
    return is_prose(sentence) and not _ABOUT_THE_TEXT.search(sentence)


def stands_alone(text: str) -> bool:
    """Whether an English statement, without its full stop, is plain words that lean on no other sentence."""
    is_balanced = text.count('"') % 2 == 0 and text.count("“") == text.count("”")
    is_plain = _PLAIN_SENTENCE.fullmatch(text) and is_balanced and not _SYMBOL.search(text)
    said = words(text.lower())
    leans = _POINTING.intersection(said) or {"its", "their"}.intersection(said[:4]) or said[:1] == ["that"]
    is_title = 2 * sum(word.istitle() for word in words(text)) > len(said)
    return bool(is_plain) and text[0].isalpha() and not (leans or is_title)


def is_narrative(passages: Sequence[str]) -> bool:
    """Whether they state facts throughout, as an encyclopedia does and a manual or a paper does not."""
    verdicts = [verdict for passage in passages for verdict in _facts(passage)]
    return sum(verdicts) >= _NARRATIVE_SHARE * len(verdicts)


@functools.lru_cache(maxsize=4096)
def _facts(passage: str) -> tuple[bool, ...]:
    return tuple(map(states_a_fact, sentences(passage)))
