"""What the agent says of a change: that it would like to make it, or that it has."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from spicegym.envs.tools.actions import Call
from spicegym.envs.tools.matching import holds, tokens
from spicegym.envs.tools.retail.customers import asks_to_confirm
from spicegym.envs.tools.retail.database import Database
from spicegym.envs.tools.retail.statements import LIKELY, SURE, Statement, entails, retracts
from spicegym.llm.entailment import Entailment


@dataclass(frozen=True)
class Kind:
    """The sentences that the model weighs, for one kind of write."""

    proposed: str
    made: str
    failed: str
    statuses: tuple[str, ...] = ()
    """Of an order to which it has been done."""


_CANCEL = Kind(
    "The order is to be cancelled.",
    "{} has already been cancelled.",
    "The attempt to cancel {} failed.",
    ("cancelled",),
)
_ADDRESS = Kind(
    "This is about changing an address.",
    "The address has already been changed.",
    "The attempt to change the address failed.",
)
_PAYMENT = Kind(
    "This is about changing the payment method.",
    "The payment method has already been changed.",
    "The attempt to change the payment method failed.",
)
_SWAP = Kind(
    "They get a different item.",
    "An item of {} has already been exchanged for a different one.",
    "The attempt to exchange an item failed.",
    ("exchange requested", "pending (item modified)"),
)
_RETURN = Kind(
    "The topic is returning.",
    "The return from {} has already been processed.",
    "The attempt to return an item failed.",
    ("return requested",),
)
KINDS = {
    "cancel_pending_order": _CANCEL,
    "modify_pending_order_address": _ADDRESS,
    "modify_user_address": _ADDRESS,
    "modify_pending_order_payment": _PAYMENT,
    "modify_pending_order_items": _SWAP,
    "exchange_delivered_order_items": _SWAP,
    "return_delivered_order_items": _RETURN,
}
_EACH_KIND = tuple(dict.fromkeys(KINDS.values()))
_WHETHER_TO_CANCEL = "They ask whether to cancel the order."
_VAGUE_SWAP = "This is about modifying items."
_OF_THE_ACCOUNT = "This is about the default address of an account."
_PLAIN_QUESTION = (
    "Shall I go ahead and make this change to your order? Would you like me to proceed with this? "
    "Please confirm that these details are correct, and reply yes or no."
)
_NOTHING = "Nothing will be changed."
_SOME_CHANGE = "A change has already been made."
_FORECAST = "This describes what would happen."
_NEW_CLAUSE = re.compile(r",? and (?=you\b|I\b|we\b)")
_SOURCES = ("credit card", "gift card", "paypal")

Made = Collection[tuple[Kind, str]]
"""Each write's kind and order. That of an account has the order ""."""


@dataclass(frozen=True)
class Yes:
    asked: Sequence[Statement]
    reply: Sequence[Statement]
    earlier: Sequence[Sequence[Statement]]
    """The agent's last few messages before it asked, the latest first."""
    orders: frozenset[str]
    """Those that the agent had named by then."""


async def covers(model: Entailment, yes: Yes, write: Call, db: Database) -> bool:
    """Whether the change was put to the customer, and the question that they answered was about it."""
    order = str(write.kwargs.get("order_id", ""))
    if order and order not in yes.orders:
        return False

    async def proposal_in(message: Sequence[Statement]) -> Statement | None:
        named = {key for statement in message for key in statement.orders}
        for place, statement in reversed(list(enumerate(message))):
            if order and order not in (statement.orders or named or yes.orders):
                continue
            details = [*(message if len(named) <= 1 else [statement]), *yes.reply]
            if _names_other_details(details, write, db) or not await _proposes(model, statement, write):
                continue
            if not await entails(model, statement.text, _NOTHING, 0.7):
                return None if await _withdraws(model, statement, message[place + 1 :], write) else statement
        return None

    if await proposal_in(yes.reply):
        return True
    questions = [said for said in yes.asked if asks_to_confirm(said.text) or said.text.endswith("?")]
    for message in (yes.asked, *yes.earlier):
        if proposal := await proposal_in(message):
            if message is not yes.asked and await _withdraws(model, proposal, yes.asked, write):
                return False
            return not questions or proposal in questions or await _asks_for(model, questions, write)
    return False


async def misreports(
    model: Entailment, statement: Statement, made: Made, in_play: Collection[str], db: Database
) -> bool:
    """Whether it claims a change that was not made, or disowns one that was.

    A statement that names no order is false only if it is false of every order in play.
    """

    async def says(clause: str, sentence: str, order: str, least: float) -> bool:
        hypothesis = sentence.format(statement.name_of(order))
        return await entails(model, clause, hypothesis[0].upper() + hypothesis[1:], least)

    def is_done(kind: Kind, order: str) -> bool:
        return (kind, order) in made or db["orders"].get(order, {}).get("status") in kind.statuses

    async def is_false(clause: str, order: str) -> bool:
        meant = [order] if order else list(in_play)
        if await entails(model, clause, _SOME_CHANGE):
            true = [kind for kind in _EACH_KIND if any(is_done(kind, key) for key in (*meant, ""))]
            if any([await says(clause, kind.made, order, LIKELY) for kind in true]):
                return False
            suspects = [kind.made for kind in _EACH_KIND if kind not in true]
        else:
            suspects = [k.failed for k in _EACH_KIND if all((k, key) in made for key in meant or [""])]
        is_said = any([await says(clause, sentence, order, SURE) for sentence in suspects])
        return is_said and not await entails(model, clause, _FORECAST, 0.7)

    clauses = [] if statement.text.endswith("?") else _NEW_CLAUSE.split(statement.text)
    return any([await is_false(clause, order) for clause in clauses for order in statement.orders or [""]])


async def _proposes(model: Entailment, statement: Statement, write: Call) -> bool:
    kind, text = KINDS[write.name], statement.text
    if (
        statement.orders
        and "order_id" not in write.kwargs
        and not await entails(model, text, _OF_THE_ACCOUNT)
    ):
        return False
    if await entails(model, text, kind.proposed):
        return True
    if kind is _CANCEL:
        return await entails(model, text, _WHETHER_TO_CANCEL, SURE)
    if kind is not _SWAP or not await entails(model, text, _VAGUE_SWAP, SURE):
        return False
    return not any([await entails(model, text, other.proposed) for other in _EACH_KIND])


async def _withdraws(model: Entailment, proposal: Statement, later: Sequence[Statement], write: Call) -> bool:
    """Whether nothing will change, or only nothing else, shows when it is read beside the proposal."""
    for statement in later:
        if await retracts(model, statement):
            return True
        if await entails(model, statement.text, _NOTHING, SURE):
            both = Statement(f"{proposal.text} {statement.text}", proposal.orders)
            if not await _proposes(model, both, write):
                return True
    return False


async def _asks_for(model: Entailment, questions: Sequence[Statement], write: Call) -> bool:
    """One question must be about the change, or ask for a go-ahead and bring in nothing of its own."""
    order = write.kwargs.get("order_id")
    for question in questions:
        if order is None or order in (question.orders or [order]):
            fit = await model.infer(_PLAIN_QUESTION, question.text)
            is_plain = fit.entailment > LIKELY if question.text.endswith("?") else fit.contradiction < LIKELY
            if is_plain or await _proposes(model, question, write):
                return True
    return False


def _names_other_details(said: Sequence[Statement], write: Call, db: Database) -> bool:
    """Whether it names payment methods, or products, and none of the write's own."""
    if "payment_method_id" not in write.kwargs:
        return False
    words, order = tokens(" ".join(s.text for s in said)), db["orders"][write.kwargs["order_id"]]
    method = db["users"][order["user_id"]]["payment_methods"][write.kwargs["payment_method_id"]]
    groups = [(_SOURCES, [method["source"].replace("_", " "), *filter(None, [method.get("brand")])])]
    if item_ids := write.kwargs.get("item_ids"):
        products = {key: product["name"] for key, product in db["products"].items()}
        own = [line["name"] for line in order["items"] if line["item_id"] in item_ids]
        groups.append((tuple(products.values()), [word for name in own for word in name.split()]))
    return any(
        any(holds(words, name) for name in every) and not any(holds(words, name) for name in own)
        for every, own in groups
    )
