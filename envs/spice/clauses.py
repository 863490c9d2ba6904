"""Finding a sentence's main clause, well enough to turn it into a question."""

from dataclasses import dataclass

from spicegym.envs.spice import english
from spicegym.envs.spice.spans import Sentence

_MAX_SUBJECT_WORDS = 9
_NEVER_OPEN_A_SUBJECT = english.PREPOSITIONS | english.CONNECTIVES
_CLAUSE_ENDS = english.CONNECTIVES - {"and", "or"} | set(",;:.!?(—–")


@dataclass(frozen=True)
class Clause:
    """Token positions: any opening phrase, the subject, the verb, then the rest up to `stop`."""

    sentence: Sentence
    subject: tuple[int, int]
    verb: int
    stop: int

    @property
    def complement(self) -> int:
        """Where the verb, its participles and their adverbs end."""
        index, word = self.verb + 1, self.sentence.word
        if word(self.verb) in english.AUXILIARIES:
            takes_bare_verb = word(self.verb) not in ("is", "are", "was", "were", "has", "have", "had")
            while index < self.stop and (_continues_verb(word(index)) or takes_bare_verb):
                takes_bare_verb = takes_bare_verb and english.is_adverb(word(index))
                index += 1
        return index + (word(index) in ("up", "out", "off", "down"))

    @property
    def is_whole(self) -> bool:
        """Not so in "she suggested", when "that ..." is what follows."""
        return self.stop > self.complement or self.sentence.word(self.stop) in ",.;"

    def inverted(self, *gap: int) -> str:
        """The clause in question order, "did Ada write notes", without the tokens in the range `gap`."""
        text, verb = self.sentence.text, self.sentence.word(self.verb)
        helps = verb not in ("has", "have", "had") or self.complement > self.verb + 1
        if verb in english.AUXILIARIES and helps:
            auxiliary, main = verb, ""
        else:
            past = english.is_past(verb) or verb == "had"
            auxiliary = "did" if past else "do" if english.lemma(verb) == verb else "does"
            main = english.lemma(verb)
        start, stop = (min(max(edge, self.verb + 1), self.stop) for edge in gap or (self.stop, self.stop))
        parts = (auxiliary, text(*self.subject), main, text(self.verb + 1, start), text(stop, self.stop))
        return " ".join(filter(None, parts))


def main_clause(sentence: Sentence) -> Clause | None:
    tokens = sentence.tokens
    start = 0
    if _opens_with_a_phrase(sentence):
        dated = sentence.spans and (sentence.spans[0].kind, sentence.spans[0].start) == ("date", 1)
        if dated:
            start = sentence.spans[0].stop + (sentence.word(sentence.spans[0].stop) == ",")
        elif "," in tokens:
            start = tokens.index(",") + 1
        else:
            return None
    end = start
    while sentence.word(end) not in _CLAUSE_ENDS | {""} and not _is_verb(sentence, end, start):
        end += 1
    verb = end
    closer = {",": ",", "(": ")"}.get(sentence.word(end))
    if closer in tokens[end + 1 :]:  # An aside between the subject and its verb.
        verb = tokens.index(closer, end + 1) + 1
    while end > start and english.is_adverb(tokens[end - 1]):
        end -= 1
    last = sentence.word(end - 1)
    is_noun = last not in english.FUNCTION_WORDS or (end == start + 1 and last in ("he", "she", "they"))
    opens_well = sentence.word(start) not in _NEVER_OPEN_A_SUBJECT and not english.is_adverb(
        sentence.word(start)
    )
    if not (
        0 < end - start <= _MAX_SUBJECT_WORDS and is_noun and opens_well and _is_verb(sentence, verb, start)
    ):
        return None
    stop = verb + 1
    while stop < len(tokens) and not _ends_clause(sentence, stop):
        stop += 1
    while stop > verb + 1 and tokens[stop - 1] in english.FUNCTION_WORDS:
        stop -= 1
    return Clause(sentence, (start, end), verb, stop)


def _opens_with_a_phrase(sentence: Sentence) -> bool:
    first = sentence.word(0)
    return (
        first in english.PREPOSITIONS
        or first in english.CONNECTIVES
        or english.is_adverb(first)
        or (_continues_verb(first) and sentence.word(1) in english.FUNCTION_WORDS)
    )


def _is_verb(sentence: Sentence, index: int, start: int) -> bool:
    word, before = sentence.word(index), sentence.word(index - 1)
    if index == start or before in english.DETERMINERS or before in english.PREPOSITIONS:
        return False
    if word in english.AUXILIARIES:
        return True
    # In "a bridge built in 1900 was ...", the verb is still to come.
    ahead = sentence.tokens[index + 1 :]
    reach = next((i for i, token in enumerate(ahead) if token in _CLAUSE_ENDS or token == "and"), len(ahead))
    if sentence.word(index + 1) == "by" or english.AUXILIARIES.intersection(ahead[:reach]):
        return False
    base = english.lemma(word)
    return english.is_past(word) or (
        base in english.PLAIN_VERBS and word in (base, f"{base}s", f"{base[:-1]}ies")
    )


def _continues_verb(word: str) -> bool:
    participle = english.is_past(word) or word in english.PARTICIPLES or word.endswith("ing")
    return participle or english.is_adverb(word) or word in ("be", "been")


def _ends_clause(sentence: Sentence, index: int) -> bool:
    word, following = sentence.word(index), sentence.word(index + 1)
    if word in ("and", "or"):
        return not following[:1].isupper() and not english.is_number(following)
    return word in _CLAUSE_ENDS and not any(span.start < index < span.stop for span in sentence.spans)
