"""A shop: its records as tau2 publishes them, the tools that read and write them, and a customer's visit."""

import copy
import functools
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from spicegym.containers import ToolError
from spicegym.envs.tools.actions import Call
from spicegym.envs.tools.calc.tools import evaluate
from spicegym.envs.tools.tasks import ToolTask
from spicegym.envs.tools.toolbox import State
from spicegym.envs.tools.world import World, submit

Database = dict[str, Any]
Entry = dict[str, Any]


ADDRESS_FIELDS = ("address1", "address2", "city", "state", "country", "zip")
REQUEST_FIELDS = (
    *("cancel_reason", "exchange_items", "exchange_new_items", "exchange_payment_method_id"),
    *("exchange_price_difference", "return_items", "return_payment_method_id"),
)
"""What every order has, as null, until a request fills it in."""

_SHORT_FORMS = {
    "apartment": "apt",
    "avenue": "ave",
    "drive": "dr",
    "lane": "ln",
    "road": "rd",
    "street": "st",
    "suite": "ste",
}
_USA = ("us", "u s", "u s a", "united states", "united states of america")


def _shallow_copy(db: Database) -> Database:
    """Enough for an episode, since a record is copied by `_editable` before it is written to."""
    return {name: dict(table) for name, table in db.items()}


def find(db: Database, table: str, key: str) -> Entry:
    if key not in db[table]:
        raise ToolError(f"There is no {table.removesuffix('s')} with the id {key!r:.60}.")
    entry: Entry = db[table][key]
    return entry


def _editable(db: Database, table: str, key: str) -> Entry:
    entry = db[table][key] = copy.deepcopy(find(db, table, key))
    return entry


def _comparable(key: str, value: Any) -> Any:
    """Drops what an agent cannot be expected to match: an address's spelling, and the order of lines."""
    if key in ADDRESS_FIELDS and isinstance(value, str):
        words = " ".join(_SHORT_FORMS.get(word, word) for word in re.findall(r"\w+", value.casefold()))
        return "usa" if key == "country" and words in _USA else words
    return sorted(value, key=lambda line: line["item_id"]) if key == "items" else value


# The tools that change nothing.


def find_user_id_by_email(db: State, email: str) -> str:
    """Identify a customer by email."""
    for user_id, user in db["users"].items():
        if user["email"].lower() == email.lower():
            return str(user_id)
    raise ToolError("No customer has that email.")


def find_user_id_by_name_zip(db: State, first_name: str, last_name: str, zip: str) -> str:
    """Identify a customer by name and zip code."""
    wanted = (first_name.lower(), last_name.lower(), zip)
    for user_id, user in db["users"].items():
        name = user["name"]
        if (name["first_name"].lower(), name["last_name"].lower(), user["address"]["zip"]) == wanted:
            return str(user_id)
    raise ToolError("No customer has that name and zip code.")


def get_user_details(db: State, user_id: str) -> Entry:
    """A customer's address, payment methods and order ids."""
    return find(db, "users", user_id)


def get_order_details(db: State, order_id: str) -> Entry:
    """An order's status, items, parcels and payments. Its id starts with #W."""
    return find(db, "orders", order_id)


def get_product_details(db: State, product_id: str) -> Entry:
    """A product's variants, each with its own item id."""
    return find(db, "products", product_id)


def get_item_details(db: State, item_id: str) -> Entry:
    """One variant."""
    for product in db["products"].values():
        if item_id in product["variants"]:
            return dict(product["variants"][item_id])
    raise ToolError(f"There is no item with the id {item_id!r:.60}.")


def list_all_product_types(db: State) -> dict[str, str]:
    """Each product's name and id."""
    return dict(sorted((product["name"], product["product_id"]) for product in db["products"].values()))


def calculate(expression: str) -> str:
    """The value, to two decimals, of an expression with + - * / and brackets."""
    return str(round(evaluate(expression), 2))


def transfer_to_human_agents(summary: str) -> str:
    """Hand the customer over to a person, when no other tool can meet their request."""
    return "A person has taken over."


IDENTIFYING: dict[str, Callable[..., str]] = {
    tool.__name__: tool for tool in (find_user_id_by_email, find_user_id_by_name_zip)
}
_LOOKUPS = (
    get_user_details,
    get_order_details,
    get_product_details,
    get_item_details,
    list_all_product_types,
)
TRANSFER = transfer_to_human_agents.__name__
WRITING = (
    "cancel_pending_order",
    "modify_pending_order_address",
    "modify_pending_order_payment",
    "modify_pending_order_items",
    "exchange_delivered_order_items",
    "return_delivered_order_items",
    "modify_user_address",
)


@dataclass(frozen=True)
class Clerk:
    """The tools that write. Each makes all its checks first, so a call that fails changes nothing."""

    faithful: bool
    """Whether to keep the faults of tau2's tools, which its hashes depend on."""

    def cancel_pending_order(
        self, db: State, order_id: str, reason: Literal["no longer needed", "ordered by mistake"]
    ) -> Entry:
        """Cancel a whole pending order, and refund it."""
        _with_status(db, order_id, "pending")
        order = _editable(db, "orders", order_id)
        for method, amount in self._refunds(order["payment_history"]):
            _book(db, order, "refund", amount, method)
        order.update(status="cancelled", cancel_reason=reason)
        return order

    def modify_pending_order_address(
        self,
        db: State,
        order_id: str,
        address1: str,
        address2: str,
        city: str,
        state: str,
        country: str,
        zip: str,
    ) -> Entry:
        """Send a pending order to another address."""
        _still_pending(db, order_id)
        return _moved(_editable(db, "orders", order_id), address1, address2, city, state, country, zip)

    def modify_pending_order_payment(self, db: State, order_id: str, payment_method_id: str) -> Entry:
        """Pay for a pending order by another method, and refund the first."""
        order = _still_pending(db, order_id)
        method = _method(db, order, payment_method_id)
        if [entry["transaction_type"] for entry in order["payment_history"]] != ["payment"]:
            raise ToolError("Only an order with a single payment can change its method.")
        (paid,) = order["payment_history"]
        if paid["payment_method_id"] == payment_method_id:
            raise ToolError("The order is already paid by that method.")
        _check_covers(method, paid["amount"])
        order = _editable(db, "orders", order_id)
        _book(db, order, "payment", paid["amount"], payment_method_id)
        _book(db, order, "refund", paid["amount"], paid["payment_method_id"])
        return order

    def modify_pending_order_items(
        self, db: State, order_id: str, item_ids: list[str], new_item_ids: list[str], payment_method_id: str
    ) -> Entry:
        """Swap items of a pending order, pair by pair, for other variants. It works once for an order."""
        order = _with_status(db, order_id, "pending")
        variants, difference = self._priced(db, order, item_ids, new_item_ids)
        if any(old == new for old, new in zip(item_ids, new_item_ids, strict=True)):
            raise ToolError("A new item must differ from the one that it replaces.")
        difference = difference if self.faithful else round(difference, 2)
        _check_covers(_method(db, order, payment_method_id), difference)
        order = _editable(db, "orders", order_id)
        _book(db, order, "payment" if difference > 0 else "refund", abs(difference), payment_method_id)
        lines = list(order["items"])
        for old, variant in zip(item_ids, variants, strict=True):
            place = next(i for i, line in enumerate(lines) if line["item_id"] == old)
            # tau2 gives every line the last variant's details, and may swap one line twice.
            line, details = (lines[place], variants[-1]) if self.faithful else (lines.pop(place), variant)
            line.update(
                item_id=variant["item_id"], price=details["price"], options=copy.copy(details["options"])
            )
        order["status"] = "pending (item modified)"
        return order

    def exchange_delivered_order_items(
        self, db: State, order_id: str, item_ids: list[str], new_item_ids: list[str], payment_method_id: str
    ) -> Entry:
        """Exchange items of a delivered order, pair by pair, for variants. It works once for an order."""
        order = _with_status(db, order_id, "delivered")
        difference = round(self._priced(db, order, item_ids, new_item_ids)[1], 2)
        _check_covers(_method(db, order, payment_method_id), difference)
        order = _editable(db, "orders", order_id)
        order.update(
            status="exchange requested",
            exchange_items=sorted(item_ids),
            exchange_new_items=sorted(new_item_ids),
            exchange_payment_method_id=payment_method_id,
            exchange_price_difference=difference,
        )
        return order

    def return_delivered_order_items(
        self, db: State, order_id: str, item_ids: list[str], payment_method_id: str
    ) -> Entry:
        """Take back items of a delivered order. It works once for an order."""
        order = _with_status(db, order_id, "delivered")
        originals = [entry["payment_method_id"] for entry in order["payment_history"][:1]]
        is_gift_card = _method(db, order, payment_method_id)["source"] == "gift_card"
        if not is_gift_card and payment_method_id not in originals:
            raise ToolError("A refund goes to the method that paid, or to a gift card.")
        self._check_held(order, item_ids)
        order = _editable(db, "orders", order_id)
        order.update(
            status="return requested",
            return_items=sorted(item_ids),
            return_payment_method_id=payment_method_id,
        )
        return order

    def modify_user_address(
        self,
        db: State,
        user_id: str,
        address1: str,
        address2: str,
        city: str,
        state: str,
        country: str,
        zip: str,
    ) -> Entry:
        """Change a customer's own address. Their orders keep theirs."""
        return _moved(_editable(db, "users", user_id), address1, address2, city, state, country, zip)

    def _refunds(self, history: Sequence[Entry]) -> list[tuple[str, float]]:
        if self.faithful:  # tau2 refunds earlier refunds too.
            return [(entry["payment_method_id"], entry["amount"]) for entry in history]
        owed: dict[str, float] = {}
        for entry in history:
            method, sign = entry["payment_method_id"], 1 if entry["transaction_type"] == "payment" else -1
            owed[method] = round(owed.get(method, 0.0) + sign * entry["amount"], 2)
        return [(method, amount) for method, amount in owed.items() if amount > 0]

    def _check_held(self, order: Entry, item_ids: Sequence[str]) -> None:
        if not item_ids and not self.faithful:
            raise ToolError("Name at least one item.")
        if missing := Counter(item_ids) - Counter(line["item_id"] for line in order["items"]):
            raise ToolError(f"The order does not hold the item {min(missing)!r:.60}, or not that many of it.")

    def _priced(
        self, db: Database, order: Entry, item_ids: Sequence[str], new_item_ids: Sequence[str]
    ) -> tuple[list[Entry], float]:
        """The new variants, and how much more they cost."""
        self._check_held(order, item_ids)
        if len(item_ids) != len(new_item_ids):
            raise ToolError("Give one new item for each old one.")
        variants, difference = [], 0.0
        for old, new in zip(item_ids, new_item_ids, strict=True):
            line = next(line for line in order["items"] if line["item_id"] == old)
            variant = find(db, "products", line["product_id"])["variants"].get(new)
            if variant is None or not variant["available"]:
                raise ToolError(f"{new!r:.60} is not an available variant of the {line['name']}.")
            variants.append(variant)
            difference += variant["price"] - line["price"]  # Not sum(), which rounds in another way.
        return variants, difference


def _with_status(db: Database, order_id: str, status: str) -> Entry:
    order = find(db, "orders", order_id)
    if order["status"] != status:
        raise ToolError(f"The order's status is {order['status']!r}, and this needs {status!r}.")
    return order


def _still_pending(db: Database, order_id: str) -> Entry:
    order = find(db, "orders", order_id)
    return order if "pending" in order["status"] else _with_status(db, order_id, "pending")


def _method(db: Database, order: Entry, method_id: str) -> Entry:
    methods: dict[str, Entry] = find(db, "users", order["user_id"])["payment_methods"]
    if method_id not in methods:
        raise ToolError(f"The order's owner has no payment method {method_id!r:.60}.")
    return methods[method_id]


def _check_covers(method: Entry, amount: float) -> None:
    if method["source"] == "gift_card" and method["balance"] < amount:
        raise ToolError("The gift card's balance is too low.")


def _book(db: Database, order: Entry, kind: str, amount: float, method_id: str) -> None:
    order["payment_history"].append(
        {"transaction_type": kind, "amount": amount, "payment_method_id": method_id}
    )
    method = _editable(db, "users", order["user_id"])["payment_methods"].get(method_id, {})
    if method.get("source") == "gift_card":
        method["balance"] = round(method["balance"] + (amount if kind == "refund" else -amount), 2)


def _moved(entry: Entry, *address: str) -> Entry:
    entry["address"] = dict(zip(ADDRESS_FIELDS, address, strict=True))
    return entry


@dataclass(frozen=True, eq=False)
class Shop:
    db: Database
    policy: str
    lookups: Sequence[Callable[..., Any]] = ()
    """Its tools beside tau2's."""


@dataclass(frozen=True)
class Original:
    """A task as tau2 has it, with only the checks that its `reward_basis` counts."""

    scenario: str
    actions: tuple[Call, ...] | None
    """None if the database is not checked."""
    phrases: Sequence[str]
    counts_assertions: bool


@dataclass(frozen=True, eq=False, kw_only=True)
class Visit(ToolTask):
    """The `instruction` is everything that the customer wants and knows, and `group` is their id."""

    request: str
    """What the rule-based customer opens with."""
    identity: str
    """What the rule-based customer says when asked who they are."""
    facts: Sequence[str] = ()
    """What the customer must be told."""
    subjects: Mapping[str, str] = field(default_factory=dict)
    """What a fact is, such as "refund", where that is known."""
    assertions: Sequence[str] = ()
    """What only a judge can check."""
    id: str = ""
    original: Original | None = None

    @property
    def is_an_instruction(self) -> bool:
        return not self.facts and all(step.name != TRANSFER for step in self.plan)


@functools.lru_cache(maxsize=8)
def worlds_of(shop: Shop, faithful: bool) -> tuple[World, World]:
    """The shop for a conversation, and for a task that is one instruction with no customer to ask."""
    clerk = Clerk(faithful)
    tools: list[Callable[..., Any]] = [*IDENTIFYING.values(), *_LOOKUPS, calculate, transfer_to_human_agents]
    tools += [getattr(clerk, name) for name in WRITING] + list(shop.lookups)
    compared = (lambda key, value: value) if faithful else _comparable
    served = World(tools, shop.db, shop.policy, TRANSFER, _shallow_copy, compared, unordered=("items",))
    return served, replace(served, functions=[*tools, submit], policy="", last_tool=submit.__name__)


@functools.lru_cache(maxsize=4)
def tau2_world(shop: Shop) -> World:
    """There a transfer ends nothing: the customer does."""
    return replace(worlds_of(shop, faithful=True)[0], last_tool="")


def owner_of(db: Database, call: Call) -> str | None:
    """Whose records a call writes to, if it writes."""
    if call.name not in WRITING:
        return None
    order = db["orders"].get(str(call.kwargs.get("order_id")), {})
    owner: str | None = order.get("user_id", call.kwargs.get("user_id"))
    return owner
