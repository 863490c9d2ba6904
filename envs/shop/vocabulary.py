"""The words that generated products are made of. Changing one changes the tasks, and so needs a new id."""

from typing import NamedTuple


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
COLORS = ("red", "blue", "green", "black", "white", "yellow", "pink", "brown")
SHADES = ("dark red", "dark green", "dark blue", "light blue")
BRANDS = ("Alderon", "Brimley", "Corvane", "Dunmore", "Elstow", "Farrowby", "Glenrock", "Harlin", "Ivesta")
