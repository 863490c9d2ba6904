"""Products and the search among them, what a shopper wants, and WebShop's reward for a purchase."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from spicegym.envs.retrieval.index import BM25, best_first

MAX_HITS = 50


def words(text: str) -> list[str]:
    """Unlike in `spicegym.text`, "x-large" and "2.5" are one word each, as a search must give them back."""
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
        self._index = BM25([words(" ".join([p.title, *p.attributes, p.description])) for p in products])

    def search(self, query: str) -> list[Product]:
        scores = self._index.scores(words(query))
        hits = itertools.islice(best_first(scores), min(MAX_HITS, int(np.count_nonzero(scores))))
        return [self.products[row] for row in hits]


class Shelves(Catalogue):
    """Lists the first kind that a query names, unranked, so that the order says nothing of the goal."""

    def __init__(self, products: Sequence[Product]) -> None:
        # With no index, the default shop does not wait for bm25s to load.
        self.products, self.by_id = products, {product.id: product for product in products}

    def search(self, query: str) -> list[Product]:
        kinds = {product.kind for product in self.products}
        kind = next((word for word in words(query) if word in kinds), None)
        return [product for product in self.products if product.kind == kind]


@dataclass(frozen=True, eq=False)
class Goal:
    instruction: str
    product: Product
    """One product that meets the goal. Any other that meets it earns as much."""
    attributes: tuple[str, ...]
    options: Mapping[str, str]
    budget: float = math.inf

    @property
    def key(self) -> str:
        """Goals that differ only in wording or budget stay in one split."""
        wanted = [*sorted(self.attributes), *sorted(self.options.values())]
        return "|".join([self.product.kind or self.product.id, *wanted])


def grade(goal: Goal, bought: Product, chosen: Mapping[str, str]) -> tuple[float, dict[str, float]]:
    """The reward, and its parts as shares from 0 to 1. Matching is exact, where WebShop's is fuzzy."""
    attributes = sum(has_attribute(bought, attribute) for attribute in goal.attributes)
    options = sum(chosen.get(name) == value for name, value in goal.options.items())
    affordable, kind = bought.price <= goal.budget, type_match(goal.product, bought)
    parts = {
        "type": kind,
        "attributes": attributes / len(goal.attributes) if goal.attributes else 1.0,
        "options": options / len(goal.options) if goal.options else 1.0,
        "price": float(affordable),
    }
    return kind * (attributes + options + affordable) / (len(goal.attributes) + len(goal.options) + 1), parts


def has_attribute(product: Product, attribute: str) -> bool:
    phrase = f" {' '.join(words(attribute))} "
    texts = (product.title, product.description)
    return attribute in product.attributes or any(phrase in f" {' '.join(words(text))} " for text in texts)


def type_match(wanted: Product, bought: Product) -> float:
    if wanted is bought:
        return 1.0
    shared = len(wanted.nouns & bought.nouns) / len(wanted.nouns) if wanted.nouns else 0.2
    if shared < 0.1:
        return 0.1 if shared else 0.0
    same_kind = bool(wanted.kind) and wanted.kind == bought.kind
    same_category = len(set(wanted.category) & set(bought.category)) >= 2
    return 1.0 if shared > 0.2 or same_kind or same_category else 0.5
