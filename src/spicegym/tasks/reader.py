"""Reading tasks from a file, a folder or a Hugging Face data set."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from spicegym.errors import InputError
from spicegym.tasks.columns import Columns, as_text, is_blank, with_fields
from spicegym.tasks.records import source_name, source_rows

_log = logging.getLogger("spicegym")
_ANSWER_FIELDS = ("value", "aliases", "ground_truth", "target")


@dataclass(frozen=True)
class Task:
    """One row of a task file."""

    fields: dict[str, Any]
    """The requested values by canonical name. An optional one that is blank is left out."""
    row: dict[str, Any]
    """The whole record, as the file has it."""
    where: str
    """Its place, such as "tasks.csv, line 7", for error messages."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """The column that each name was found in."""

    def __getitem__(self, name: str) -> Any:
        return self.fields[name]

    def __contains__(self, name: str) -> bool:
        return name in self.fields

    def get(self, name: str, default: Any = None) -> Any:
        return self.fields.get(name, default)

    def text(self, name: str) -> str:
        """The value as text: "" if there is none, and the first entry of a list."""
        return as_text(self.fields.get(name))


def read_tasks(
    source: str | os.PathLike[str],
    *,
    required: Sequence[str] = ("question", "answer"),
    optional: Sequence[str] = (),
    columns: Mapping[str, str] | str | None = None,
) -> list[Task]:
    """Every task in `source`, in file order.

    `source` is a JSON Lines, JSON, SQuAD, CSV, TSV or Parquet file (gzipped or not), a folder of them, or
    `hf:NAME[:CONFIG][@SPLIT]`. Columns are found by their usual names; `columns` names others.
    """
    return list(stream_tasks(source, required, optional, columns))


def stream_tasks(
    source: str | os.PathLike[str],
    required: Sequence[str],
    optional: Sequence[str] = (),
    columns: Mapping[str, str] | str | None = None,
) -> Iterator[Task]:
    """`read_tasks`, a task at a time."""
    name = source_name(source)
    wanted = Columns(required, optional, columns)
    is_empty, unanswerable = True, 0
    for row, where in source_rows(name, wanted):
        cells = with_fields(row)
        if row.get("answer", "") is None and not is_blank(row.get("label")):  # As AGIEval's choices have it.
            cells = cells | {"answer": row["label"]}
        found = wanted.require(cells, where)
        fields = {name: cells[column] for name, column in found.items()}
        if (accepted := _accepted_answers(fields.get("answer"), row)) is not None:
            if not accepted:
                unanswerable += 1
                continue
            fields["answer"] = accepted
        fields = {name: value for name, value in fields.items() if not is_blank(value)}
        for needed in required:
            if needed not in fields:
                raise InputError(
                    f"{where}: {found[needed]!r} is empty. Fill it in, remove the row, "
                    f'or name another column with columns="{needed}=NAME".'
                )
        is_empty = False
        yield Task(fields, row, where, found)
    if is_empty:
        cause = f": all {unanswerable} questions are unanswerable" if unanswerable else ""
        raise InputError(f"{name} holds no tasks{cause}. Each row needs: {', '.join(required)}.")
    if unanswerable:
        _log.warning("%s: left out %d unanswerable question(s).", name, unanswerable)


def _accepted_answers(answer: Any, row: dict[str, Any]) -> list[str] | None:
    """The accepted strings of an answer in a shape of SQuAD's, TriviaQA's or verl's. None for any other."""
    if row.get("is_impossible") is True or (answer == [] and "context" in row):
        return []
    if isinstance(answer, dict) and isinstance(answer.get("text"), list):
        texts = answer["text"]
    elif isinstance(answer, dict) and (
        known := [answer[key] for key in answer if key.lower() in _ANSWER_FIELDS]
    ):
        inner = [
            _accepted_answers(value, {}) or value
            for value in sorted(known, key=lambda v: isinstance(v, list))
        ]
        texts = [text for value in inner for text in (value if isinstance(value, list) else [value])]
    elif isinstance(answer, list) and answer and all(isinstance(a, dict) and "text" in a for a in answer):
        texts = [entry["text"] for entry in answer]
    else:
        return None
    return list(dict.fromkeys(filter(None, map(as_text, texts))))
