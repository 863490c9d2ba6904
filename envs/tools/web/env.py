"""The environment."""

import functools
from collections.abc import Sequence
from typing import Any

from spicegym.arguments import check_whole
from spicegym.envs.tools.calc.tools import calculate
from spicegym.envs.tools.descriptions import Description
from spicegym.envs.tools.env import ToolEnv, side_of
from spicegym.envs.tools.leads import Lead
from spicegym.envs.tools.reference import Reference
from spicegym.envs.tools.tasks import ToolTask
from spicegym.envs.tools.web import browser, tasks
from spicegym.envs.tools.web.company import company
from spicegym.envs.tools.web.descriptions import describe
from spicegym.envs.tools.world import World, submit

_POLICY = "Answer from the site of Larkfield Goods. The browser starts on its home page."


class WebEnv(ToolEnv):
    """Browse a site five lines at a time, and submit one answer. The score is 1 or 0.

    Level 1 reads one page, level 2 follows a link from it, and level 3 adds up figures from two.
    """

    def __init__(self, *, level: int = 1, max_turns: int = 25, **base: Any) -> None:
        self.level = check_whole("level", level, least=tasks.LEVELS[0], most=tasks.LEVELS[-1])
        super().__init__(max_turns=max_turns, **base)

    def lead(self, task: ToolTask) -> Lead | None:
        if not isinstance(task, tasks.Question):
            return None
        topic = task.topic
        return Lead(f"Ask about {topic}.", lambda new, _: topic.casefold() in new.instruction.casefold())

    def describe(self, task: ToolTask, reference: Reference) -> Description:
        return describe(reference)

    def _make_world(self) -> World:
        return _world()

    def _bundled_tasks(self) -> Sequence[ToolTask]:
        return side_of(tasks.generate, self.split, self.level)


@functools.cache
def _world() -> World:
    moves = (browser.view, browser.click_url, browser.scroll_down, browser.scroll_up, browser.go_back)
    site = {"pages": {page.url: page.lines() for page in company().pages}, "_history": [[browser.HOME, 0]]}
    # The tools replace the history and never alter it, so a shallow copy is enough.
    return World([*moves, calculate, submit], site, _POLICY, copy_state=dict)
