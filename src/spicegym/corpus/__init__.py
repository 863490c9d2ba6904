"""Documents in any common format, cut into passages."""

from spicegym.corpus.index import Passage
from spicegym.corpus.reader import Corpus, open_corpus

__all__ = ["Corpus", "Passage", "open_corpus"]
