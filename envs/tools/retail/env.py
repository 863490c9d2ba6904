"""ToolUse-Retail-v0: the environment."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

from spicegym.arguments import check_flag
from spicegym.envs.protocols import is_published, warn_of_stand_ins, warn_once
from spicegym.envs.tools.descriptions import Lead
from spicegym.envs.tools.env import Player, ToolEnv
from spicegym.envs.tools.reference import Reference, reference_of
from spicegym.envs.tools.retail import tau2, unseen
from spicegym.envs.tools.retail.conversation import Conversation
from spicegym.envs.tools.retail.generated import bundled_shop, bundled_visits
from spicegym.envs.tools.retail.ledger import Ledger
from spicegym.envs.tools.retail.published import MAX_TURNS, Prompts, PublishedConversation, read_prompts
from spicegym.envs.tools.retail.shop import Visit, tau2_world, worlds_of
from spicegym.envs.tools.tasks import ToolTask, generated
from spicegym.envs.tools.world import Workspace, World
from spicegym.errors import InputError
from spicegym.llm.small_models import ENTAILMENT_MODEL, EntailmentSource, load_entailment
from spicegym.llm.specs import ModelSource, load_shared
from spicegym.model import Message
from spicegym.tasks.reader import ColumnNames, Source


class RetailEnv(ToolEnv):
    """Serve a shop's customer by its policy. The final database and what the customer was told are scored.

    Args:
        tasks: A tau2 retail folder. Or a file of instructions, which have no customer and no policy.
        shop: The tau2 folder whose database the tasks are about. By default, that of `tasks`.
        user: A model that plays the customer. By default, rules do.
        judge: A model that checks a task's assertions in prose. Without one they go unchecked.
        faithful: Keep the faults of tau2's tools, so that `env.unwrapped.database_hash()` equals tau2's.
        max_turns: The episode is truncated after this many actions: by default 60, or 100 as published.
    """

    has_unseen_split = True
    left_out: tuple[str, ...] = ()
    """The ids of a tau2 folder's tasks that have nothing to verify."""
    conversation_so_far: Sequence[Message] = ()

    def __init__(
        self,
        *,
        tasks: Source | None = None,
        shop: Source | None = None,
        user: ModelSource | None = None,
        judge: ModelSource | None = None,
        entailment: EntailmentSource = ENTAILMENT_MODEL,
        faithful: bool = False,
        protocol: str = "strict",
        max_turns: int | None = None,
        **base: Any,
    ) -> None:
        self._faithful = check_flag("faithful", faithful)
        self._is_published = is_published(protocol, tasks or shop)
        published = None if tasks is None else tau2.tasks_file(tasks)
        self._folder = published.parent if published and shop is None else shop
        own_shop = unseen.shop if base.get("split") == "unseen" else bundled_shop
        self._shop = own_shop() if self._folder is None else tau2.read_shop(self._folder)
        self._served, self._instructed = worlds_of(self._shop, self._faithful)
        if max_turns is None:
            max_turns = MAX_TURNS if self._is_published else 60
        super().__init__(tasks=shop if tasks is None else tasks, max_turns=max_turns, **base)
        if isinstance(self.task_list[0], Visit):
            self.tools = self._served.schemas
            entailment = load_entailment(entailment)
        self._entailment = entailment
        self._user = None if user is None else load_shared(user)
        self._judge = None if judge is None else load_shared(judge)
        self.metadata = {**self.metadata, "judged_reward": judge is not None}
        self._prompts: Prompts | None = None
        if self._is_published:
            self._play_as_published()

    def database_hash(self) -> str:
        """Of this episode's database as it is now. With `faithful=True`, or as published, it is tau2's."""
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

    def _play_as_published(self) -> None:
        visits = [task for task in self.task_list if isinstance(task, Visit)]
        if not visits or self._folder is None:
            raise InputError('protocol="published" needs tau2\'s tasks, and not a file of instructions.')
        self._prompts = read_prompts(self._folder, self._served.schemas)
        self.tools, self.conversation_so_far = self._prompts.tools, self._prompts.opening(self._shop.policy)
        to_get_them = "Pass the retail folder inside a checkout of tau2-bench."
        warn_of_stand_ins("user", self._user, self._prompts.are_published, to_get_them)
        if not self._judge and any(
            v.assertions and v.original and v.original.counts_assertions for v in visits
        ):
            warn_once("Assertions in prose count as met, where tau2 has them judged. Pass judge=MODEL.")

    def _make_world(self) -> World:
        return self._instructed

    def _bundled_tasks(self) -> Sequence[ToolTask]:
        return generated(unseen.visits if self.split == "unseen" else bundled_visits, self.split)

    def _read_tasks(self, source: Source, columns: ColumnNames) -> Sequence[ToolTask]:
        if (published := tau2.tasks_file(source)) is None:
            return super()._read_tasks(source, columns)
        visits = tau2.read_visits(published, self._shop, self._faithful, self._is_published)
        self.left_out = visits.left_out
        return visits.of_split(self.split, self._is_published)

    def _make_player(self, task: ToolTask) -> Player:
        if not isinstance(task, Visit):
            return super()._make_player(task)
        reference = reference_of(self._served, task, self.sandbox)
        workspace = Workspace(self._served, self.sandbox)
        seed = int(self.np_random.integers(2**63))
        ledger = Ledger(task, reference, self._shop.db, self._shop.policy, load_entailment(self._entailment))
        parts = task, reference, workspace, tau2_world(self._shop), ledger
        roles = self._user, self._judge, seed
        if self._prompts is None:
            return Conversation(*parts, self.code, *roles)
        return PublishedConversation(
            *parts, False, *roles, prompts=self._prompts, is_verifiable=task.id not in self.left_out
        )
