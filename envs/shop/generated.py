"""The bundled catalogue and goals of each level, which are the same in every process."""

import functools
import math
from collections.abc import Iterator, Sequence
from random import Random

from spicegym.envs.shop.catalogue import Catalogue, Product, Shelves
from spicegym.envs.shop.goals import Goal
from spicegym.envs.shop.vocabulary import BRANDS, COLORS, DEPARTMENTS, SHADES, Department
from spicegym.seeds import derive_seed
from spicegym.tasks import pick_split

LEVELS = (1, 2, 3)
_SHELF = 4
_PRODUCTS_OF_A_KIND = {2: 12, 3: 48}
_GOALS_FOR_A_PRODUCT = {2: 4, 3: 2}
_OPENINGS = ("Buy", "I need", "I am looking for", "Find me")


@functools.cache
def catalogue(level: int) -> Catalogue:
    dice = Random(derive_seed("shop", level))
    kinds = [(department, kind) for department in DEPARTMENTS for kind in department.kinds.split()]
    if level == 1:
        return Shelves([product for pair in kinds for product in _shelf(dice, *pair)])
    kinds *= _PRODUCTS_OF_A_KIND[level]
    numbers = dice.sample(range(1000, 10_000), len(kinds))
    return Catalogue([_product(dice, level, f"p{n}", *pair) for n, pair in zip(numbers, kinds, strict=True)])


@functools.cache
def goals(level: int, split: str, keeps_twins: bool = False) -> Sequence[Goal]:
    if split != "all":
        side = pick_split(goals(level, "all"), split, key=lambda goal: goal.key)
        # Requests that name other features may want the very same purchase.
        trained = set(map(_purchase, goals(level, "train"))) if split == "test" and not keeps_twins else ()
        return [goal for goal in side if _purchase(goal) not in trained]
    dice, products = Random(derive_seed("goals", level)), catalogue(level).products
    if level == 1:
        return [_plain_goal(product, color) for product in products for color in product.options["color"]]
    drawn = [_goal(dice, level, product) for product in products for _ in range(_GOALS_FOR_A_PRODUCT[level])]
    return list({goal.key: goal for goal in drawn}.values())


def _purchase(goal: Goal) -> tuple[str, ...]:
    return goal.product.id, *goal.options.values()


def _shelf(dice: Random, department: Department, kind: str) -> Iterator[Product]:
    category, options = (department.name, kind), {"color": tuple(dice.sample(COLORS, _SHELF))}
    for material in dice.sample(department.materials.split(), _SHELF):
        title = f"{material} {kind}"
        yield Product(title, title, kind, category, frozenset([kind]), (material,), options, price=0.0)


def _product(dice: Random, level: int, label: str, department: Department, kind: str) -> Product:
    material, brand = dice.choice(department.materials.split()), dice.choice(BRANDS)
    features = dice.sample(department.features.split(", "), 1 if level == 2 else 3)
    options = {"color": tuple(dice.sample(COLORS if level == 2 else COLORS + SHADES, dice.randint(3, 5)))}
    if level == 3:
        sizes = department.sizes.split(", ")
        options["size"] = tuple(sorted(dice.sample(sizes, dice.randint(2, 4)), key=sizes.index))
    return Product(
        id=label,
        title=f"{brand} {features[0]} {material} {kind}",
        kind=kind,
        category=(department.name, kind),
        nouns=frozenset([kind]),
        attributes=(*features, material),
        options=options,
        price=dice.randrange(500, 9000) / 100,
        description=f"This {kind} is from the {department.name} range by {brand}.",
    )


def _plain_goal(product: Product, color: str) -> Goal:
    return Goal(f"Buy a {color} {product.title}.", product, product.attributes, {"color": color})


def _goal(dice: Random, level: int, product: Product) -> Goal:
    *features, material = product.attributes
    features = dice.sample(features, dice.randint(level - 2, level - 1))
    options = {name: dice.choice(values) for name, values in product.options.items()}
    budget = 5 * math.ceil(product.price / 5) + dice.choice((0, 5, 10))
    thing = f"{', '.join(features)} {material} {product.kind}".strip()
    size = f", size {options['size']}" if "size" in options else ""
    instruction = (
        f"{dice.choice(_OPENINGS)} {'an' if thing[0] in 'aeiou' else 'a'} {thing} "
        f"in {options['color']}{size}, for at most ${budget}."
    )
    return Goal(instruction, product, (*features, material), options, budget)
