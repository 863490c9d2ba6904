"""The mini track's text: one grammar, with a new vocabulary and new word preferences for every run.

All languages are equally hard, and what a model has learned about the words of one is wrong in the next.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

VOCABULARY, CONTEXT = 128, 32
Tokens = NDArray[np.int64]
Floats = NDArray[np.float64]

_CLASS_SIZES = {
    "stop": 2,
    "conjunction": 2,
    "article": 4,
    "preposition": 8,
    "adverb": 12,
    "name": 16,
    "adjective": 20,
    "verb": 28,
    "noun": 36,
}
_ZIPF_EXPONENT = 2.0


class _Slot(NamedTuple):
    """A place in a sentence."""

    word_class: str
    cue: str
    """The slot whose latest word, however far back, decides which words are likely here."""
    followers: dict[str, float]
    """No two are of one class, so the text shows which was taken."""


_AFTER_VERB = {"object's article": 0.6, "object's adjective": 0.2, "manner": 0.2}
_SUBJECTS = {"name": 0.3, "article": 0.7}
_GRAMMAR = {
    "stop": _Slot("stop", "verb", _SUBJECTS),
    "conjunction": _Slot("conjunction", "verb", {"verb": 0.5, "name": 0.2, "article": 0.3}),
    "name": _Slot("name", "name", {"deed": 0.6, "name's adverb": 0.4}),
    "name's adverb": _Slot("adverb", "name", {"deed": 1}),
    "deed": _Slot("verb", "name", {"preposition": 0.5, "stop": 0.5}),
    "article": _Slot("article", "stop", {"adjective": 0.5, "subject": 0.5}),
    "adjective": _Slot("adjective", "article", {"subject": 1}),
    "subject": _Slot("noun", "object", {"verb": 0.6, "adverb": 0.4}),
    "adverb": _Slot("adverb", "subject", {"verb": 1}),
    "verb": _Slot("verb", "subject", _AFTER_VERB),
    "manner": _Slot("adverb", "verb", {"preposition": 0.5, "stop": 0.5}),
    "object's article": _Slot("article", "verb", {"object's adjective": 0.4, "object": 0.6}),
    "object's adjective": _Slot("adjective", "verb", {"object": 1}),
    "object": _Slot("noun", "verb", {"stop": 0.5, "conjunction": 0.2, "preposition": 0.3}),
    "preposition": _Slot("preposition", "stop", {"place's article": 0.6, "place": 0.4}),
    "place's article": _Slot("article", "preposition", {"place": 1}),
    "place": _Slot("noun", "preposition", {"stop": 0.8, "conjunction": 0.2}),
}
_SLOTS = list(_GRAMMAR)
_CUES = np.array([_SLOTS.index(slot.cue) for slot in _GRAMMAR.values()])
_FOLLOWERS = np.array([[slot.followers.get(name, 0.0) for name in _SLOTS] for slot in _GRAMMAR.values()])
_UNSAID = VOCABULARY
"""The cue of a slot that a document has not used yet."""


def _zipf(size: int) -> Floats:
    weights = np.arange(1, size + 1) ** -_ZIPF_EXPONENT
    return np.pad(weights / weights.sum(), (0, max(_CLASS_SIZES.values()) - size))


_RANKS = np.array([_zipf(_CLASS_SIZES[slot.word_class]) for slot in _GRAMMAR.values()])


class Questions(NamedTuple):
    """Openings of one length. No word that follows one is ever drawn, so there is none to leak."""

    openings: Tokens
    truth: Floats
    """The probability of each word after each opening."""


class Language:
    def __init__(self, seed: int) -> None:
        self._random = np.random.default_rng(seed)
        ends = np.cumsum(list(_CLASS_SIZES.values()))[:-1]
        classes = dict(zip(_CLASS_SIZES, np.split(self._random.permutation(VOCABULARY), ends), strict=True))
        # By slot and cue: the words from most to least likely, and the probability of each word.
        self._favourites = np.zeros((len(_SLOTS), VOCABULARY + 1, _RANKS.shape[1]), dtype=np.int64)
        self._chances = np.zeros((len(_SLOTS), VOCABULARY + 1, VOCABULARY))
        for index, slot in enumerate(_GRAMMAR.values()):
            words = classes[slot.word_class]
            ranked = self._rank(words, classes[_GRAMMAR[slot.cue].word_class])
            self._favourites[index, :, : len(words)] = ranked
            np.put_along_axis(self._chances[index], ranked, _RANKS[index, : len(words)], axis=1)

    def documents(self, count: int) -> Tokens:
        """Rows of `CONTEXT + 1` words."""
        return self._write(count, CONTEXT + 1)[0]

    def questions(self, count: int, length: int) -> Questions:
        openings, slots, latest = self._write(count, length)
        by_slot = self._chances[np.arange(len(_SLOTS)), latest[:, _CUES]]
        return Questions(openings, np.einsum("ds,dsw->dw", _FOLLOWERS[slots], by_slot))

    def _rank(self, words: Tokens, cues: Tokens) -> Tokens:
        """An order of `words` for each cue. As in a Latin square, no word is favoured more than its share."""
        shifts = np.zeros(VOCABULARY + 1, dtype=np.int64)
        shifts[self._random.permutation(cues)] = np.arange(len(cues))
        shifts[_UNSAID] = len(cues)
        places = (shifts[:, None] + self._random.permutation(len(words))) % len(words)
        return self._random.permutation(words)[places]

    def _write(self, count: int, length: int) -> tuple[Tokens, Tokens, Tokens]:
        """Documents, the slot that each ends on, and each one's latest word in every slot."""
        rows, slots = np.arange(count), np.zeros(count, dtype=np.int64)
        words, latest = np.empty((count, length), dtype=np.int64), np.full((count, len(_SLOTS)), _UNSAID)
        for position in range(length):
            slots = self._draw(_FOLLOWERS, slots)
            word = self._favourites[slots, latest[rows, _CUES[slots]], self._draw(_RANKS, slots)]
            words[:, position] = latest[rows, slots] = word
        return words, slots, latest

    def _draw(self, table: Floats, rows: Tokens) -> Tokens:
        """A column for each of `rows`, by the probabilities in that row of `table`."""
        drawn = np.searchsorted(table.cumsum(), rows + self._random.uniform(1e-9, 1 - 1e-9, len(rows)))
        return np.asarray(drawn % table.shape[1])


def entropy() -> float:
    """The lowest loss that a model can expect, in nats a word. It is the same in every language."""
    after_slot = _entropies(_FOLLOWERS) + _FOLLOWERS @ _entropies(_RANKS)
    slots = [np.linalg.matrix_power(_FOLLOWERS, length)[0] for length in range(1, CONTEXT + 1)]
    return float(np.mean(slots, axis=0) @ after_slot)


def expected_loss(truth: Floats, log_probabilities: Floats) -> float:
    """Cross-entropy. The sample's own entropy is swapped for the exact one, which removes most noise."""
    cross_entropies = -(truth * log_probabilities).sum(axis=1)
    return entropy() + float(np.mean(cross_entropies - _entropies(truth)))


def _entropies(rows: Floats) -> Floats:
    return np.asarray(-(rows * np.log(np.where(rows > 0, rows, 1))).sum(axis=1))
