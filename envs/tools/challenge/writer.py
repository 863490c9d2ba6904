"""The rule-based challenger: it turns one of an environment's own tasks into a Code-as-Task."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from spicegym.envs.tools.actions import Call, source
from spicegym.envs.tools.challenge.checks import uses_tools
from spicegym.envs.tools.challenge.mutants import (
    Miss,
    Plan,
    first_miss,
    variants_of,
    wrong_answers,
    wrong_writes,
)
from spicegym.envs.tools.challenge.proposal import MAX_INSTRUCTION_LENGTH, MIN_FAILURES
from spicegym.envs.tools.challenge.wording import flaw_of_wording
from spicegym.envs.tools.reference import Reference
from spicegym.envs.tools.tasks import ToolTask, answering
from spicegym.envs.tools.world import World


def write_task(world: World, example: ToolTask, reference: Reference) -> ToolTask | None:
    """None if the example would not make a sound task."""
    if not uses_tools(world, reference) or len(example.instruction) > MAX_INSTRUCTION_LENGTH:
        return None
    plan = [step for step, _ in reference.steps]
    conditions = [f"changes == {reference.changes!r}"] if reference.changes else []
    if reference.answer is not None:
        # A formula is the answer only while it needs no earlier call.
        stands_alone = len(plan) == 1 and plan[0].args and not reference.changes
        conditions.append(f"answer == {source(plan[0].args[0] if stands_alone else reference.answer)}")
    task = ToolTask(
        example.instruction, solution=example.solution or _code(plan), verifier=" and ".join(conditions)
    )
    if flaw_of_wording(world, task, reference):
        return None
    misses = (_last_steps(miss, reference) for miss, _ in _misses(world, reference))
    failures = tuple(dict.fromkeys(itertools.islice(filter(None, misses), 2 * MIN_FAILURES)))
    return replace(task, failures=failures[:MIN_FAILURES]) if len(failures) >= MIN_FAILURES else None


def _misses(world: World, reference: Reference) -> Iterator[Miss]:
    *earlier, last = (step for step, _ in reference.steps)
    if not earlier and last.args and isinstance(formula := last.args[0], Call):
        # The mistakes that a small model can learn to write: the input, nothing, and one wrong argument.
        for value in (_first_value(formula), 0):
            yield from first_miss(world, reference, [[answering(value)]])
        for variants in variants_of(world, last):
            yield from first_miss(world, reference, ([variant] for variant in variants))
    yield from wrong_writes(world, reference)
    yield from wrong_answers(world, reference)
    for value in ("done", 0):
        yield from first_miss(world, reference, [[answering(value)]])


def _first_value(value: object) -> object:
    return _first_value(value.args[0] if value.args else "") if isinstance(value, Call) else value


def _last_steps(plan: Plan, reference: Reference) -> str:
    """A failure case needs none of the look-ups that come before the first write."""
    return _code(plan[reference.writes[0] :] if reference.writes else plan[-1:])


def _code(plan: Plan) -> str:
    return "\n".join(map(str, plan))
