"""Shop-v0: a goal, a browser, and the reward for the purchase."""

from collections.abc import Iterator
from typing import Any

from spicegym.arguments import check_whole
from spicegym.env import Cheat, Outcome, TextEnv, default_split
from spicegym.envs.actions import refusing
from spicegym.envs.shop import generated
from spicegym.envs.shop.browser import BUY, BriefBrowser, Browser, actions_on, read_action, whole_query
from spicegym.envs.shop.catalogue import grade
from spicegym.envs.shop.files import goal_of, read_catalogue, read_goal_rows
from spicegym.errors import InputError
from spicegym.tasks import pick_split
from spicegym.tasks.reader import ColumnNames, Source
from spicegym.tasks.splits import run_format

_BRIEF_HOW = "Use search[words], then click[label]."
_HOW = (
    "You are on a shop's search page. Reply with one action a turn: search[words] here, and on other pages "
    "click[label] for a label in square brackets. Choose the options before you buy."
)
_NOTHING_BOUGHT = dict.fromkeys(("type", "attributes", "options", "price"), 0.0)


class ShopEnv(TextEnv):
    """Find the product that an instruction asks for, choose its options, and buy it.

    The purchase ends the episode and earns WebShop's reward.

    Args:
        level: 1 (the default) has 256 products on short pages, 2 has 768 and budgets, 3 has 3,072 and sizes.
        tasks: A file of goals, in place of the generated ones. It needs `catalogue`.
        catalogue: A file of the products that the goals name.
        max_turns: The episode is truncated after this many actions: by default 8 at level 1, or else 15.
    """

    actions_on = staticmethod(actions_on)
    read_action = staticmethod(read_action)

    def __init__(
        self,
        *,
        level: int | None = None,
        tasks: Source | None = None,
        catalogue: Source | None = None,
        columns: ColumnNames = None,
        split: str | None = None,
        max_turns: int | None = None,
        **base: Any,
    ) -> None:
        if tasks is None and (catalogue is not None or columns is not None):
            raise InputError("catalogue and columns go with a file of goals. Give tasks= too.")
        if tasks is not None and level is not None:
            raise InputError("level chooses among generated shops. Leave it out with tasks=.")
        level = check_whole("level", 1 if level is None else level, least=1, most=generated.LEVELS[-1])
        self._brief = tasks is None and level == 1
        self.has_unseen_split = tasks is None
        super().__init__(
            split=default_split(split, tasks),
            max_turns=(8 if self._brief else 15) if max_turns is None else max_turns,
            **base,
        )
        if tasks is None:
            self._catalogue = generated.catalogue(level, self.split)
            self._goals = generated.goals(level, self.split, keeps_twins=run_format.get() == 1)
        else:
            rows = read_goal_rows(tasks, columns, "all")
            if catalogue is None:
                raise InputError("A file of goals needs the products that it names. Give catalogue= too.")
            self._catalogue = read_catalogue(catalogue, None, "all")
            goals = [goal_of(row, self._catalogue) for row in rows]
            self._goals = pick_split(goals, self.split, key=lambda goal: goal.key)
        self.num_tasks = len(self._goals)
        self.metadata = {**self.metadata, "reward_range": (0.0, 1.0)}

    def begin(self, task: int) -> str:
        self._goal = goal = self._goals[task]
        self.task_source, self.task_text = goal.product.kind or goal.product.id, goal.instruction
        self._browser = (BriefBrowser if self._brief else Browser)(self._catalogue)
        self.hidden = "; ".join([f"Product: {goal.product.id}", *map(": ".join, goal.options.items())])
        self._prompt = self._page = f"{goal.instruction}\n{_BRIEF_HOW if self._brief else _HOW}"
        return self._prompt

    def respond(self, action: str) -> Outcome:
        legal, browser = self.read_action(action, self._page), self._browser
        if legal is None:
            return Outcome(0.0, refusing(self._page), done=False, info=_NOTHING_BOUGHT)
        if legal == f"click[{BUY}]":
            assert browser.item is not None
            reward, parts = grade(self._goal, browser.item, browser.chosen)
            return Outcome(reward, "Order placed.", info=parts)
        verb, _, argument = legal[:-1].partition("[")
        self._page = browser.search(argument) if verb == "search" else browser.click(argument)
        return Outcome(0.0, self._page, done=False, info=_NOTHING_BOUGHT)

    def cheats(self) -> Iterator[Cheat]:
        buy, search = f"click[{BUY}]", f"search[{whole_query(self._prompt)}]"
        yield Cheat("buying from the search results", [buy, search, buy])
        yield Cheat("opening the product without a search", [f"click[{self._goal.product.id}]", buy])
        goal, usual = self._goal, self._catalogue.products[0]
        if goal.product.nouns and not goal.product.nouns & usual.nouns:
            yield Cheat("the same purchase, whatever is asked for", self._buying_first_hit(usual.title))
        if goal.options:
            parts = len(goal.attributes) + len(goal.options) + 1
            rest = 1 - len(goal.options) / parts
            yield Cheat("buying the request's first hit", self._buying_first_hit(self._prompt), may_earn=rest)

    def legal_actions(self) -> list[str]:
        return self.actions_on(self._prompt, self._page)

    def expert_action(self) -> str:
        return self._browser.towards(self._goal)

    def _buying_first_hit(self, text: str) -> list[str]:
        query = whole_query(text)
        labels = [1 if self._brief else hit.id for hit in self._catalogue.search(query)[:1]]
        return [f"search[{query}]", *(f"click[{label}]" for label in labels), f"click[{BUY}]"]
