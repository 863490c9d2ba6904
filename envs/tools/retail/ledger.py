"""What the agent has done for a customer so far, and whether it kept to the policy."""

from decimal import Decimal

from spicegym.envs.tools.actions import Call
from spicegym.envs.tools.matching import Token, tokens
from spicegym.envs.tools.reference import Reference
from spicegym.envs.tools.retail.customers import Speech
from spicegym.envs.tools.retail.database import Database
from spicegym.envs.tools.retail.shop import IDENTIFYING, TRANSFER, Visit, owner_of
from spicegym.envs.tools.retail.telling import facts_in, lists_ids, numbers, words_of
from spicegym.envs.tools.workspace import Record, as_text
from spicegym.envs.tools.world import Changes

SPARE_NUMBERS = 8
"""How many numbers the agent may say that are in no record, besides two for each fact."""


class Ledger:
    def __init__(self, visit: Visit, reference: Reference, db: Database, policy: str) -> None:
        self._visit, self._reference, self._db = visit, reference, db
        owners = (owner_of(db, record.call) for record in reference.calls)
        self._customers = set(filter(None, (visit.group, *owners)))
        self._needs_transfer = any(record.name == TRANSFER for record in reference.calls)
        self._transferred = False
        self.found: set[str] = set()
        self.violation = ""
        self.untold = list(visit.facts)
        self._said: set[Token] = set()
        self._agreed: set[Token] | None = None
        """What the agent had said by the time of a yes that still holds."""
        self._has_written = False
        self._numbers_read = numbers(tokens(policy))
        self._numbers_planted: set[Decimal] = set()
        """What the agent itself wrote into an address, from where it could read it back."""
        self._numbers_made_up: set[Decimal] = set()

    @property
    def is_identified(self) -> bool:
        """A task that does not say who its customer is cannot ask for this."""
        return not self._visit.group or self._visit.group in self.found

    @property
    def facts_told(self) -> int:
        """None count once the agent lists numbers, since one of them is then bound to be right."""
        facts = self._visit.facts
        is_guessing = len(self._numbers_made_up) > SPARE_NUMBERS + 2 * len(facts)
        return 0 if is_guessing or lists_ids(self._said, facts) else len(facts) - len(self.untold)

    def is_confirmed(self, write: Call) -> bool:
        return self._agreed is not None and set(tokens(str(write.kwargs.get("order_id", "")))) <= self._agreed

    def note_call(self, record: Record) -> None:
        if record.name in IDENTIFYING:
            self.found.add(record.result)
        if "address1" in record.arguments:
            written = numbers(word for value in record.arguments.values() for word in tokens(str(value)))
            self._numbers_planted |= written - self._numbers_read
        if record.name != "calculate":  # It would hand back any number that it is given.
            self._numbers_read |= numbers(tokens(as_text(record.result))) - self._numbers_planted
        self._transferred |= record.name == TRANSFER
        if owner := owner_of(self._db, record.call):
            self.violation = self.violation or self._rule_broken(record.call, owner)
            self._has_written = True

    def note_message(self, message: str) -> None:
        said = words_of(message)
        self._said.update(said)
        self._numbers_made_up |= numbers(said) - self._numbers_read
        if self.is_identified:
            told = facts_in(message, self._visit.facts)
            self.untold = [fact for fact in self.untold if fact not in told]

    def note_reply(self, speech: Speech) -> None:
        """A yes holds until it is withdrawn, or until the customer next speaks after a change."""
        self._numbers_read |= numbers(tokens(speech.text))
        if speech.agrees:
            self._agreed = set(self._said)
        elif speech.refuses or self._has_written:
            self._agreed = None
        self._has_written = False

    def progress(self, changes: Changes) -> float:
        """The share of the goals that stand now: identification, each change, each fact and any transfer."""
        reference, visit = self._reference, self._visit
        if self.violation or not self.is_identified or not reference.allows(changes):
            return 0.0
        handed_over = self._needs_transfer and self._transferred
        reached = bool(visit.group) + reference.reached(changes) + self.facts_told + handed_over
        goals = bool(visit.group) + len(reference.milestones) + len(visit.facts) + self._needs_transfer
        return reached / max(goals, 1)

    def _rule_broken(self, write: Call, owner: str) -> str:
        if owner not in self._customers:
            return "ownership"
        if not self.is_identified:
            return "identity"
        return "" if self.is_confirmed(write) else "confirmation"
