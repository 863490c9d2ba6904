"""What a solution does, in words, for a model to compare with the instruction that it is meant to follow."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from spicegym.envs.tools.matching import holds, same_answer, tokens
from spicegym.envs.tools.reference import Reference
from spicegym.envs.tools.workspace import Record, as_text
from spicegym.envs.tools.world import World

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
    calls = [record for record in reference.calls if record.name != world.last_tool]
    if reference.changes:
        writes = (reference.calls[reference.steps[place][1] - 1] for place in reference.writes)
        return Description(list(dict.fromkeys(_wordings(world, write, instruction) for write in writes)))
    finder = next((r for r in reversed(calls) if is_among(reference.answer, r.result)), calls[-1])
    step = _wordings(world, finder, instruction)
    if not (found := next(_fields_with(reference.answer, finder.result), None)):
        return Description([step], is_among(reference.answer, finder.result))
    own, *others = (f"find out the {name.replace('_', ' ')}" for name in found)
    return Description([[own, *step]], rivals=others[:_RIVALS])


def is_among(answer: Any, result: Any) -> bool:
    return same_answer(result, answer) or holds(tokens(as_text(result)), as_text(answer))


def _wordings(world: World, record: Record, instruction: str) -> Step:
    named = f"{record.name.replace('_', ' ')}{_given(record, instruction)}"
    purpose = world.tools[record.name].description.partition(". ")[0]
    return (named, f"{named}: {purpose[:1].lower()}{purpose[1:].rstrip('.')}") if purpose else (named,)


def _given(record: Record, instruction: str) -> str:
    """The other arguments were looked up, so the instruction need not speak of them."""
    words = tokens(instruction)
    shown = {name.replace("_", " "): as_text(value) for name, value in record.arguments.items()}
    given = [f"{name} {value}" for name, value in shown.items() if tokens(value) and holds(words, value)]
    return f" ({', '.join(given)})" if given else ""


def _fields_with(answer: Any, value: Any) -> Iterator[list[str]]:
    """For each record that holds the answer: the name of its field, and then those of the others."""
    if isinstance(value, dict):
        for key, item in value.items():
            if same_answer(item, answer) or same_answer(item, [answer]):
                yield [str(key), *(str(other) for other in value if value[other] != item)]
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _fields_with(answer, item)
