"""The environment."""

from collections.abc import Sequence
from typing import Any

from spicegym.arguments import check_flag
from spicegym.envs.tools.attempt import Player
from spicegym.envs.tools.env import ToolEnv, side_of
from spicegym.envs.tools.leads import Lead
from spicegym.envs.tools.reference import Reference, reference_of
from spicegym.envs.tools.retail import requests, tau2
from spicegym.envs.tools.retail.conversation import Conversation
from spicegym.envs.tools.retail.database import digest
from spicegym.envs.tools.retail.generated import bundled_shop
from spicegym.envs.tools.retail.ledger import Ledger
from spicegym.envs.tools.retail.shop import Visit, worlds_of
from spicegym.envs.tools.tasks import ToolTask
from spicegym.envs.tools.workspace import Workspace
from spicegym.envs.tools.world import World
from spicegym.llm.entailment import DEFAULT, EntailmentSource, load_entailment
from spicegym.llm.specs import ModelSource, load_shared
from spicegym.tasks.sharing import ColumnNames, Source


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
        entailment: EntailmentSource = DEFAULT,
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
            self.tools = [tool.schema for tool in self._served.tools.values()]
            entailment = load_entailment(entailment)
        self._entailment = entailment
        self._user = None if user is None else load_shared(user)
        self._judge = None if judge is None else load_shared(judge)
        self.metadata = {**self.metadata, "judged_reward": judge is not None}

    def database_hash(self) -> str:
        """Of this episode's database as it is now. With `faithful=True` it equals tau2's."""
        return digest(self._shop.db if self._player is None else self._player.workspace.state)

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
        return side_of(requests.generate, self.split)

    def _read_tasks(self, source: Source, columns: ColumnNames) -> Sequence[ToolTask]:
        if (published := tau2.tasks_file(source)) is None:
            return super()._read_tasks(source, columns)
        visits = tau2.read_visits(published, self._shop, self._faithful)
        self.left_out = visits.left_out
        return visits.side(self.split)

    def _make_player(self, task: ToolTask) -> Player:
        if not isinstance(task, Visit):
            return super()._make_player(task)
        reference, workspace = (
            reference_of(self._served, task, self.sandbox),
            Workspace(self._served, self.sandbox),
        )
        seed = int(self.np_random.integers(2**63))
        ledger = Ledger(task, reference, self._shop.db, self._shop.policy, load_entailment(self._entailment))
        return Conversation(task, reference, workspace, ledger, self.code, self._user, self._judge, seed)
