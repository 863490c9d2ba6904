"""The filter. The solution, each failure case and each verdict run from a fresh state, in the sandbox."""

import functools
import itertools
import os
import re
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any

from spicegym.containers import ToolError
from spicegym.envs.tools.actions import Call
from spicegym.envs.tools.challenge.flaws import Flaw
from spicegym.envs.tools.matching import Token, holds, same_answer, tokens
from spicegym.envs.tools.reference import Reference, replay, verify
from spicegym.envs.tools.tasks import ToolTask, answering
from spicegym.envs.tools.world import Workspace, World, as_text, nested

# A batch of proposals arrives at once. Vetting all together would start a box for each, and starve them.
_turns = functools.cache(lambda process: threading.Semaphore(2 * (os.cpu_count() or 1)))


def vet(world: World, task: ToolTask, sandbox: str) -> Reference | Flaw:
    """What the solution does if the task is sound, or else its first flaw."""
    with _turns(os.getpid()):
        return _vet(world, task, sandbox)


def _vet(world: World, task: ToolTask, sandbox: str) -> Reference | Flaw:
    def play(code: str) -> Workspace | None:
        with Workspace(world, sandbox) as workspace:
            return workspace if workspace.run(code).status == "ok" else None

    def passes(workspace: Workspace) -> bool:
        return verify(task, reference, workspace, sandbox).value is True

    if (solved := play(task.solution)) is None:
        return Flaw.SOLUTION_CRASHES
    reference = replay(world, [record.call for record in solved.log])
    verdict = verify(task, reference, solved, sandbox).value
    if verdict is not True:
        return Flaw.SOLUTION_FAILS if verdict is False else Flaw.VERIFIER_CRASHES
    if passes(Workspace(world)):
        return Flaw.NOTHING_PASSES
    failures = [workspace for workspace in map(play, task.failures) if workspace and workspace.log]
    if len(failures) < len(task.failures):
        return Flaw.FAILURE_CRASHES
    if any(map(passes, failures)):
        return Flaw.FAILURE_PASSES
    answers = wrong_answers(world, reference) if _scores_the_answer(task, reference) else ()
    if any(passes(workspace) for _, workspace in itertools.chain(answers, wrong_writes(world, reference))):
        return Flaw.MUTANT_PASSES
    if not uses_tools(reference):
        return Flaw.NO_TOOLS
    if (again := play(task.solution)) is None or again.log != solved.log or not passes(again):
        return Flaw.UNSTABLE
    return flaw_of_wording(world, task, reference) or reference


def uses_tools(reference: Reference) -> bool:
    return bool(reference.work) and (bool(reference.changes) or reference.answer is not None)


# An instruction must say enough for its solution, and not too much.

# Indexes, counts and per cent need no source.
_FREE_NUMBERS = frozenset(map(Decimal, (*range(10), 100)))
_FREE_TEXT_WORDS = 7


def flaw_of_wording(world: World, task: ToolTask, reference: Reference) -> Flaw | None:
    called = re.findall(r"\b(\w+)\(", task.instruction)
    is_told = not reference.changes and holds(tokens(task.instruction), as_text(reference.answer))
    if is_told or any(name in world.tools for name in called):
        return Flaw.GIVES_AWAY
    return None if _is_grounded(world, task, reference) else Flaw.UNDERSPECIFIED


def _scores_the_answer(task: ToolTask, reference: Reference) -> bool:
    """Whether what is submitted matters, and is not just a closing word after some changes."""
    return not reference.changes or "answer" in task.verifier


def _is_grounded(world: World, task: ToolTask, reference: Reference) -> bool:
    """Each value that the solution spells out must have been shown to an executor by then."""
    known = set(tokens(f"{world.manual} {task.instruction}"))
    written = set(tokens(task.solution))
    for record in reference.calls:
        if record.name != world.last_tool or _scores_the_answer(task, reference):
            for words in _words(record.arguments):
                if words <= written and not words <= known:
                    return False
        known |= set(tokens(as_text(record.result)))
    return {word for word in written if isinstance(word, Decimal)} <= known | _FREE_NUMBERS


def _words(value: Any) -> Iterator[set[Token]]:
    """Those of each value inside `value`. A sentence, such as a summary, is the agent's own to word."""
    for item in nested(value):
        if not isinstance(item, dict | list | bool | None) and len(str(item).split()) < _FREE_TEXT_WORDS:
            yield set(tokens(str(item)))


# Mutants are near misses of a solution. They are made from its calls, so none of its code runs here.

Plan = Sequence[Call]
Miss = tuple[Plan, Workspace]

_WRITES_MUTATED = 8
_VALUES_TRIED = 12


def wrong_writes(world: World, reference: Reference) -> Iterator[Miss]:
    """For each write: another value of each argument, such as another order; then none of it, then two."""
    plan = reference.plan
    for place in reference.writes[-_WRITES_MUTATED:]:
        before, write, after = plan[:place], plan[place], plan[place + 1 :]
        for variants in variants_of(world, write):
            yield from first_miss(world, reference, ([*before, variant, *after] for variant in variants))
        for times in (0, 2):
            yield from first_miss(world, reference, [[*before, *[write] * times, *after]])


def wrong_answers(world: World, reference: Reference) -> Iterator[Miss]:
    if reference.answer is not None:
        for value in _near(reference.answer):
            yield from first_miss(world, reference, [[*reference.plan[:-1], answering(value)]])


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
