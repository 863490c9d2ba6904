"""The unseen split: the bundled shop with four more tools, and other requests from its test customers."""

import functools
from collections.abc import Callable
from random import Random

from spicegym.envs.tools.actions import call
from spicegym.envs.tools.retail import generated
from spicegym.envs.tools.retail.generated import Case, Request
from spicegym.envs.tools.retail.shop import TRANSFER, Entry, Shop, find
from spicegym.envs.tools.tasks import ToolTask, in_split
from spicegym.envs.tools.toolbox import State

_VISITS_EACH = 6


def get_invoice(db: State, order_id: str) -> Entry:
    """An order's invoice number, and the tax in its price."""
    return find(db, "invoices", order_id)


def track_parcel(db: State, tracking_id: str) -> Entry:
    """A parcel's carrier, and the code for collecting it."""
    return find(db, "parcels", tracking_id)


def quote_repair(db: State, item_id: str) -> Entry:
    """What it costs to have an item mended."""
    return find(db, "repairs", item_id)


def list_pickup_points(db: State) -> list[Entry]:
    """The addresses at which orders can be collected."""
    return list(db["pickup_points"].values())


@functools.cache
def shop() -> Shop:
    db, rng = generated.bundled_shop().db, Random("unseen shop")
    numbers = map(str, rng.sample(range(100_000, 1_000_000), 2 * len(db["orders"])))
    parcels = (each["tracking_id"][0] for order in db["orders"].values() for each in order["fulfillments"])
    items = (key for product in db["products"].values() for key in product["variants"])
    tables = {
        "invoices": {
            key: {"number": next(numbers), "tax": round(order["payment_history"][0]["amount"] / 11, 2)}
            for key, order in db["orders"].items()
        },
        "parcels": {key: {"carrier": "Swift Post", "collection_code": next(numbers)} for key in parcels},
        "repairs": {key: {"cost": rng.randrange(500, 1900) / 100} for key in items},
        "pickup_points": {place["city"]: place for place in (generated.address(rng) for _ in range(20))},
    }
    return Shop(db | tables, generated.POLICY, (get_invoice, track_parcel, quote_repair, list_pickup_points))


def _asking(words: str, look: Callable[..., Entry], key: str, field: str, subject: str) -> Request:
    value = look(shop().db, key)[field]
    fact = f"{value:.2f}" if isinstance(value, float) else value
    return Request(words, [call(look.__name__, key)], {fact: subject})


def _invoice_number(case: Case) -> Request:
    words = f"My accountant is after the invoice number of {case.named}."
    return _asking(words, get_invoice, case.order["order_id"], "number", "invoice number")


def _tax(case: Case) -> Request:
    return _asking(
        f"How much tax was in the price of {case.named}?", get_invoice, case.order["order_id"], "tax", "tax"
    )


def _collection_code(case: Case) -> Request:
    words, parcel = f"Which code do I need to collect {case.named}?", case.order["fulfillments"][0]
    return _asking(words, track_parcel, parcel["tracking_id"][0], "collection_code", "collection code")


def _repair(case: Case) -> Request:
    line = case.rng.choice(case.order["items"])
    words = (
        f"I damaged the {line['name'].lower()} from {case.named}. Just tell me what mending it would cost."
    )
    return _asking(words, quote_repair, line["item_id"], "cost", "cost of the repair")


def _pick_up(case: Case) -> Request:
    place = case.rng.choice(list_pickup_points(shop().db))
    words = f"Nobody will be home, so have {case.named} delivered to your pickup point in {place['city']}."
    return Request(
        words, [call("list_pickup_points"), case.on_order("modify_pending_order_address", **place)]
    )


def _over_budget(case: Case) -> Request:
    paid = case.payment["amount"]
    limit = round(paid * case.rng.choice((0.7, 0.9, 1.1)))
    words = (
        f"If {case.named} came to over ${limit}, then I placed it by mistake, so call it off. "
        "Otherwise keep it, and give me its exact total."
    )
    if paid > limit:
        return Request(words, [case.on_order("cancel_pending_order", reason="ordered by mistake")])
    return Request(words, facts={f"{paid:.2f}": "total"})


def _recolour(case: Case) -> Request:
    line = case.rng.choice(case.order["items"])
    variants = shop().db["products"][line["product_id"]]["variants"].values()
    alike = (v for v in variants if v["options"] | {"colour": line["options"]["colour"]} == line["options"])
    wanted = case.rng.choice([v for v in alike if v["available"] and v["item_id"] != line["item_id"]])
    method, name = case.method("credit_card", "paypal")
    tool = (
        "modify_pending_order_items"
        if case.order["status"] == "pending"
        else "exchange_delivered_order_items"
    )
    swap = case.on_order(
        tool, item_ids=[line["item_id"]], new_item_ids=[wanted["item_id"]], payment_method_id=method
    )
    return Request(
        f"Could the {line['name'].lower()} in {case.named} be {wanted['options']['colour']}, "
        f"and otherwise the same? Use {name} if the price changes.",
        [call("get_product_details", product_id=line["product_id"]), swap],
    )


def _return_dearest(case: Case) -> Request:
    line, (method, name) = max(case.order["items"], key=lambda line: line["price"]), case.method("gift_card")
    returning = case.on_order(
        "return_delivered_order_items", item_ids=[line["item_id"]], payment_method_id=method
    )
    return Request(f"Take back whichever item cost most in {case.named}, and credit {name}.", [returning])


def _reroute(case: Case) -> Request:
    words = f"Even if it has been sent, I insist that {case.named} goes to another address."
    return Request(words, [call(TRANSFER, summary="The customer wants a sent order rerouted.")])


_MANNER = generated.Manner(
    {
        "pending": (_pick_up, _over_budget, _over_budget, _recolour),
        "delivered": (_return_dearest, _return_dearest, _recolour, _recolour, _repair),
        "processed": (_collection_code, _reroute),
        "cancelled": (_invoice_number, _tax),
    },
    "Good morning, {} here.",
    "You have me down as {}.",
    "Try my name, with the zip code {}.",
    names_kind=True,
)


def visits() -> list[ToolTask]:
    customers = dict.fromkeys(visit.group for visit in in_split(generated.bundled_visits(), "test"))
    rngs = ((key, Random(f"unseen/{key}/{n}")) for key in customers for n in range(_VISITS_EACH))
    return [generated.visit(shop().db["users"][key], rng, _MANNER) for key, rng in rngs]
