"""A Code-as-Task as a challenger writes it, in labelled lines or one JSON object.

The rule-based challenger, `write_task`, makes one out of an environment's own task.
"""

import itertools
import json
import re
import textwrap
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from spicegym.envs.tools.actions import MAX_ACTION_LENGTH, Call, source
from spicegym.envs.tools.challenge.checks import (
    Miss,
    Plan,
    first_miss,
    flaw_of_wording,
    uses_tools,
    variants_of,
    wrong_answers,
    wrong_writes,
)
from spicegym.envs.tools.reference import Reference
from spicegym.envs.tools.tasks import ToolTask, answering
from spicegym.envs.tools.world import World
from spicegym.rewards.thoughts import without_thinking

MIN_FAILURES, MAX_FAILURES = 3, 10
MAX_INSTRUCTION_LENGTH = 2000
FORMAT = """\
Task: an instruction
Solution: Python that does it
Verifier: Python that is True for the right answer or changes
Failure: Python that does it wrongly, in three such lines"""

_LABEL = re.compile(
    r"^[*#]{0,4} ?(task|instruction|solution|verifier|failure)(?: case)?(?: \d+)?\*{0,2}:\*{0,2}", re.I | re.M
)
_FENCED = re.compile(r"\s*```(?:\w*\n)?(.*?)```|\s*`([^`]+)`\s*\Z", re.S)


def is_proposal(reply: str) -> bool:
    return bool(_parts(reply))


def read_proposal(reply: str) -> ToolTask | None:
    parts = _parts(reply)
    texts = [parts.get(name) for name in ("instruction", "solution", "verifier")]
    if not isinstance(failures := parts.get("failures"), list):
        return None
    if not all(isinstance(text, str) and text.strip() for text in [*texts, *failures]):
        return None
    instruction, solution, verifier = map(str, texts)
    cases = tuple({"".join(_code(case).split()): _code(case) for case in failures}.values())
    if not MIN_FAILURES <= len(cases) <= MAX_FAILURES or len(instruction) > MAX_INSTRUCTION_LENGTH:
        return None
    return ToolTask(instruction.strip(), solution=_code(solution), verifier=_code(verifier), failures=cases)


def write_proposal(task: ToolTask) -> str:
    codes = [("Solution", task.solution), ("Verifier", task.verifier)]
    codes += [("Failure", code) for code in task.failures]
    lines = (f"{label}:\n{code}" if "\n" in code else f"{label}: {code}" for label, code in codes)
    return "\n".join([f"Task: {' '.join(task.instruction.split())}", *lines])


def _parts(reply: str) -> dict[str, Any]:
    text = without_thinking(reply)
    if len(text) > MAX_ACTION_LENGTH:
        return {}
    _, *pieces = _LABEL.split(text)
    parts: dict[str, Any] = {}
    for label, value in zip(pieces[::2], pieces[1::2], strict=True):
        name = label.lower().replace("task", "instruction")
        if name == "failure":
            parts.setdefault("failures", []).append(value)
        elif name in parts:
            break  # A second task begins.
        else:
            parts[name] = value
    return parts or _json_parts(text)


def _json_parts(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text[text.find("{") : text.rfind("}") + 1], strict=False)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) and "instruction" in value else {}


def _code(text: str) -> str:
    if fenced := _FENCED.match(text):
        text = fenced[1] or fenced[2] or ""
    first, _, rest = text.partition("\n")
    return (f"{first.strip()}\n{rest}" if first.strip() else textwrap.dedent(rest)).strip()


def write_task(world: World, example: ToolTask, reference: Reference) -> ToolTask | None:
    """None if the example would not make a sound task."""
    if not uses_tools(reference) or len(example.instruction) > MAX_INSTRUCTION_LENGTH:
        return None
    plan = reference.plan
    conditions = [f"changes == {reference.changes!r}"] if reference.changes else []
    if reference.answer is not None:
        # A formula is the answer only while it needs no earlier call.
        stands_alone = len(plan) == 1 and plan[0].args and not reference.changes
        conditions.append(f"answer == {source(plan[0].args[0] if stands_alone else reference.answer)}")
    task = ToolTask(
        example.instruction, solution=example.solution or _as_code(plan), verifier=" and ".join(conditions)
    )
    if flaw_of_wording(world, task, reference):
        return None
    misses = (_last_steps(miss, reference) for miss, _ in _misses(world, reference))
    failures = tuple(dict.fromkeys(itertools.islice(filter(None, misses), 2 * MIN_FAILURES)))
    return replace(task, failures=failures[:MIN_FAILURES]) if len(failures) >= MIN_FAILURES else None


def _misses(world: World, reference: Reference) -> Iterator[Miss]:
    *earlier, last = reference.plan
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
    return _as_code(plan[reference.writes[0] :] if reference.writes else plan[-1:])


def _as_code(plan: Plan) -> str:
    return "\n".join(map(str, plan))
