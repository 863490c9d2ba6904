"""What a shopper wants, and WebShop's reward for a purchase, with exact matching in place of fuzzy."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from spicegym.envs.shop.catalogue import Product, words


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
        """Goals that differ only in wording or budget stay on one side of the split."""
        wanted = [*sorted(self.attributes), *sorted(self.options.values())]
        return "|".join([self.product.kind or self.product.id, *wanted])


def grade(goal: Goal, bought: Product, chosen: Mapping[str, str]) -> tuple[float, dict[str, float]]:
    """The reward, and its parts as shares from 0 to 1."""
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
