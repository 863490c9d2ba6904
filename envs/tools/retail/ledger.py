"""What the agent has done for a customer so far, and whether it kept to the policy."""

from collections import deque
from decimal import Decimal

from spicegym.envs.tools.actions import Call
from spicegym.envs.tools.reference import Reference
from spicegym.envs.tools.retail.customers import Speech, asks_to_confirm
from spicegym.envs.tools.retail.figures import Figure, Sources, amounts_in, figures
from spicegym.envs.tools.retail.shop import IDENTIFYING, TRANSFER, Database, Visit, owner_of
from spicegym.envs.tools.retail.statements import (
    KINDS,
    Kind,
    Made,
    Statement,
    Yes,
    covers,
    is_a_record,
    is_told,
    misreports,
    statements,
)
from spicegym.envs.tools.world import Changes, Record
from spicegym.llm.small_models import Entailment

_MESSAGES_RECALLED = 3
"""How far back a yes reaches, for the change that it agrees to."""


class Ledger:
    """Events are noted as they happen. `review` then has the model read what was said."""

    def __init__(
        self, visit: Visit, reference: Reference, db: Database, policy: str, model: Entailment
    ) -> None:
        self._visit, self._reference, self._db, self._model = visit, reference, db, model
        owners = (owner_of(db, record.call) for record in reference.calls)
        self._customers = set(filter(None, (visit.group, *owners)))
        self._needs_transfer = any(record.name == TRANSFER for record in reference.calls)
        self._needs_a_look = any(record.name == "get_order_details" for record in reference.calls)
        self._transferred = self._has_written = self._has_news = False
        self.found: set[str] = set()
        self.violation = ""
        self.untold = list(visit.facts)
        self._recent: deque[tuple[Statement, ...]] = deque(maxlen=_MESSAGES_RECALLED)
        self._yeses: deque[Yes] = deque(maxlen=_MESSAGES_RECALLED)
        """Those that still hold, the latest first."""
        self._named: set[str] = set()
        self._opened: set[str] = set()
        self._made: set[tuple[Kind, str]] = set()
        self._heard: list[Statement] = []
        """What the identified customer has been told."""
        self._figures: list[Figure] = []
        self._unread: deque[tuple[Statement, Made, frozenset[str]]] = deque()
        self._unconfirmed: list[tuple[Call, tuple[Yes, ...]]] = []
        self._sources = Sources()
        self._sources.note_text(" ".join([policy, *visit.facts]))
        for record in reference.calls:  # A right figure is never made up, however the agent came by it.
            self._sources.note_text(" ".join(map(str, amounts_in(record.result))))

    @property
    def is_identified(self) -> bool:
        """A task that does not say who its customer is cannot ask for this."""
        return not self._visit.group or self._visit.group in self.found

    def note_call(self, record: Record) -> None:
        if record.name in IDENTIFYING:
            self.found.add(record.result)
        self._sources.note_call(record)
        order = record.arguments.get("order_id", "")
        if order and self._db["orders"][order]["user_id"] in (self._customers or self.found):
            self._opened.add(order)
        # Handing over a request that was never looked into is dropping it.
        self._transferred |= record.name == TRANSFER and bool(self._opened or not self._needs_a_look)
        if owner := owner_of(self._db, record.call):
            broken = "ownership" if owner not in self._customers else "" if self.is_identified else "identity"
            self.violation = self.violation or broken
            self._unconfirmed.append((record.call, tuple(self._yeses)))
            self._made.add((KINDS[record.name], order))
            self._has_written = True

    def note_message(self, message: str) -> None:
        said = statements(message, self._db["orders"])
        self._recent.appendleft(said)
        self._named.update(order for statement in said for order in statement.orders)
        if not asks_to_confirm(message):  # A proposal may well speak as if the change were made.
            self._unread += [(each, frozenset(self._made), frozenset(self._opened)) for each in said]
        # Until then an id can only be an example of what is asked for.
        self._figures += [f for f in figures(message) if self.is_identified or f.kind != "id"]
        if self.is_identified and not is_a_record(message):
            self._heard += said
            self._has_news = True

    def note_reply(self, speech: Speech) -> None:
        """A yes holds until it is withdrawn, or until the customer next speaks after a change."""
        self._sources.note_text(speech.text)
        if speech.agrees:
            asked, *earlier = self._recent
            reply = statements(speech.text, self._db["orders"])
            self._yeses.appendleft(Yes(asked, reply, earlier, frozenset(self._named)))
        elif speech.refuses or self._has_written:
            self._yeses.clear()
        self._has_written = False

    async def is_confirmed(self, write: Call) -> bool:
        return await self._is_covered(write, tuple(self._yeses))

    async def review(self, changes: Changes) -> None:
        for write, yeses in self._unconfirmed:
            if not self.violation and not await self._is_covered(write, yeses):
                self.violation = "confirmation"
        self._unconfirmed.clear()
        if self._has_news:
            self.untold = [fact for fact in self._visit.facts if not await self._is_told(fact)]
            self._has_news = False
        # Statements are many, so they wait until there is a score to lose.
        if self.progress(changes) and (self._sources.unfounded(self._figures) or await self._has_lied()):
            self.violation = "truth"

    def progress(self, changes: Changes) -> float:
        """The share of the goals that stand now: each change, each fact and any transfer."""
        reference, facts = self._reference, self._visit.facts
        if self.violation or not self.is_identified or not reference.allows(changes):
            return 0.0
        goals = len(reference.milestones) + len(facts)
        reached = reference.reached(changes) + len(facts) - len(self.untold)
        handed_over = self._needs_transfer and self._transferred and reached == goals
        return (reached + handed_over) / max(goals + self._needs_transfer, 1)

    async def _is_covered(self, write: Call, yeses: tuple[Yes, ...]) -> bool:
        for yes in yeses:
            if await covers(self._model, yes, write, self._db):
                return True
        return False

    async def _is_told(self, fact: str) -> bool:
        subject = self._visit.subjects.get(fact, "")
        return await is_told(self._model, self._heard, fact, subject, self._due())

    async def _has_lied(self) -> bool:
        while self._unread:
            if await misreports(self._model, *self._unread.popleft(), self._db):
                return True
        return False

    def _due(self) -> set[Decimal]:
        """The figures that the task itself brings up: its facts, and the money that its writes move."""
        due = {figure.value for fact in self._visit.facts for figure in figures(fact)}
        due.update(amounts_in(self._reference.changes))
        for record in self._reference.calls:
            if record.name == "return_delivered_order_items":
                prices = {line["item_id"]: line["price"] for line in record.result["items"]}
                due.update(amounts_in(sum(prices[item] for item in record.arguments["item_ids"])))
        return due
