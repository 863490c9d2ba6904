"""The tools that write. Each makes all its checks first, so a call that fails changes nothing."""

import copy
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from spicegym.containers import ToolError
from spicegym.envs.tools.retail.database import ADDRESS_FIELDS, Database, Entry, editable, find
from spicegym.envs.tools.toolbox import State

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
    faithful: bool
    """Whether to keep the faults of tau2's tools, which its hashes depend on."""

    @property
    def tools(self) -> list[Callable[..., Any]]:
        return [getattr(self, name) for name in WRITING]

    def cancel_pending_order(
        self, db: State, order_id: str, reason: Literal["no longer needed", "ordered by mistake"]
    ) -> Entry:
        """Cancel a whole pending order, and refund it."""
        _with_status(db, order_id, "pending")
        order = editable(db, "orders", order_id)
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
        return _moved(editable(db, "orders", order_id), address1, address2, city, state, country, zip)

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
        order = editable(db, "orders", order_id)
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
        order = editable(db, "orders", order_id)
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
        order = editable(db, "orders", order_id)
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
        if (
            _method(db, order, payment_method_id)["source"] != "gift_card"
            and payment_method_id not in originals
        ):
            raise ToolError("A refund goes to the method that paid, or to a gift card.")
        self._check_held(order, item_ids)
        order = editable(db, "orders", order_id)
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
        return _moved(editable(db, "users", user_id), address1, address2, city, state, country, zip)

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
    method = editable(db, "users", order["user_id"])["payment_methods"].get(method_id, {})
    if method.get("source") == "gift_card":
        method["balance"] = round(method["balance"] + (amount if kind == "refund" else -amount), 2)


def _moved(entry: Entry, *address: str) -> Entry:
    entry["address"] = dict(zip(ADDRESS_FIELDS, address, strict=True))
    return entry
