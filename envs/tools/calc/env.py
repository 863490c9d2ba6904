"""The environment."""

import functools
from collections.abc import Sequence
from typing import Any

from spicegym.arguments import check_whole
from spicegym.envs.tools.calc import tasks, tools
from spicegym.envs.tools.calc.descriptions import describe
from spicegym.envs.tools.descriptions import Description
from spicegym.envs.tools.env import ToolEnv, side_of
from spicegym.envs.tools.reference import Reference
from spicegym.envs.tools.tasks import ToolTask
from spicegym.envs.tools.world import World, submit

_TOOLS = {1: tools.BASIC, 2: tools.CHAINED, 3: tools.ALL}


class CalcEnv(ToolEnv):
    """Work out a value with tools, and submit it once. The score is 1 or 0.

    Level 1 takes one or two calls, level 2 a chain of them, and level 3 looking up and choosing.
    """

    def __init__(self, *, level: int = 1, max_turns: int = 15, **base: Any) -> None:
        self.level = check_whole("level", level, least=min(_TOOLS), most=max(_TOOLS))
        super().__init__(max_turns=max_turns, **base)

    def describe(self, task: ToolTask, reference: Reference) -> Description:
        return describe(reference)

    def _make_world(self) -> World:
        return _world(self.level)

    def _bundled_tasks(self) -> Sequence[ToolTask]:
        return side_of(tasks.generate, self.split, self.level)


@functools.cache
def _world(level: int) -> World:
    # No tool writes to the tables, so episodes can share them.
    return World([*_TOOLS[level], submit], tasks.tables(), copy_state=dict)
