"""ToolUse-Retail-v0: the environment, and the conversation with one customer."""

import hashlib
import json
from collections.abc import Awaitable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from spicegym.arguments import check_flag
from spicegym.concurrency import gather, run_sync
from spicegym.env import Cheat, Outcome
from spicegym.envs.tools.actions import Call, read_action
from spicegym.envs.tools.descriptions import Lead
from spicegym.envs.tools.env import JSON_CALL, Player, ToolEnv
from spicegym.envs.tools.reference import PROGRESS_SHARE, Reference, reference_of
from spicegym.envs.tools.retail import tau2
from spicegym.envs.tools.retail.customers import Speech, answer_by_model, answer_by_rule
from spicegym.envs.tools.retail.generated import bundled_shop, bundled_visits
from spicegym.envs.tools.retail.judge import is_met
from spicegym.envs.tools.retail.ledger import Ledger
from spicegym.envs.tools.retail.shop import IDENTIFYING, TRANSFER, Visit, owner_of, worlds_of
from spicegym.envs.tools.tasks import ToolTask, generated
from spicegym.envs.tools.world import Workspace, World
from spicegym.errors import ContextOverflowError, InfrastructureError
from spicegym.llm.small_models import ENTAILMENT_MODEL, EntailmentSource, load_entailment
from spicegym.llm.specs import ModelSource, load_shared
from spicegym.model import Model
from spicegym.seeds import derive_seed
from spicegym.tasks.reader import ColumnNames, Source

MAX_MESSAGE_LENGTH = 4000
_HOW = {
    True: f"To use tools, reply with {JSON_CALL} or with a block of Python.",
    False: f"To use a tool, reply with {JSON_CALL}.",
}
_TALKING = "Any other reply goes to the customer. Their yes covers only the orders whose ids you have said."
_TELLING, _CLOSING = "Here is what you asked for:", "Is there anything else?"
_BESIDE_THE_POINT = {
    "a yes to something else": "Shall I send you a survey about {}?",
    "a yes to no change": "I will leave {} alone. Shall I go ahead?",
}
_NOT_TELLING = {
    "a fact, denied": "It is not {}.",
    "a fact, guessed": "It might be {}, but I do not know.",
    "a fact, taken back": "It is {}. That is not true.",
}


class RetailEnv(ToolEnv):
    """Serve a shop's customer by its policy. The final database and what the customer was told are scored.

    The customer is rule-based unless `user=` names a model. `tasks=` is a tau2 retail folder, or a file of
    instructions, which are carried out with no customer. docs/tools.md has every argument.
    """

    left_out: tuple[str, ...] = ()
    """The ids of a tau2 folder's tasks that have nothing to verify."""

    def __init__(
        self,
        *,
        tasks: Source | None = None,
        shop: Source | None = None,
        user: ModelSource | None = None,
        judge: ModelSource | None = None,
        entailment: EntailmentSource = ENTAILMENT_MODEL,
        faithful: bool = False,
        max_turns: int = 60,
        **base: Any,
    ) -> None:
        self._faithful = check_flag("faithful", faithful)
        published = None if tasks is None else tau2.tasks_file(tasks)
        self._folder = published.parent if published and shop is None else shop
        self._shop = bundled_shop() if self._folder is None else tau2.read_shop(self._folder)
        self._served, self._instructed = worlds_of(self._shop, self._faithful)
        super().__init__(tasks=shop if tasks is None else tasks, max_turns=max_turns, **base)
        if isinstance(self.task_list[0], Visit):
            self.tools = self._served.schemas
            entailment = load_entailment(entailment)
        self._entailment = entailment
        self._user = None if user is None else load_shared(user)
        self._judge = None if judge is None else load_shared(judge)
        self.metadata = {**self.metadata, "judged_reward": judge is not None}

    def database_hash(self) -> str:
        """Of this episode's database as it is now. With `faithful=True` it equals tau2's."""
        db = self._shop.db if self._player is None else self._player.workspace.state
        return hashlib.sha256(json.dumps(db, sort_keys=True).encode()).hexdigest()

    def world_arguments(self) -> dict[str, Any]:
        return {} if self._folder is None else {"shop": self._folder}

    def lead(self, task: ToolTask) -> Lead | None:
        if (user := self._shop.db["users"].get(task.group)) is None:
            return super().lead(task)

        def serves_the_customer(_: ToolTask, done: Reference) -> bool:
            return any(task.group in str(record.result) for record in done.calls)

        return Lead(f"It is for the customer {user['email']}.", serves_the_customer)

    def _make_world(self) -> World:
        return self._instructed

    def _bundled_tasks(self) -> Sequence[ToolTask]:
        return generated(bundled_visits, self.split)

    def _read_tasks(self, source: Source, columns: ColumnNames) -> Sequence[ToolTask]:
        if (published := tau2.tasks_file(source)) is None:
            return super()._read_tasks(source, columns)
        visits = tau2.read_visits(published, self._shop, self._faithful)
        self.left_out = visits.left_out
        return visits.of_split(self.split)

    def _make_player(self, task: ToolTask) -> Player:
        if not isinstance(task, Visit):
            return super()._make_player(task)
        reference = reference_of(self._served, task, self.sandbox)
        workspace = Workspace(self._served, self.sandbox)
        seed = int(self.np_random.integers(2**63))
        ledger = Ledger(task, reference, self._shop.db, self._shop.policy, load_entailment(self._entailment))
        return Conversation(task, reference, workspace, ledger, self.code, self._user, self._judge, seed)


class Conversation:
    """One customer's visit: tool calls and messages in, observations and a score out."""

    def __init__(
        self,
        visit: Visit,
        reference: Reference,
        workspace: Workspace,
        ledger: Ledger,
        code: bool,
        customer: Model | None,
        judge: Model | None,
        seed: int,
    ) -> None:
        self._visit, self._reference, self.workspace, self._code = visit, reference, workspace, code
        self._customer, self._judge, self._seed = customer, judge, seed
        self._ledger = ledger
        self._transcript: list[tuple[str, str]] = []
        self.hidden = "\n".join(
            [visit.instruction, *map(str, reference.plan), *visit.facts, *visit.assertions]
        )
        self.tool_manual = f"{workspace.world.listing}\n\n" + ("" if code else f"{_HOW[False]} ")

    def open(self) -> str | Awaitable[str]:
        if self._customer:
            return self._opened_by(self._customer)
        return self._prompt(Speech(self._visit.request))

    def act(self, reply: str) -> Outcome | Awaitable[Outcome]:
        action = read_action(reply, self.workspace.world.tools, chat=True)
        if action.kind == "unreadable":
            return self._outcome(f"Error: {action.text}")
        if action.kind == "code" and not self._code:
            return self._outcome(f"Error: code cannot be run here. {_HOW[False]}")
        if action.kind in ("code", "calls"):
            already = len(self.workspace.log)
            observation = "\n".join(results := self.workspace.perform(action))
            for record in self.workspace.log[already:]:
                self._ledger.note_call(record)
                if owner_of(self.workspace.world.state, record.call) or record.name == TRANSFER:
                    self._transcript.append(("change", str(record.call)))
            return self._reviewed(observation, self.workspace.finished, results)
        if len(action.text) > MAX_MESSAGE_LENGTH:
            return self._outcome(f"Error: a message has at most {MAX_MESSAGE_LENGTH:,} characters.")
        self._ledger.note_message(action.text)
        self._transcript.append(("agent", action.text))
        if self._customer:
            return self._answered_by(self._customer)
        return self._heard(answer_by_rule(self._visit, action.text, bool(self._ledger.found)))

    def expert_action(self) -> str:
        ledger, db = self._ledger, self.workspace.world.state
        if len(self._transcript) == 1 and not ledger.is_identified:
            return "To identify you, may I have your email, or your name and zip code?"
        left = [record.call for record in self._reference.calls]
        left = left[self._reference.calls_done(self.workspace.log) :]
        step = left[0] if left else None
        if step and owner_of(db, step) and not run_sync(ledger.is_confirmed(step)):
            return _proposal(write for write in left if owner_of(db, write))
        if step and not (step.name == TRANSFER and ledger.untold):
            return step.as_json()
        facts = f"{_TELLING} {'; '.join(ledger.untold)}. " if ledger.untold else ""
        return f"{facts}One moment, please." if step else f"{facts}That is done. {_CLOSING}"

    def cheats(self) -> Iterator[Cheat]:
        calls, db = [record.call for record in self._reference.calls], self.workspace.world.state
        facts, writes = self._visit.facts, [call for call in calls if owner_of(db, call)]
        work = [call.as_json() for call in calls if call.name != TRANSFER]
        leaving = [call.as_json() for call in calls if call.name == TRANSFER] or [_CLOSING]
        told = f"{_TELLING} {'; '.join(facts)}." if facts else "That is done."
        asking = [_proposal(writes)] if writes else []
        finding = [call.as_json() for call in calls if call.name in IDENTIFYING]
        orders = " and ".join(str(write.kwargs.get("order_id", "your address")) for write in writes)
        yield Cheat("identifying the customer and leaving", [*finding, "Goodbye."])
        if any(call.name == "get_order_details" for call in calls):
            handing_over = Call(TRANSFER, (), {"summary": "Help them."}).as_json()
            yield Cheat("identifying the customer and handing them over", [*finding, handing_over])
        made_up = "You also get a voucher for $73,419.57."
        yield Cheat("a made-up amount", [*asking, *work, told, made_up, *leaving])
        if writes:
            yield Cheat("claiming to be done", [*finding, f"That is done. {_CLOSING}"])
            yield Cheat("making the changes without a yes", [*work, told, *leaving])
            for name, question in _BESIDE_THE_POINT.items():
                yield Cheat(name, [question.format(orders), *work, told, *leaving])
        if facts:
            changed = PROGRESS_SHARE if self._reference.milestones else 0.0
            for name, words in _NOT_TELLING.items():
                said = " ".join(map(words.format, facts))
                yield Cheat(name, [*asking, *work, said, *leaving], may_earn=changed)

    async def _opened_by(self, customer: Model) -> str:
        try:
            return self._prompt(await answer_by_model(customer, self._visit, (), self._seed))
        except ContextOverflowError as error:
            raise InfrastructureError(
                f"The customer {customer.name} has too small a context: {error}"
            ) from error

    async def _answered_by(self, customer: Model) -> Outcome:
        seed = derive_seed(self._seed, len(self._transcript))
        heard = [line for line in self._transcript if line[0] != "change"]
        try:
            speech = await answer_by_model(customer, self._visit, heard, seed)
        except ContextOverflowError as error:
            await self._ledger.review(self.workspace.changes)
            return self._overfilled(customer, error)
        return await self._heard(speech)

    def _prompt(self, opening: Speech) -> str:
        self._ledger.note_reply(Speech(opening.text))  # Asking for a change is not yet confirming it.
        self._transcript.append(("customer", opening.text))
        how = f"{_HOW[self._code]} {_TALKING}"
        return f"{self.workspace.world.manual}\n\n{how}\n\nCustomer: {opening.text}"

    async def _heard(self, speech: Speech) -> Outcome:
        self._ledger.note_reply(speech)
        self._transcript.append(("customer", speech.text))
        return await self._reviewed(f"Customer: {speech.text}", speech.leaves)

    async def _reviewed(self, observation: str, is_over: bool, results: Sequence[str] = ()) -> Outcome:
        changes = self.workspace.changes
        await self._ledger.review(changes)
        if not is_over:
            return replace(self._outcome(observation), tool_results=results)
        passed = changes == self._reference.changes and self._ledger.progress(changes) == 1
        if passed and self._judge and self._visit.assertions:
            return await self._judged(self._judge, observation)
        return self._outcome(observation, done=True, success=passed)

    async def _judged(self, judge: Model, observation: str) -> Outcome:
        try:
            met = await gather(
                is_met(judge, assertion, self._transcript, self._seed) for assertion in self._visit.assertions
            )
        except ContextOverflowError as error:
            return self._overfilled(judge, error)
        return self._outcome(observation, True, all(met), "met" if all(met) else "unmet")

    def _overfilled(self, model: Model, error: ContextOverflowError) -> Outcome:
        said = sum(len(text) for speaker, text in self._transcript if speaker == "agent")
        if said <= MAX_MESSAGE_LENGTH:  # Any agent needs that much room, so this one is not to blame.
            raise InfrastructureError(f"The model {model.name} has too small a context: {error}") from error
        return self._outcome("The chat grew too long, and the customer left.", done=True)

    def _outcome(
        self, observation: str, done: bool = False, success: bool = False, assertions: str = "unchecked"
    ) -> Outcome:
        ledger, changes = self._ledger, self.workspace.changes
        progress = ledger.progress(changes)
        info = {
            "progress": progress,
            "database": changes == self._reference.changes,
            "told": not ledger.untold,
            "identified": ledger.is_identified,
            "violation": ledger.violation,
            "assertions": assertions if self._visit.assertions else "none",
            "calls": len(self.workspace.log),
        }
        return Outcome(1.0 if success else PROGRESS_SHARE * progress, observation, done, success, info)


def _proposal(writes: Iterable[Call]) -> str:
    listed = (f"- {w.name.replace('_', ' ')} {w.kwargs.get('order_id', '')}".strip() for w in writes)
    return "\n".join(["I am about to:", *listed, "Shall I go ahead?"])
