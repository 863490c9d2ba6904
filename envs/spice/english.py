"""The little English that the rule-based players know: word classes and stems."""

import functools
import re

import simplemma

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
    """Whether the dictionary has most of its words. Capitals, figures and short symbols say nothing."""
    telling = [w for w in words(text) if w.isalpha() and w == w.lower() and (len(w) > 2 or not w.isascii())]
    return 2 * sum(simplemma.is_known(word, lang="en") for word in telling) >= len(telling)
