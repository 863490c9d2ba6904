"""Whether a proposal is one of the environment's own tasks, in its words or in others."""

import contextlib
import functools
import json

from spicegym.envs.tools.env import ToolEnv
from spicegym.envs.tools.matching import holds, tokens
from spicegym.envs.tools.reference import Reference, reference_of
from spicegym.envs.tools.tasks import ToolTask
from spicegym.envs.tools.workspace import as_text
from spicegym.envs.tools.world import World
from spicegym.errors import InputError
from spicegym.factory import EnvFactory


def is_a_copy(env: ToolEnv, task: ToolTask, reference: Reference) -> bool:
    """Word for word, and with the same outcome."""
    same = (own for own in env.task_list if own.key == task.key)
    wanted = outcome_of(env.world, task, reference)
    return any(
        outcome_of(env.world, own, reference_of(env.world, own, env.sandbox)) == wanted for own in same
    )


def held_out_outcomes(factory: EnvFactory, env: ToolEnv) -> frozenset[str]:
    """None unless tasks are being written for training, and there is a test side."""
    if env.split == "train" and env.task_list:
        with contextlib.suppress(InputError), factory.given(split="test")() as made:
            test: ToolEnv = made.unwrapped  # type: ignore[assignment]
            return _outcomes(test.world, tuple(test.task_list), test.sandbox)
    return frozenset()


def outcome_of(world: World, task: ToolTask, reference: Reference) -> str:
    """What it changes, or else its answer and the values that the instruction gives for it."""
    if reference.changes:
        return json.dumps(reference.changes, sort_keys=True)
    words = tokens(task.instruction)
    calls = (record for record in reference.calls if record.name != world.last_tool)
    values = {as_text(value) for record in calls for value in record.arguments.values()}
    given = sorted({_plain(value) for value in values if tokens(value) and holds(words, value)})
    return json.dumps([_plain(as_text(reference.answer)), given])


@functools.lru_cache(maxsize=8)
def _outcomes(world: World, tasks: tuple[ToolTask, ...], sandbox: str) -> frozenset[str]:
    return frozenset(outcome_of(world, task, reference_of(world, task, sandbox)) for task in tasks)


def _plain(text: str) -> str:
    return text.casefold().removesuffix(".0")
