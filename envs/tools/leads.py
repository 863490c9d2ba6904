"""What a challenger is asked to write about, so that no one task fits every prompt."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from spicegym.envs.tools.reference import Reference
from spicegym.envs.tools.tasks import ToolTask
from spicegym.envs.tools.world import World


class Lead(NamedTuple):
    text: str
    is_followed: Callable[[ToolTask, Reference], bool]


def tools_used(world: World, reference: Reference) -> list[str]:
    return list(dict.fromkeys(record.name for record in reference.calls if record.name != world.last_tool))


def using(world: World, names: Sequence[str]) -> Lead:
    """Those tools and no others, or a solution that calls them all would follow every lead."""
    return Lead(f"Use {' and '.join(names)}.", lambda _, done: set(tools_used(world, done)) == set(names))
