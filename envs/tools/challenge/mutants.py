"""Near misses of a solution. They are made from its calls, so none of its code runs here."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from spicegym.containers import ToolError
from spicegym.envs.tools.actions import Call
from spicegym.envs.tools.matching import same_answer
from spicegym.envs.tools.reference import Reference
from spicegym.envs.tools.tasks import answering
from spicegym.envs.tools.workspace import Workspace
from spicegym.envs.tools.world import World

Plan = Sequence[Call]
Miss = tuple[Plan, Workspace]

_WRITES_MUTATED = 8
_VALUES_TRIED = 12


def wrong_writes(world: World, reference: Reference) -> Iterator[Miss]:
    """For each write: another value of each argument, such as another order; then none of it, then two."""
    plan = [step for step, _ in reference.steps]
    for place in reference.writes[-_WRITES_MUTATED:]:
        before, write, after = plan[:place], plan[place], plan[place + 1 :]
        for variants in variants_of(world, write):
            yield from first_miss(world, reference, ([*before, variant, *after] for variant in variants))
        for times in (0, 2):
            yield from first_miss(world, reference, [[*before, *[write] * times, *after]])


def wrong_answers(world: World, reference: Reference) -> Iterator[Miss]:
    if reference.answer is not None:
        steps = [step for step, _ in reference.steps[:-1]]
        for value in _near(reference.answer):
            yield from first_miss(world, reference, [[*steps, answering(value)]])


def first_miss(world: World, reference: Reference, plans: Iterable[Plan]) -> Iterator[Miss]:
    """The first of `plans`, if any, that runs to its end and comes out unlike the reference."""
    for plan in plans:
        workspace = Workspace(world)
        try:
            for call in plan:
                workspace.make(call)
        except ToolError:
            continue
        if workspace.changes != reference.changes or not same_answer(reference.answer, workspace.answer):
            yield plan, workspace
            return


def variants_of(world: World, call: Call) -> Iterator[list[Call]]:
    """For each argument, those of inner calls too, the call with other values in its place."""
    for place, value in enumerate(call.args):
        for values in variants_of(world, value) if isinstance(value, Call) else [_others(world, value)]:
            yield [replace(call, args=(*call.args[:place], new, *call.args[place + 1 :])) for new in values]
    for name, value in call.kwargs.items():
        values = [*world.tools[call.name].choices(name), *_others(world, value)]
        yield [replace(call, kwargs={**call.kwargs, name: new}) for new in values]


def _others(world: World, value: Any) -> list[Any]:
    if isinstance(value, list) and value:
        return [*([new, *value[1:]] for new in _others(world, value[0])), value[1:]]
    siblings = world.siblings.get(value, ()) if isinstance(value, str) else ()
    return [*itertools.islice((name for name in siblings if name != value), _VALUES_TRIED), *_near(value)]


def _near(value: Any) -> list[Any]:
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, int | float):
        return [value + 1, value - 1, value * 10, -value, f"{value} or 1"]
    if isinstance(value, str):
        return [value[:-1], f"{value}1", f"1{value}"]
    if isinstance(value, list):
        return [value[:-1], [*value, *value[:1]], *([new, *value[1:]] for v in value[:1] for new in _near(v))]
    if isinstance(value, dict):
        return [
            {},
            *({**value, key: new} for key in list(value)[:_VALUES_TRIED] for new in _near(value[key])[:1]),
        ]
    return []
