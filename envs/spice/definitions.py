"""Questions on a sentence of a manual or a paper: what is defined as this, does this, or is called so.

Such prose is hard to parse by rule. So only a sentence that stands alone is used, and it is kept whole.
"""

import re
from collections.abc import Iterator

from spicegym.envs.spice import english, narrative
from spicegym.envs.spice.english import stands_alone
from spicegym.envs.spice.syntax import Draft

# Subjects that name nothing, or words that make a subject depend on its context.
_VAGUE = english.word_set(
    "advantage alternative answer approach argument aspect basic benefit better call case change choice "
    "code common consequence current data default detail diagram difference different difficulty "
    "disadvantage drawback effect element exception fact feature final focus form function general goal "
    "good idea important information interesting issue key last line list main major method model name "
    "natural new note number object obvious old option original output overview paper part plot point "
    "possibility possible primary problem process purpose question reason result rule set simple situation "
    "solution special step strategy thing trick true typical use useful user usual value variable version "
    "way whole work"
)
_KINDS = english.word_set(
    "algorithm argument attribute class clause column command daemon directive directory extension field "
    "file flag function interface keyword library macro method module operator option package parameter "
    "program protocol script setting statement tool type utility variable"
)
_VERBS = english.word_set(
    "accept add allow apply build calculate carry cause change check collect combine compare compute connect "
    "consist contain control convert copy create declare define delete describe determine disable display "
    "enable ensure estimate evaluate execute extend extract find fit generate give handle hold identify "
    "implement include indicate install keep list load maintain make manage measure offer open perform "
    "prevent print produce provide read record refer remove replace report represent require return run "
    "search select send set show sort specify start store support take tell test transform use write"
)
_MODALS = ("can", "must", "will", "should")
_ARTICLES = ("a", "an", "the")
_ASIDE = re.compile(r" \([^()]{1,60}\)")
_AFTERTHOUGHT = re.compile(
    r"(?:;|, (?:which|but|so|although|though|while|whereas|since|and (?:it|the|is))\b).*"
)
_NAMING = re.compile(r"((?:An?|The) [^,]+) (is|are) (?:called|known as|termed) (?:an? |the )?([^,]+)")
_OPENING = re.compile(r"(?:By default|Typically|Normally|Usually|In general|Currently|Finally|In addition), ")
_VALUE = re.compile(r"The ([^,]+) is (\d[\d,.]*(?: [a-z]+s)?)")
_EVENT = re.compile(r"(?:When|In what year|Where) ")
_FEWEST_CLUES, _LONGEST_TERM, _LONGEST_OBJECT = 4, 3, 5


def drafts(sentence: str) -> Iterator[Draft]:
    text = _AFTERTHOUGHT.sub("", _ASIDE.sub("", " ".join(sentence.split()))).removesuffix(".")
    yield from filter(_is_about_a_named_event, narrative.drafts(sentence))
    text = text[opening.end() :] if (opening := _OPENING.match(text)) else text
    if not stands_alone(text := text.replace(" also ", " ")):
        return
    if naming := _NAMING.fullmatch(text):
        described, verb, term = naming.groups()
        if _is_term(term.split()) and len(english.stems(described)) >= _FEWEST_CLUES - 1:
            yield f"What {verb} {described[0].lower()}{described[1:]} called?", _unquoted(term)
        return
    if (value := _VALUE.fullmatch(text)) and len(english.stems(value[1])) >= _FEWEST_CLUES - 1:
        yield f"What is the {value[1]}?", value[2]
    words = text.split()
    article = words.pop(0).lower() if words[0].lower() in _ARTICLES else ""
    verb_at = next(
        (i for i in range(1, min(_LONGEST_TERM + 1, len(words) - 1)) if _is_verb(*words[i : i + 2])), 0
    )
    if verb_at and _is_term(words[:verb_at]) and _is_one_predicate(words[verb_at:]):
        yield from _about(article, words[:verb_at], words[verb_at:])


def _is_about_a_named_event(draft: Draft) -> bool:
    question, answer = draft
    names = [word for word in question.split()[1:] if word.istitle() and len(word) > 2]
    is_past = bool({"did", "was", "were"}.intersection(question.split()[:5]))
    is_specific = bool(names) and len(english.stems(question)) >= _FEWEST_CLUES - 1 and len(answer) > 1
    return bool(_EVENT.match(question)) and is_past and is_specific and stands_alone(question[:-1])


def _about(article: str, subject: list[str], predicate: list[str]) -> Iterator[Draft]:
    said, term = " ".join(predicate), _unquoted(" ".join(subject))
    pairs = (subject, subject[::-1]) if article in ("", "the") and len(subject) == 2 else ()
    named = next(
        ((k.lower(), n) for k, n in pairs if k.lower() in _KINDS and _can_be_a_name(n, article)), None
    )
    is_name = all(map(_is_unusual, subject)) and article in ("", "the") and len(term) > 1
    if len(english.stems(" ".join(predicate[1:]))) < _FEWEST_CLUES:
        if (named or is_name) and _is_object(predicate[1:]) and english.lemma(predicate[0]) in _VERBS:
            asked = " ".join(filter(None, [article, *subject, english.lemma(predicate[0])]))
            yield f"What does {asked}?", " ".join(predicate[1:])
    elif named:
        yield f"Which {named[0]} {said}?", _unquoted(named[1])
    elif is_name or _is_defined(article, subject, predicate):
        yield f"What {said}?", term


def _is_defined(article: str, subject: list[str], predicate: list[str]) -> bool:
    """A lone noun after "the" only points back at an earlier sentence."""
    is_specific = _VAGUE.isdisjoint(english.lemma(word.lower()) for word in subject) and len(subject[0]) > 1
    says_what = predicate[0] == "is" and (predicate[1] in _ARTICLES or predicate[1:3] == ["used", "to"])
    says_what_it_does = english.lemma(predicate[0]) in _VERBS and len(subject) > 1
    return is_specific and (says_what or says_what_it_does) and (article != "the" or len(subject) > 1)


def _is_object(words: list[str]) -> bool:
    others = english.FUNCTION_WORDS.intersection(words[1:]) - {"of", "the", "a", "an"}
    return words[0] in _ARTICLES and 2 < len(words) <= _LONGEST_OBJECT and not others


def _is_verb(word: str, following: str) -> bool:
    if word in ("is", "has", "does", *_MODALS):
        return True
    return word.endswith("s") and english.lemma(word) in _VERBS and not _could_follow_a_subject(following)


def _could_follow_a_subject(word: str) -> bool:
    """Then the word before it was a plural, as "tests" is in "unit tests are"."""
    return word in english.AUXILIARIES or word in ("of", "for", "and", "or", "that") or english.is_past(word)


def _is_term(words: list[str]) -> bool:
    plain = [_unquoted(word) for word in words]
    is_content = all(english.stem(w) and not (english.is_number(w) or w.endswith(("ly", ","))) for w in plain)
    return is_content and len(words) <= _LONGEST_TERM and not plain[0].endswith("ing")


def _is_one_predicate(words: list[str]) -> bool:
    """Not one that is cut short, or that another clause follows."""
    after_comma = " ".join(words).partition(",")[2].split()
    goes_on = any(word in english.AUXILIARIES or english.lemma(word) in _VERBS for word in after_comma)
    return words[-1] not in english.FUNCTION_WORDS and words[1] not in ("to", "that") and not goes_on


def _can_be_a_name(word: str, article: str) -> bool:
    is_describing = word in _VAGUE or word in _KINDS or word.endswith(("ed", "ing", "al", "ion", "ism"))
    return len(word) > 1 and (_is_unusual(word) or (bool(article) and not is_describing))


def _is_unusual(word: str) -> bool:
    return word != _unquoted(word) or not word[1:].islower() or not english.is_common_word(word.lower())


def _unquoted(text: str) -> str:
    return text.strip("\"“”‘’'")
