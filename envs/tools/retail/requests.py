"""Generated visits to the bundled shop. A visit has up to three requests, each about another order."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from random import Random

from spicegym.envs.tools.actions import Call, call
from spicegym.envs.tools.retail.database import Entry
from spicegym.envs.tools.retail.generated import address, bundled_shop
from spicegym.envs.tools.retail.shop import TRANSFER, Visit
from spicegym.envs.tools.tasks import ToolTask, distinct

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
    reason, words = case.rng.choice(
        (
            ("no longer needed", "It is no longer needed."),
            ("ordered by mistake", "It was ordered by mistake."),
        )
    )
    cancelling = call("cancel_pending_order", order_id=case.order["order_id"], reason=reason)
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


_BY_STATUS: dict[str, Sequence[Callable[[Case], Request]]] = {
    "pending": (_cancel, _cancel, _redirect, _repay, _swap, _swap),
    "delivered": (_give_back, _give_back, _swap, _swap, _too_late),
    "processed": (_too_late,),
    "cancelled": (_revive, _move_house, _move_house),
}


def generate() -> list[ToolTask]:
    users = bundled_shop().db["users"].values()
    return distinct(
        [_visit(user, Random(f"{user['email']}/{n}")) for user in users for n in range(_VISITS_EACH)]
    )


def _visit(user: Entry, rng: Random) -> Visit:
    orders = [bundled_shop().db["orders"][order_id] for order_id in user["orders"]]
    requests, searched = [], []
    for order in rng.sample(orders, rng.choice((1, 1, 1, 2, 2, 3))):
        by_id = rng.random() < 0.5
        named = (
            f"order {order['order_id']}"
            if by_id
            else f"my order with the {order['items'][0]['name'].lower()}"
        )
        requests.append(rng.choice(_BY_STATUS[order["status"]])(Case(rng, user, order, named)))
        searched += [order] if by_id else orders[: orders.index(order) + 1]
    if rng.random() < 0.5:
        identity, finding = (
            f"My email is {user['email']}.",
            call("find_user_id_by_email", email=user["email"]),
        )
    else:
        identity = f"My zip code is {user['address']['zip']}. I forget which email I used."
        finding = call("find_user_id_by_name_zip", **user["name"], zip=user["address"]["zip"])
    looks = [
        call("get_order_details", order_id=key) for key in dict.fromkeys(o["order_id"] for o in searched)
    ]
    acts = sorted((step for request in requests for step in request.calls), key=lambda s: s.name == TRANSFER)
    opening = " ".join([f"Hello, this is {' '.join(user['name'].values())}.", *(r.words for r in requests)])
    facts = {fact: subject for request in requests for fact, subject in request.facts.items()}
    return Visit(
        f"{opening} {identity}",
        (finding, call("get_user_details", user_id=user["user_id"]), *looks, *acts),
        group=user["user_id"],
        request=opening,
        identity=identity,
        facts=list(facts),
        subjects=facts,
    )
