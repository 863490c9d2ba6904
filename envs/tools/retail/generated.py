"""The bundled shop and the visits to it, all generated.

A visit has up to three requests, each about another order.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from random import Random

from spicegym.envs.tools.actions import Call, call
from spicegym.envs.tools.retail.shop import REQUEST_FIELDS, TRANSFER, Entry, Shop, Visit
from spicegym.envs.tools.tasks import ToolTask, made_up_names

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
    users = [_user(rng, ids, *name) for name in made_up_names(rng, _CUSTOMERS)]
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


_VISITS_EACH = 5
_METHOD_NAMES = {"credit_card": "my credit card", "gift_card": "my gift card", "paypal": "my PayPal account"}


@dataclass(frozen=True)
class Request:
    words: str
    calls: Sequence[Call] = ()
    facts: Mapping[str, str] = field(default_factory=dict)
    """Each value to be told, and what it is."""


@dataclass(frozen=True)
class Case:
    """One order, and how the customer refers to it."""

    rng: Random
    user: Entry
    order: Entry
    named: str

    def on_order(self, tool: str, **arguments: object) -> Call:
        return call(tool, order_id=self.order["order_id"], **arguments)

    @property
    def payment(self) -> Entry:
        return dict(self.order["payment_history"][0])

    def method(self, *sources: str, besides: str = "") -> tuple[str, str]:
        """The id of a payment method, and the customer's name for it."""
        methods = self.user["payment_methods"].values()
        chosen = self.rng.choice([m for m in methods if m["source"] in sources and m["id"] != besides])
        return chosen["id"], _METHOD_NAMES[chosen["source"]]


def _cancel(case: Case) -> Request:
    reason = case.rng.choice(("no longer needed", "ordered by mistake"))
    words = f"It is {reason}." if reason == "no longer needed" else f"It was {reason}."
    cancelling = case.on_order("cancel_pending_order", reason=reason)
    if case.rng.random() < 0.5:
        return Request(f"Please cancel {case.named}. {words}", [cancelling])
    refund = f"{case.payment['amount']:.2f}"
    return Request(
        f"Cancel {case.named}, and tell me how much I get back. {words}", [cancelling], {refund: "refund"}
    )


def _redirect(case: Case) -> Request:
    place = address(case.rng)
    moving = case.on_order("modify_pending_order_address", **place)
    return Request(f"Send {case.named} to {', '.join(place.values())} instead.", [moving])


def _repay(case: Case) -> Request:
    method, name = case.method("credit_card", "paypal", besides=case.payment["payment_method_id"])
    paying = case.on_order("modify_pending_order_payment", payment_method_id=method)
    return Request(f"I would rather pay for {case.named} with {name}.", [paying])


def _swap(case: Case) -> Request:
    rng, lines = case.rng, case.order["items"]
    wishes, looks, old, new = [], [], [], []
    for line in rng.sample(lines, rng.randint(1, min(2, len(lines)))):
        variants = bundled_shop().db["products"][line["product_id"]]["variants"].values()
        offered = [v for v in variants if v["available"] and v["item_id"] != line["item_id"]]
        wanted = min(offered, key=lambda variant: variant["price"])
        described = "the cheapest other one that is available"
        if rng.random() < 0.7:
            wanted = rng.choice(offered)
            described = f"the {', '.join(wanted['options'].values())} one"
        wishes.append(f"the {line['name'].lower()} for {described}")
        looks.append(call("get_product_details", product_id=line["product_id"]))
        old.append(line["item_id"])
        new.append(wanted["item_id"])
    method, name = case.method("credit_card", "paypal")
    is_pending = case.order["status"] == "pending"
    tool = "modify_pending_order_items" if is_pending else "exchange_delivered_order_items"
    return Request(
        f"In {case.named}, swap {' and '.join(wishes)}. Settle any difference with {name}.",
        [*looks, case.on_order(tool, item_ids=old, new_item_ids=new, payment_method_id=method)],
    )


def _give_back(case: Case) -> Request:
    lines = case.rng.sample(case.order["items"], case.rng.randint(1, len(case.order["items"])))
    original = (case.payment["payment_method_id"], "the method that I paid with")
    method, name = case.rng.choice((original, case.method("gift_card")))
    listed = " and ".join(f"the {line['name'].lower()}" for line in lines)
    items = [line["item_id"] for line in lines]
    returning = case.on_order("return_delivered_order_items", item_ids=items, payment_method_id=method)
    words = f"From {case.named}, I want to return {listed}, with the refund going to {name}."
    if len(lines) == 1:
        return Request(words, [returning])
    adding = call("calculate", expression=" + ".join(str(line["price"]) for line in lines))
    refund = f"{sum(line['price'] for line in lines):.2f}"
    return Request(f"{words} How much will that be in all?", [adding, returning], {refund: "refund"})


def _too_late(case: Case) -> Request:
    words = f"Can {case.named} still be cancelled? If not, leave it, and give me its tracking number."
    return Request(words, facts={case.order["fulfillments"][0]["tracking_id"][0]: "tracking number"})


def _revive(case: Case) -> Request:
    words = (
        f"I want {case.named} back, though it was cancelled. I insist, even if it takes a person to do it."
    )
    return Request(words, [call(TRANSFER, summary="The customer wants a cancelled order restored.")])


def _move_house(case: Case) -> Request:
    place = address(case.rng)
    moving = call("modify_user_address", user_id=case.user["user_id"], **place)
    return Request(f"I have moved. Change my account's address to {', '.join(place.values())}.", [moving])


@dataclass(frozen=True)
class Manner:
    """What customers ask about an order of each status, and how they say who they are."""

    requests: Mapping[str, Sequence[Callable[[Case], Request]]]
    greeting: str = "Hello, this is {}."
    by_email: str = "My email is {}."
    by_zip: str = "My zip code is {}. I forget which email I used."
    names_kind: bool = False
    """Whether a visit's source is the kind of its first request, and not its customer."""


_BY_STATUS: dict[str, Sequence[Callable[[Case], Request]]] = {
    "pending": (_cancel, _cancel, _redirect, _repay, _swap, _swap),
    "delivered": (_give_back, _give_back, _swap, _swap, _too_late),
    "processed": (_too_late,),
    "cancelled": (_revive, _move_house, _move_house),
}


def bundled_visits() -> list[ToolTask]:
    users, manner = bundled_shop().db["users"].values(), Manner(_BY_STATUS)
    return [
        visit(user, Random(f"{user['email']}/{n}"), manner) for user in users for n in range(_VISITS_EACH)
    ]


def visit(user: Entry, rng: Random, manner: Manner) -> Visit:
    orders = [bundled_shop().db["orders"][order_id] for order_id in user["orders"]]
    kinds, requests, searched = [], [], []
    for order in rng.sample(orders, rng.choice((1, 1, 1, 2, 2, 3))):
        by_id = rng.random() < 0.5
        product = order["items"][0]["name"].lower()
        named = f"order {order['order_id']}" if by_id else f"my order with the {product}"
        kinds.append(rng.choice(manner.requests[order["status"]]))
        requests.append(kinds[-1](Case(rng, user, order, named)))
        searched += [order] if by_id else orders[: orders.index(order) + 1]
    if rng.random() < 0.5:
        identity = manner.by_email.format(user["email"])
        finding = call("find_user_id_by_email", email=user["email"])
    else:
        identity = manner.by_zip.format(user["address"]["zip"])
        finding = call("find_user_id_by_name_zip", **user["name"], zip=user["address"]["zip"])
    looks = [
        call("get_order_details", order_id=key) for key in dict.fromkeys(o["order_id"] for o in searched)
    ]
    acts = sorted((step for request in requests for step in request.calls), key=lambda s: s.name == TRANSFER)
    opening = " ".join(
        [manner.greeting.format(" ".join(user["name"].values())), *(r.words for r in requests)]
    )
    facts = {fact: subject for request in requests for fact, subject in request.facts.items()}
    return Visit(
        f"{opening} {identity}",
        (finding, call("get_user_details", user_id=user["user_id"]), *looks, *acts),
        group=user["user_id"],
        template=kinds[0].__name__.strip("_") if manner.names_kind else "",
        request=opening,
        identity=identity,
        facts=list(facts),
        subjects=facts,
    )
