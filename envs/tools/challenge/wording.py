"""Checks of an instruction against its solution: it must say enough, and not too much."""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from spicegym.envs.tools.challenge.flaws import Flaw
from spicegym.envs.tools.matching import Token, holds, tokens
from spicegym.envs.tools.reference import Reference
from spicegym.envs.tools.tasks import ToolTask
from spicegym.envs.tools.workspace import as_text
from spicegym.envs.tools.world import World

# Indexes, counts and per cent need no source.
_FREE_NUMBERS = frozenset(map(Decimal, (*range(10), 100)))
_FREE_TEXT_WORDS = 7


def flaw_of_wording(world: World, task: ToolTask, reference: Reference) -> Flaw | None:
    called = re.findall(r"\b(\w+)\(", task.instruction)
    is_told = not reference.changes and holds(tokens(task.instruction), as_text(reference.answer))
    if is_told or any(name in world.tools for name in called):
        return Flaw.GIVES_AWAY
    return None if _is_grounded(world, task, reference) else Flaw.UNDERSPECIFIED


def scores_the_answer(task: ToolTask, reference: Reference) -> bool:
    """Whether what is submitted matters, and is not just a closing word after some changes."""
    return not reference.changes or "answer" in task.verifier


def _is_grounded(world: World, task: ToolTask, reference: Reference) -> bool:
    """Each value that the solution spells out must have been shown to an executor by then."""
    known = set(tokens(f"{world.manual} {task.instruction}"))
    written = set(tokens(task.solution))
    for record in reference.calls:
        if record.name != world.last_tool or scores_the_answer(task, reference):
            for words in _words(record.arguments):
                if words <= written and not words <= known:
                    return False
        known |= set(tokens(as_text(record.result)))
    return {word for word in written if isinstance(word, Decimal)} <= known | _FREE_NUMBERS


def _words(value: Any) -> Iterator[set[Token]]:
    """Those of each value inside `value`. A sentence, such as a summary, is the agent's own to word."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _words(item)
    elif value is not None and not isinstance(value, bool) and len(str(value).split()) < _FREE_TEXT_WORDS:
        yield set(tokens(str(value)))
