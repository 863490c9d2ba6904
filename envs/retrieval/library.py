"""A corpus's sentences, and the search among them."""

import functools
import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from spicegym.corpus import Corpus, Passage
from spicegym.envs.retrieval.index import best_first
from spicegym.envs.spice.english import stems
from spicegym.errors import InputError, require_extra
from spicegym.llm.small_models import on_worker, open_shared
from spicegym.tasks.reader import Source
from spicegym.text import sentences

MOST_PASSAGES = 50_000
_TOPIC_MARGIN = 0.05
"""Where a corpus says a thing twice, the passage that is on the topic should be the one found."""
_SMALL_WORDS = ("a", "and", "in", "of", "on", "the", "to")
_FILE = re.compile(r"(?:.*/)?([^/]+?)(?:\.[A-Za-z]{2,8}){1,2}")
_PLACE_OF_ROW = re.compile(r", [a-z]+ \d+$")

Encoder = Callable[[Sequence[str]], Any]
"""From texts to a matrix, dense or sparse, whose rows have length 1."""


@dataclass(frozen=True)
class Evidence:
    text: str
    passage: int


class Library:
    """Sentences carry their document's title, since many name their subject only as "it"."""

    def __init__(self, corpus: Corpus, split: str, encoder: Encoder | None) -> None:
        passages = corpus.passages(split)
        if len(passages) > MOST_PASSAGES:
            raise InputError(
                f"The corpus has {len(passages):,} passages, and at most {MOST_PASSAGES:,} can be searched. "
                "Keep the documents that the questions are about."
            )
        self.passages = list(passages)
        self._sentences = [(n, line) for n, each in enumerate(self.passages) for line in sentences(each.text)]
        self._owners = np.array([passage for passage, _ in self._sentences])
        titled = [self._titled(*sentence) for sentence in self._sentences]
        self._encode = encoder or _WordWeights(titled)
        self._vectors = self._encode(titled)

    def evidence_for(self, claim: str, topic: Collection[int] = ()) -> Evidence:
        """The nearest sentence, and the next of its passage that has more of the claim's words.

        A needless second sentence is left out, since it can make a small entailment model deny the first.
        """
        scores = self._scores(claim) + _TOPIC_MARGIN * np.isin(self._owners, list(topic))
        passage = int(self._owners[scores.argmax()])
        nearest, *others = sorted(np.flatnonzero(self._owners == passage), key=lambda line: -scores[line])
        lacking = stems(claim) - stems(self._titled(*self._sentences[nearest]))
        helpful = [line for line in others if lacking & stems(self._sentences[line][1])]
        text = " ".join(self._sentences[line][1] for line in sorted([nearest, *helpful[:1]]))
        return Evidence(self._titled(passage, text), passage)

    def search(self, query: str) -> Iterator[Passage]:
        """Each distinct passage, in the order of their nearest sentences."""
        seen = set()
        for line in best_first(self._scores(query)):
            if (passage := self.passages[self._owners[line]]).text not in seen:
                seen.add(passage.text)
                yield passage

    def similarity(self, first: str, second: str) -> float:
        one, other = (_dense(self._encode([text]))[0] for text in (first, second))
        return round(float(one @ other), 5)

    def _scores(self, text: str) -> np.ndarray:
        return _dense(self._vectors @ _dense(self._encode([text]))[0])

    def _titled(self, passage: int, text: str) -> str:
        return with_title(self.passages[passage], text)


@functools.lru_cache(maxsize=4)
def _shared_library(corpus: Corpus, split: str, encoder: Encoder | None) -> Library:
    return Library(corpus, split, encoder)


def with_title(passage: Passage, text: str) -> str:
    title = title_of(passage.document)
    return f"{title}: {text}" if title else text


def title_of(document: str) -> str:
    """A document's name as prose, such as "Halley's Comet" for halley-s-comet.md. A bare row has none."""
    if _PLACE_OF_ROW.search(document):
        return ""
    if not (file := _FILE.fullmatch(document)):
        return document.replace("_", " ")
    parts = re.sub(r"[-_]+", " ", re.sub(r"-s\b", "'s", file[1])).split()
    return " ".join(w if n and w in _SMALL_WORDS else w[0].upper() + w[1:] for n, w in enumerate(parts))


class _WordWeights:
    """Each stem weighs its inverse document frequency. Those that the corpus lacks share the last column.

    This is not BM25, because it stands in for an embedding: the margin and `similarity` need a cosine.
    """

    def __init__(self, texts: Sequence[str]) -> None:
        counts = Counter(word for text in texts for word in sorted(stems(text)))
        self._columns = {word: column for column, word in enumerate(counts)}
        self._weights = np.array([*(math.log(1 + len(texts) / count) for count in counts.values()), 1.0])

    def __call__(self, texts: Sequence[str]) -> Any:
        from scipy import sparse

        rows = [sorted({self._columns.get(word, len(self._columns)) for word in stems(t)}) for t in texts]
        values = [self._weights[row] / np.linalg.norm(self._weights[row]) for row in rows]
        columns, ends = [column for row in rows for column in row], np.cumsum([0, *map(len, rows)])
        return sparse.csr_array((np.concatenate(values), columns, ends), (len(rows), len(self._weights)))


def _dense(matrix: Any) -> np.ndarray:
    return np.asarray(matrix.toarray() if hasattr(matrix, "toarray") else matrix)


def open_library(documents: Corpus, split: str, embedding: Source | None) -> Library:
    """On the one thread that may run its model."""
    if not embedding:
        return on_worker(lambda: _shared_library(documents, split, None))
    require_extra("train", "An embedding model", "torch", "transformers")
    from spicegym.envs.retrieval.neural import Embedding

    return on_worker(
        lambda: _shared_library(documents, split, open_shared(Embedding, "embedding", embedding))
    )
