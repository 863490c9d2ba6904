"""Tasks from a file in the published format. What vetting finds is kept in the cache folder."""

import contextlib
import functools
import hashlib
import json
import logging
import re
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

from spicegym.containers import Sandbox
from spicegym.containers.inside.plain import pack, unpack
from spicegym.containers.sandbox import shared_sandbox
from spicegym.disk import cache_folder
from spicegym.envs.colbench.backend.task import Case, Task
from spicegym.envs.colbench.backend.vetting import Row, vet
from spicegym.errors import InfrastructureError, InputError
from spicegym.tasks import pick_split, read_tasks
from spicegym.tasks.columns import read_literal
from spicegym.tasks.records import source_name
from spicegym.tasks.sharing import ColumnNames, Reader, Source, shared_until_changed

_log = logging.getLogger("spicegym")
_COLUMNS = ("problem_description", "ground_truth", "test_cases")
_FORMAT = 1
_MANY_ROWS = 2000
# Results depend on the box's Python and its packages.
_DESCRIBE_BOX = (
    "import os, sys\n[sys.version, *(sorted(os.listdir(p)) for p in sys.path if p.endswith('-packages') "
    "and os.path.isdir(p))]"
)


class TaskFile(NamedTuple):
    tasks: Sequence[Task]
    left_out: Mapping[str, str]
    """The reason for each row that is no task, by its place in the file."""


@functools.cache
def reader_for(sandbox: str) -> Reader[TaskFile]:
    return shared_until_changed(lambda source, columns, split: _read(source, columns, split, sandbox))


def _read(source: Source, columns: ColumnNames, split: str, sandbox: str) -> TaskFile:
    # A blank cell costs its own row only, so only the first column is required of each.
    records = read_tasks(source, required=_COLUMNS[:1], optional=_COLUMNS[1:], columns=columns)
    for column in _COLUMNS[1:]:
        if not any(column in record for record in records):
            raise InputError(
                f"{records[0].where}: no row has a {column!r}. The columns are: "
                f'{", ".join(map(repr, records[0].row))}. Name the right one with columns="{column}=NAME".'
            )
    rows = [Row(r.text(_COLUMNS[0]), _code(r.text(_COLUMNS[1])), _tests(r.get(_COLUMNS[2]))) for r in records]
    verdicts = _vetted(shared_sandbox(sandbox), rows)
    left_out = {r.where: why for r, why in zip(records, verdicts, strict=True) if isinstance(why, str)}
    tasks = [verdict for verdict in verdicts if isinstance(verdict, Task)]
    if not tasks:
        where, why = next(iter(left_out.items()))
        raise InputError(f"No task can be scored. {where}: {why}.")
    if left_out:
        reasons = Counter(left_out.values()).most_common(3)
        _log.warning(
            "%s: left out %d of %d tasks; env.unwrapped.left_out has each reason. Most often: %s.",
            *(source_name(source), len(rows) - len(tasks), len(rows)),
            "; ".join(f"{why} ({count})" for why, count in reasons),
        )
    return TaskFile(pick_split(tasks, split, key=lambda task: " ".join(task.request.split())), left_out)


def _code(text: str) -> str:
    text = re.sub(r"\r\n?", "\n", text)
    block = re.fullmatch(r"(?s)```\w*\n(.*)```", text)
    return (block[1] if block else text).strip()


def _tests(cell: Any) -> list[str]:
    """A table gives every row every test's name, with None for those it lacks. CSV holds them as text."""
    if isinstance(cell, str):
        try:
            cell = read_literal(cell)
        except ValueError:
            cell = cell.splitlines()
    entries = cell.values() if isinstance(cell, dict) else cell if isinstance(cell, list) else ()
    # A Parquet map is a list of pairs.
    tests = [entry[1] if isinstance(entry, tuple) and len(entry) == 2 else entry for entry in entries]
    return [test if isinstance(test, str) else "" for test in tests if test is not None]


def _vetted(box: Sandbox, rows: Sequence[Row]) -> list[Task | str]:
    path = cache_folder() / "colbench" / f"{_fingerprint(box, rows)}.json"
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # Without a cache it is only slower.
            path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            stack.enter_context(FileLock(path.with_suffix(".lock")))
        with contextlib.suppress(OSError, ValueError, TypeError):
            return [
                _restored(row, entry) for row, entry in zip(rows, json.loads(path.read_bytes()), strict=True)
            ]
        if len(rows) >= _MANY_ROWS:
            _log.warning("Running the references of %d tasks, once. Later loads use the cache.", len(rows))
        verdicts = vet(box, rows)
        with contextlib.suppress(OSError):
            with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as file:
                file.write(json.dumps([_stored(verdict) for verdict in verdicts]))
            Path(file.name).replace(path)
        return verdicts


def _fingerprint(box: Sandbox, rows: Sequence[Row]) -> str:
    description = box.run(_DESCRIBE_BOX)
    if description.value is None:
        raise InfrastructureError(f"The sandbox could not list its packages. {description.stderr}")
    digest = hashlib.sha256(json.dumps([_FORMAT, box.backend, description.value, rows]).encode())
    for module in ("calls", "harness", "messages", "purity", "scoring", "trials", "vetting"):
        digest.update(Path(__file__).with_name(f"{module}.py").read_bytes())
    return digest.hexdigest()[:32]


def _stored(verdict: Task | str) -> Any:
    if isinstance(verdict, str):
        return verdict
    return [verdict.request, verdict.name, [[call, pack(expected)] for call, expected in verdict.cases]]


def _restored(row: Row, entry: Any) -> Task | str:
    if isinstance(entry, str):
        return entry
    request, name, packed = entry
    cases = [Case(call, unpack(expected)) for call, expected in packed]
    return Task(request, name, row.reference, cases, len(row.tests) - len(cases))
