"""The bundled catalogue and goals of each level, which are the same in every process.

Changing one of the words that they are made of changes the tasks, and so needs a new id.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from random import Random
from typing import NamedTuple

from spicegym.envs.shop.catalogue import Catalogue, Goal, Product, Shelves
from spicegym.seeds import derive_seed
from spicegym.tasks import pick_split


class Department(NamedTuple):
    name: str
    kinds: str
    materials: str
    features: str
    sizes: str


DEPARTMENTS = (
    Department(
        "kitchen",
        "mug bowl plate pot pan jar cup tray",
        "glass steel clay stone copper plastic",
        "stackable, dishwasher safe, handmade, oven safe, lightweight, chip resistant",
        "small, medium, large, x-large",
    ),
    Department(
        "clothing",
        "shirt coat dress skirt vest jacket scarf robe",
        "cotton wool silk linen nylon velvet",
        "machine washable, slim fit, breathable, quick drying, lined, wrinkle free",
        "x-small, small, medium, large, x-large",
    ),
    Department(
        "furniture",
        "chair desk table shelf bench bed stool cabinet",
        "oak pine steel bamboo plastic maple",
        "foldable, easy assembly, scratch resistant, adjustable, heavy duty, stackable",
        "compact, standard, wide, extra wide",
    ),
    Department(
        "luggage",
        "bag wallet purse belt pouch case backpack strap",
        "leather canvas nylon cotton cork denim",
        "waterproof, lightweight, handmade, padded, recycled, stain resistant",
        "small, medium, large, x-large",
    ),
    Department(
        "home",
        "rug towel pillow blanket curtain mat sheet cushion",
        "cotton wool silk linen fleece hemp",
        "machine washable, reversible, extra soft, organic, fade resistant, handmade",
        "small, standard, long, extra long",
    ),
    Department(
        "decor",
        "lamp vase clock frame mirror statue lantern bell",
        "glass brass marble oak clay iron",
        "vintage, handmade, gift boxed, polished, engraved, wall mounted",
        "8 inch, 12 inch, 18 inch, 24 inch",
    ),
    Department(
        "garden",
        "bucket fence gate ladder basket barrel rake shovel",
        "steel cedar plastic bamboo iron copper",
        "weatherproof, heavy duty, lightweight, recycled, foldable, easy clean",
        "small, medium, large, x-large",
    ),
    Department(
        "toys",
        "ball doll train boat robot puzzle drum truck",
        "wooden plastic rubber tin foam paper",
        "washable, non toxic, hand painted, gift boxed, recycled, educational",
        "pack of 1, pack of 2, pack of 6, pack of 12",
    ),
)
_UNSEEN_DEPARTMENTS = (
    Department(
        "workshop",
        "hammer wrench chisel clamp mallet ruler funnel spade",
        "titanium chrome alloy carbon bronze zinc",
        "rustproof, ergonomic, magnetic, insulated, forged, low glare",
        "mini, short, regular, jumbo",
    ),
    Department(
        "footwear",
        "boot sandal slipper sneaker loafer clog moccasin glove",
        "suede felt mesh satin tweed vinyl",
        "cushioned, slip proof, vegan, thermal, reflective, stretchy",
        "junior, narrow, regular, roomy",
    ),
    Department(
        "music",
        "flute guitar violin banjo harp whistle rattle cello",
        "walnut rosewood birch spruce resin beech",
        "lacquered, left handed, pre tuned, carved, portable, inlaid",
        "child, student, travel, full",
    ),
)
COLORS = ("red", "blue", "green", "black", "white", "yellow", "pink", "brown")
SHADES = ("dark red", "dark green", "dark blue", "light blue")
BRANDS = ("Alderon", "Brimley", "Corvane", "Dunmore", "Elstow", "Farrowby", "Glenrock", "Harlin", "Ivesta")


LEVELS = (1, 2, 3)
_SHELF = 4
_PRODUCTS_OF_A_KIND = {2: 12, 3: 48}
_GOALS_FOR_A_PRODUCT = {2: 4, 3: 2}
_OPENINGS = ("Buy", "I need", "I am looking for", "Find me")
_UNSEEN_WORDINGS = (
    "Order one {} that is {}.",
    "Any {} will do, if it is {}.",
    "Wanted: one {}, which must be {}.",
)


def catalogue(level: int, split: str = "all") -> Catalogue:
    return _catalogue(level, split == "unseen")


@functools.cache
def _catalogue(level: int, is_unseen: bool) -> Catalogue:
    rng = Random(derive_seed("shop", level))
    departments = _UNSEEN_DEPARTMENTS if is_unseen else DEPARTMENTS
    kinds = [(department, kind) for department in departments for kind in department.kinds.split()]
    if level == 1:
        return Shelves([product for pair in kinds for product in _shelf(rng, *pair)])
    kinds *= _PRODUCTS_OF_A_KIND[level]
    numbers = rng.sample(range(1000, 10_000), len(kinds))
    return Catalogue([_product(rng, level, f"p{n}", *pair) for n, pair in zip(numbers, kinds, strict=True)])


@functools.cache
def goals(level: int, split: str, keeps_twins: bool = False) -> Sequence[Goal]:
    if split == "unseen":
        rng = Random(derive_seed("wordings", level))
        return [_reworded(goal, rng) for goal in _goals_in(catalogue(level, split), level)]
    if split != "all":
        chosen = pick_split(goals(level, "all"), split, key=lambda goal: goal.key)
        # Requests that name other features may want the very same purchase.
        trained = set(map(_purchase, goals(level, "train"))) if split == "test" and not keeps_twins else ()
        return [goal for goal in chosen if _purchase(goal) not in trained]
    return _goals_in(catalogue(level), level)


def _goals_in(shop: Catalogue, level: int) -> list[Goal]:
    rng, products = Random(derive_seed("goals", level)), shop.products
    if level == 1:
        return [_plain_goal(product, color) for product in products for color in product.options["color"]]
    drawn = [_goal(rng, level, product) for product in products for _ in range(_GOALS_FOR_A_PRODUCT[level])]
    return list({goal.key: goal for goal in drawn}.values())


def _reworded(goal: Goal, rng: Random) -> Goal:
    options = (f"size {value}" if name == "size" else value for name, value in goal.options.items())
    *others, last = *goal.attributes, *options
    asked = rng.choice(_UNSEEN_WORDINGS).format(goal.product.kind, f"{', '.join(others)} and {last}")
    limit = "" if goal.budget == math.inf else f" Spend ${goal.budget} or less."
    return replace(goal, instruction=asked + limit)


def _purchase(goal: Goal) -> tuple[str, ...]:
    return goal.product.id, *goal.options.values()


def _shelf(rng: Random, department: Department, kind: str) -> Iterator[Product]:
    category, options = (department.name, kind), {"color": tuple(rng.sample(COLORS, _SHELF))}
    for material in rng.sample(department.materials.split(), _SHELF):
        title = f"{material} {kind}"
        yield Product(title, title, kind, category, frozenset([kind]), (material,), options, price=0.0)


def _product(rng: Random, level: int, label: str, department: Department, kind: str) -> Product:
    material, brand = rng.choice(department.materials.split()), rng.choice(BRANDS)
    features = rng.sample(department.features.split(", "), 1 if level == 2 else 3)
    options = {"color": tuple(rng.sample(COLORS if level == 2 else COLORS + SHADES, rng.randint(3, 5)))}
    if level == 3:
        sizes = department.sizes.split(", ")
        options["size"] = tuple(sorted(rng.sample(sizes, rng.randint(2, 4)), key=sizes.index))
    return Product(
        id=label,
        title=f"{brand} {features[0]} {material} {kind}",
        kind=kind,
        category=(department.name, kind),
        nouns=frozenset([kind]),
        attributes=(*features, material),
        options=options,
        price=rng.randrange(500, 9000) / 100,
        description=f"This {kind} is from the {department.name} range by {brand}.",
    )


def _plain_goal(product: Product, color: str) -> Goal:
    return Goal(f"Buy a {color} {product.title}.", product, product.attributes, {"color": color})


def _goal(rng: Random, level: int, product: Product) -> Goal:
    *features, material = product.attributes
    features = rng.sample(features, rng.randint(level - 2, level - 1))
    options = {name: rng.choice(values) for name, values in product.options.items()}
    budget = 5 * math.ceil(product.price / 5) + rng.choice((0, 5, 10))
    thing = f"{', '.join(features)} {material} {product.kind}".strip()
    size = f", size {options['size']}" if "size" in options else ""
    instruction = (
        f"{rng.choice(_OPENINGS)} {'an' if thing[0] in 'aeiou' else 'a'} {thing} "
        f"in {options['color']}{size}, for at most ${budget}."
    )
    return Goal(instruction, product, (*features, material), options, budget)
