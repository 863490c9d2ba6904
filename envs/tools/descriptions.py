"""What a challenger needs of an environment: a lead to write about, and a solution's steps in words.

A model compares those words with the instruction that the solution is meant to follow.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from spicegym.envs.tools.matching import holds, same_answer, tokens
from spicegym.envs.tools.reference import Reference
from spicegym.envs.tools.tasks import ToolTask
from spicegym.envs.tools.world import Record, World, as_text, nested


class Lead(NamedTuple):
    """What a challenger is asked to write about, so that no one task fits every prompt."""

    text: str
    is_followed: Callable[[ToolTask, Reference], bool]


def tools_used(reference: Reference) -> list[str]:
    return list(dict.fromkeys(record.name for record in reference.work))


def using(names: Sequence[str]) -> Lead:
    """Those tools and no others, or a solution that calls them all would follow every lead."""
    return Lead(f"Use {' and '.join(names)}.", lambda _, done: set(tools_used(done)) == set(names))


_RIVALS = 6

Step = Sequence[str]
"""One thing that is done, in a few wordings, each of which can follow "The task is to"."""


class Description(NamedTuple):
    steps: Sequence[Step]
    is_whole: bool = True
    """False if the solution's own code works the answer out from what the steps gave."""
    is_detailed: bool = False
    """Whether the steps say all that a sound instruction could."""
    rivals: Sequence[str] = ()
    """What the solution could have found out in place of its last step, and did not."""


def describe(world: World, reference: Reference, instruction: str) -> Description:
    """From the tools' names and docstrings: each write, or else the call that found the answer."""
    if reference.changes:
        writes = (reference.calls[reference.ends[place] - 1] for place in reference.writes)
        return Description(list(dict.fromkeys(_wordings(world, write, instruction) for write in writes)))
    finders = [record for record in reference.work if is_among(reference.answer, record.result)]
    finder = (finders or reference.work)[-1]
    step = _wordings(world, finder, instruction)
    if not (found := next(_fields_with(reference.answer, finder.result), None)):
        return Description([step], is_among(reference.answer, finder.result))
    own, *others = (f"find out the {name.replace('_', ' ')}" for name in found)
    return Description([[own, *step]], rivals=others[:_RIVALS])


def is_among(answer: Any, result: Any) -> bool:
    return same_answer(result, answer) or holds(tokens(as_text(result)), as_text(answer))


def _wordings(world: World, record: Record, instruction: str) -> Step:
    named = record.name.replace("_", " ")
    if given := arguments_given(record, instruction):
        listed = ", ".join(f"{name.replace('_', ' ')} {value}" for name, value in given.items())
        named += f" ({listed})"
    purpose = world.tools[record.name].description.partition(". ")[0]
    return (named, f"{named}: {purpose[:1].lower()}{purpose[1:].rstrip('.')}") if purpose else (named,)


def arguments_given(record: Record, instruction: str) -> dict[str, str]:
    """Those that the instruction holds. The others were looked up, so it need not speak of them."""
    words = tokens(instruction)
    shown = {name: as_text(value) for name, value in record.arguments.items()}
    return {name: value for name, value in shown.items() if tokens(value) and holds(words, value)}


def _fields_with(answer: Any, value: Any) -> Iterator[list[str]]:
    """For each record that holds the answer: the name of its field, and then those of the others."""
    for record in nested(value):
        if isinstance(record, dict):
            for key, item in record.items():
                if same_answer(item, answer) or same_answer(item, [answer]):
                    yield [str(key), *(str(other) for other in record if record[other] != item)]
