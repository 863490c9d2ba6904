"""A Code-as-Task as the challenger writes it: labelled lines, or one JSON object."""

import json
import re
import textwrap
from typing import Any

from spicegym.envs.tools.actions import MAX_ACTION_LENGTH
from spicegym.envs.tools.tasks import ToolTask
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
    texts, failures = (
        [parts.get(name) for name in ("instruction", "solution", "verifier")],
        parts.get("failures"),
    )
    if not isinstance(failures, list) or not all(
        isinstance(t, str) and t.strip() for t in [*texts, *failures]
    ):
        return None
    instruction, solution, verifier = map(str, texts)
    cases = tuple({"".join(_code(case).split()): _code(case) for case in failures}.values())
    if not MIN_FAILURES <= len(cases) <= MAX_FAILURES or len(instruction) > MAX_INSTRUCTION_LENGTH:
        return None
    return ToolTask(instruction.strip(), solution=_code(solution), verifier=_code(verifier), failures=cases)


def write_proposal(task: ToolTask) -> str:
    codes = [
        ("Solution", task.solution),
        ("Verifier", task.verifier),
        *(("Failure", f) for f in task.failures),
    ]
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
