"""The tools that change nothing."""

from collections.abc import Callable
from typing import Any

from spicegym.containers import ToolError
from spicegym.envs.tools.arithmetic import evaluate
from spicegym.envs.tools.retail.database import Entry, find
from spicegym.envs.tools.toolbox import State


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


IDENTIFYING = (find_user_id_by_email, find_user_id_by_name_zip)
ALL: tuple[Callable[..., Any], ...] = (
    *IDENTIFYING,
    get_user_details,
    get_order_details,
    get_product_details,
    get_item_details,
    list_all_product_types,
    calculate,
    transfer_to_human_agents,
)
