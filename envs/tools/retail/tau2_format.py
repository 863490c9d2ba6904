"""The parts of tau2's files that are relied on, so that a wrong file is refused as it is read."""

from typing import Any, NotRequired

from pydantic import BaseModel, ConfigDict, with_config
from typing_extensions import TypedDict

_keeping_extras = with_config(ConfigDict(extra="allow"))


@_keeping_extras
class _Variant(TypedDict):
    item_id: str
    options: dict[str, Any]
    available: bool
    price: float


@_keeping_extras
class _Product(TypedDict):
    name: str
    product_id: str
    variants: dict[str, _Variant]


@_keeping_extras
class _Method(TypedDict):
    source: str
    balance: NotRequired[float]


class _Name(TypedDict):
    first_name: str
    last_name: str


@_keeping_extras
class _Address(TypedDict):
    zip: str


@_keeping_extras
class _User(TypedDict):
    name: _Name
    address: _Address
    email: str
    payment_methods: dict[str, _Method]


@_keeping_extras
class _Line(TypedDict):
    name: str
    product_id: str
    item_id: str
    price: float


@_keeping_extras
class _Payment(TypedDict):
    transaction_type: str
    amount: float
    payment_method_id: str


@_keeping_extras
class _Order(TypedDict):
    user_id: str
    items: list[_Line]
    status: str
    payment_history: list[_Payment]


class Tables(TypedDict):
    products: dict[str, _Product]
    users: dict[str, _User]
    orders: dict[str, _Order]


class _Published(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)


class Instructions(_Published):
    reason_for_call: str
    known_info: str | None = None
    unknown_info: str | None = None
    task_instructions: str | None = None


class _Scenario(_Published):
    persona: str | None = None
    instructions: Instructions | str


class _Action(_Published):
    name: str
    arguments: dict[str, Any] = {}


class Criteria(_Published):
    actions: list[_Action] | None = None
    communicate_info: list[str] | None = None
    nl_assertions: list[str] | None = None


class Task(_Published):
    id: str
    user_scenario: _Scenario
    initial_state: None = None
    evaluation_criteria: Criteria | None = None
