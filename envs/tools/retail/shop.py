"""A shop, and a customer's visit to it."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from spicegym.envs.tools.actions import Call
from spicegym.envs.tools.retail import lookups
from spicegym.envs.tools.retail.clerk import WRITING, Clerk
from spicegym.envs.tools.retail.database import Database, shallow_copy, tidy
from spicegym.envs.tools.tasks import ToolTask
from spicegym.envs.tools.world import World, submit

TRANSFER = lookups.transfer_to_human_agents.__name__
IDENTIFYING = tuple(tool.__name__ for tool in lookups.IDENTIFYING)


@dataclass(frozen=True, eq=False)
class Shop:
    db: Database
    policy: str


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

    @property
    def is_an_instruction(self) -> bool:
        return not self.facts and all(step.name != TRANSFER for step in self.plan)


@functools.lru_cache(maxsize=8)
def worlds_of(shop: Shop, faithful: bool) -> tuple[World, World]:
    """The shop for a conversation, and for a task that is one instruction with no customer to ask."""
    tools: list[Callable[..., Any]] = [*lookups.ALL, *Clerk(faithful).tools]
    compared = (lambda key, value: value) if faithful else tidy
    served = World(tools, shop.db, shop.policy, TRANSFER, shallow_copy, compared, unordered=("items",))
    return served, replace(served, functions=[*tools, submit], policy="", last_tool=submit.__name__)


def owner_of(db: Database, call: Call) -> str | None:
    """Whose records a call writes to, if it writes."""
    if call.name not in WRITING:
        return None
    order = db["orders"].get(str(call.kwargs.get("order_id")), {})
    owner: str | None = order.get("user_id", call.kwargs.get("user_id"))
    return owner
