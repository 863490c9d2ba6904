"""The bundled shop. Every product, customer and order in it is generated."""

import functools
import itertools
from collections.abc import Iterator
from random import Random

from spicegym.envs.tools.people import names
from spicegym.envs.tools.retail.database import REQUEST_FIELDS, Entry
from spicegym.envs.tools.retail.shop import Shop

POLICY = """\
You serve one customer of an online shop.
- First identify them, by email or by name and zip code. Act only on their own account and orders.
- Before a change, say what it is, naming the order, and ask them to confirm. Make it only after a yes.
- A pending order can be cancelled, or have its address, payment method or items changed. A delivered order \
can have items returned or exchanged. Nothing else can be done to an order.
- An item can be swapped only for an available variant of the same product. Put all of an order's items in \
one call, as there is no second.
- Answer questions from the records, with exact figures.
- If a request cannot be met and the customer insists, transfer them to a person.
- When everything is done, ask whether there is anything else."""

_CUSTOMERS = 150
_COLOURS = ("black", "blue", "green", "red")
_PRODUCTS = {
    "Armchair": ("cover", ("linen", "velvet")),
    "Bicycle Helmet": ("size", ("small", "large")),
    "Coffee Grinder": ("drive", ("manual", "electric")),
    "Doormat": ("material", ("coir", "rubber")),
    "Fountain Pen": ("nib", ("fine", "broad")),
    "Frying Pan": ("material", ("iron", "steel")),
    "Hammock": ("size", ("single", "double")),
    "Lantern": ("power", ("solar", "battery")),
    "Raincoat": ("length", ("short", "long")),
    "Sleeping Bag": ("filling", ("down", "synthetic")),
    "Teapot": ("material", ("clay", "porcelain")),
    "Watering Can": ("material", ("zinc", "plastic")),
}
_STREETS = ("Anchor Road", "Beacon Street", "Canal Lane", "Mill Avenue", "Orchard Drive", "Signal Road")
_TOWNS = (("Avonlea", "OR"), ("Corvale", "NM"), ("Dunmere", "VT"), ("Farhaven", "ME"), ("Glenport", "WI"))
_STATUSES = ("pending", "pending", "delivered", "delivered", "processed", "cancelled")


@functools.cache
def bundled_shop() -> Shop:
    rng = Random("shop")
    ids = map(str, rng.sample(range(1_000_000, 10_000_000), 4000))
    products = [_product(rng, ids, name) for name in _PRODUCTS]
    users = [_user(rng, ids, *name) for name in names(rng, _CUSTOMERS)]
    orders = []
    for user in users:
        # No product is in two of a customer's orders, so naming it names the order.
        unbought = iter(rng.sample(products, len(products)))
        for status in rng.sample(_STATUSES, 4):
            orders.append(_order(rng, ids, user, status, list(itertools.islice(unbought, rng.randint(1, 3)))))
            user["orders"].append(orders[-1]["order_id"])
    db = {
        "products": {product["product_id"]: product for product in products},
        "users": {user["user_id"]: user for user in users},
        "orders": {order["order_id"]: order for order in orders},
    }
    return Shop(db, POLICY)


def address(rng: Random) -> dict[str, str]:
    city, state = rng.choice(_TOWNS)
    return {
        "address1": f"{rng.randrange(1, 400)} {rng.choice(_STREETS)}",
        "address2": f"Unit {rng.randrange(1, 90)}",
        "city": city,
        "state": state,
        "country": "USA",
        "zip": str(rng.randrange(10_000, 100_000)),
    }


def _product(rng: Random, ids: Iterator[str], name: str) -> Entry:
    (feature, kinds), cents = _PRODUCTS[name], rng.randrange(2000, 30_000)
    options = [{"colour": colour, feature: kind} for colour in _COLOURS for kind in kinds]
    sold_out = rng.sample(options, 2)
    variants = [
        {
            "item_id": next(ids),
            "options": chosen,
            "available": chosen not in sold_out,
            "price": (cents + extra) / 100,
        }
        for chosen, extra in zip(options, rng.sample(range(2500), len(options)), strict=True)
    ]
    return {"name": name, "product_id": next(ids), "variants": {v["item_id"]: v for v in variants}}


def _user(rng: Random, ids: Iterator[str], first: str, last: str) -> Entry:
    methods: list[Entry] = [
        {"source": "credit_card", "brand": "visa", "last_four": str(rng.randrange(1000, 10_000))},
        {"source": "gift_card", "balance": float(rng.randrange(5, 200))},
        {"source": "paypal"},
    ]
    methods = [{**method, "id": f"{method['source']}_{next(ids)}"} for method in methods]
    return {
        "user_id": f"{first}_{last}_{rng.randrange(1000, 10_000)}".lower(),
        "name": {"first_name": first, "last_name": last},
        "address": address(rng),
        "email": f"{first}.{last}{rng.randrange(100, 1000)}@example.com".lower(),
        "payment_methods": {method["id"]: method for method in methods},
        "orders": [],
    }


def _order(rng: Random, ids: Iterator[str], user: Entry, status: str, products: list[Entry]) -> Entry:
    lines = []
    for product in products:
        variant = rng.choice(list(product["variants"].values()))
        details = {key: variant[key] for key in ("item_id", "price", "options")}
        lines.append({"name": product["name"], "product_id": product["product_id"], **details})
    paid = {
        "amount": round(sum(line["price"] for line in lines), 2),
        "payment_method_id": rng.choice(list(user["payment_methods"])),
    }
    parcel = {"tracking_id": [f"55{next(ids)}"], "item_ids": [line["item_id"] for line in lines]}
    kinds = ("payment", "refund") if status == "cancelled" else ("payment",)
    return {
        "order_id": f"#W{next(ids)}",
        "user_id": user["user_id"],
        "address": user["address"],
        "items": lines,
        "status": status,
        "fulfillments": [parcel] if status in ("processed", "delivered") else [],
        "payment_history": [{"transaction_type": kind, **paid} for kind in kinds],
        **dict.fromkeys(REQUEST_FIELDS),
    }
