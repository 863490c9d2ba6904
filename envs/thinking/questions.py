"""Questions from OptimalThinkingBench's files, and from users' own with a column that names the half."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from spicegym.errors import InputError
from spicegym.spaces import MAX_TEXT_LENGTH
from spicegym.tasks import Task, pick_split, read_tasks
from spicegym.tasks.sharing import ColumnNames, Source, shared_until_changed


@dataclass(frozen=True)
class Question:
    text: str
    answer: str
    half: str
    """"easy" or "hard"."""
    part: str = "math"
    """Or "general". The two weigh the same in a half's metrics."""
    puzzle: Mapping[str, Any] | None = None
    """reasoning-gym's metadata, if that library made the question."""
    template: str = ""


_HALVES = {"overthinking": "easy", "easy": "easy", "underthinking": "hard", "hard": "hard"}
_SUBSET = re.compile(rf"({'|'.join(_HALVES)})[-_ ]?(?:bench|general|(math)s?)?")
_LONGEST_QUESTION = MAX_TEXT_LENGTH - 1000


@shared_until_changed
def read_questions(source: Source, columns: ColumnNames, split: str) -> Sequence[Question]:
    optional = ("answer", "subset", "half", "metadata")
    tasks = read_tasks(source, required=("question",), optional=optional, columns=columns)
    return pick_split([_question(task) for task in tasks], split, key=lambda q: " ".join(q.text.split()))


def _question(task: Task) -> Question:
    names = task.text("subset"), task.text("half")  # A user's own subset may be a subject.
    if not (subset := _SUBSET.fullmatch(names[0].lower()) or _SUBSET.fullmatch(names[1].lower())):
        name = names[1] or names[0]
        problem = f"{name[:40]!r} names no half" if name else "the row names no half"
        raise InputError(
            f"{task.where}: {problem}. Give it a 'half' of easy or hard, "
            "or a 'subset' of overthinkingbench or underthinkingbench."
        )
    if len(text := task.text("question")) > _LONGEST_QUESTION:
        raise InputError(f"{task.where}: a question may have at most {_LONGEST_QUESTION:,} characters.")
    # Only the published hard half has puzzles. Another file's metadata may be anything.
    metadata = _metadata(task) if subset[1] == "underthinking" else {}
    puzzle = metadata if isinstance(metadata.get("source_dataset"), str) else None
    # A puzzle with many right answers keeps one as an example.
    answer = str(metadata.get("example_answer") or task.text("answer"))
    if not answer:
        raise InputError(
            f'{task.where}: there is no answer. Fill it in, or name its column with columns="answer=NAME".'
        )
    generator = puzzle["source_dataset"] if puzzle else ""
    return Question(text, answer, _HALVES[subset[1]], "math" if subset[2] else "general", puzzle, generator)


def _metadata(task: Task) -> dict[str, Any]:
    value = task.get("metadata", {})
    try:
        metadata = json.loads(value if isinstance(value, str) else json.dumps(value, default=str))
    except (ValueError, RecursionError):
        metadata = None
    if not isinstance(metadata, dict):
        raise InputError(f"{task.where}: metadata must be a JSON object, as the published file has it.")
    return metadata
