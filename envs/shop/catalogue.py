"""Products, and searching them."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

MAX_HITS = 50
_SATURATION, _LENGTH_WEIGHT = 1.2, 0.75  # BM25's k1 and b


def words(text: str) -> list[str]:
    return re.findall(r"\w+(?:[-'.]\w+)*", text.casefold())


@dataclass(frozen=True, eq=False)
class Product:
    id: str
    title: str
    kind: str
    """What WebShop calls the product's query, such as "mug"."""
    category: tuple[str, ...]
    nouns: frozenset[str]
    """The words of the title that say what the thing is."""
    attributes: tuple[str, ...]
    options: Mapping[str, tuple[str, ...]]
    price: float
    description: str = ""


class Catalogue:
    """Ranks by BM25 over titles, attributes and descriptions. Ties keep the catalogue's order."""

    def __init__(self, products: Sequence[Product]) -> None:
        self.products = products
        self.by_id = {product.id: product for product in products}
        texts = [words(" ".join([p.title, *p.attributes, p.description])) for p in products]
        mean_length = max(sum(map(len, texts)) / len(texts), 1)
        postings = defaultdict[str, dict[int, float]](dict)
        for row, text in enumerate(texts):
            damping = _SATURATION * (1 - _LENGTH_WEIGHT + _LENGTH_WEIGHT * len(text) / mean_length)
            for word, count in Counter(text).items():
                postings[word][row] = count / (count + damping)
        self._postings = {
            word: (np.array([*rows]), np.array([*rows.values()]) * _rarity(len(rows), len(texts)))
            for word, rows in postings.items()
        }

    def search(self, query: str) -> list[Product]:
        scores = np.zeros(len(self.products))
        for word in dict.fromkeys(words(query)):
            if word in self._postings:
                rows, weights = self._postings[word]
                scores[rows] += weights
        found = np.flatnonzero(scores)
        return [self.products[row] for row in found[np.argsort(-scores[found], kind="stable")[:MAX_HITS]]]


class Shelves(Catalogue):
    """Lists the first kind that a query names, unranked, so that the order says nothing of the goal."""

    def search(self, query: str) -> list[Product]:
        kinds = {product.kind for product in self.products}
        kind = next((word for word in words(query) if word in kinds), None)
        return [product for product in self.products if product.kind == kind]


def _rarity(holders: int, total: int) -> float:
    return math.log(1 + (total - holders + 0.5) / (holders + 0.5))
