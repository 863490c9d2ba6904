"""The one pipeline. Running a recipe again on the same folder skips whatever its logs already hold."""

import contextlib
import functools
import itertools
import json
import logging
import os
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

from spicegym.agents.curation.copies import Copies, TestQuestions
from spicegym.agents.curation.settings import DataSettings
from spicegym.agents.curation.work import Record, Step, open_roles, record_env
from spicegym.agents.rollout.play import Assignment, Played
from spicegym.agents.rollout.runner import Runner, TooManyErrors
from spicegym.errors import InfrastructureError, InputError
from spicegym.model import Model
from spicegym.progress import progress
from spicegym.runs.folder import RunFolder


class Records:
    """They stay on disk; memory holds where each one is, and why it was rejected.

    Iterating gives those that are still in, in order. A record's `id` is its place in the input.
    """

    def __init__(self, inputs: Path) -> None:
        self.name = inputs.stem
        self._files, self._offsets = [inputs], array("q")
        for offset, record in _lines(inputs):
            if record is None or record["id"] != len(self._offsets):
                raise InputError(f"{inputs} is damaged. Delete it, and the run reads its input again.")
            self._offsets.append(offset)
        self.total = len(self._offsets)
        self._file_of = bytearray(self.total)
        self._rejected: dict[int, tuple[str, str]] = {}

    def __len__(self) -> int:
        return self.total - len(self._rejected)

    def __iter__(self) -> Iterator[Record]:
        return self.read(self.ids())

    def ids(self) -> list[int]:
        return [number for number in range(self.total) if number not in self._rejected]

    def read(self, ids: Iterable[int]) -> Iterator[Record]:
        with contextlib.ExitStack() as stack:
            files: dict[int, IO[bytes]] = {}
            for number in ids:
                if (which := self._file_of[number]) not in files:
                    files[which] = stack.enter_context(self._files[which].open("rb"))
                files[which].seek(self._offsets[number])
                yield json.loads(files[which].readline())

    def rejected(self) -> Iterator[Record]:
        """Each as it stood when it was rejected, with its `stage` and `reason`."""
        for record in self.read(sorted(self._rejected)):
            stage, reason = self._rejected[record["id"]]
            yield {"id": record["id"], "stage": stage, "reason": reason} | record

    def stages(self, ids: Iterable[int]) -> Counter[str]:
        """How many of these were rejected at each stage."""
        return Counter(self._rejected[number][0] for number in ids if number in self._rejected)

    def reject(self, number: int, stage: str, reason: str) -> None:
        self._rejected[number] = stage, reason

    def keep(self, places: Iterable[int], stage: str, reason: str) -> None:
        """Reject all but these, which count from 0 among the records that are still in."""
        kept = set(places)
        for place, number in enumerate(self.ids()):
            if place not in kept:
                self.reject(number, stage, reason)

    def take_results(self, log: Path, ids: Iterable[int]) -> list[int]:
        """Put the records `ids` as a step's log has them. Returns those that it lacks."""
        lacking = dict.fromkeys(ids)
        if log not in self._files:
            self._files.append(log)
        which = self._files.index(log)
        for offset, record in _lines(log):
            if record is not None and (number := record["id"]) in lacking:
                del lacking[number]
                self._file_of[number], self._offsets[number] = which, offset
                if "stage" in record:
                    self.reject(number, record["stage"], record["reason"])
        return list(lacking)


def _lines(path: Path) -> Iterator[tuple[int, Record | None]]:
    """Each line's offset and record, or None if it is damaged. A line that a kill cut short is dropped."""
    if not path.exists():
        return
    offset = 0
    with path.open("rb") as file:
        for line in file:
            if not line.endswith(b"\n"):
                os.truncate(path, offset)
                return
            try:
                record = json.loads(line)
            except ValueError:
                record = None
            yield offset, record if isinstance(record, dict) and isinstance(record.get("id"), int) else None
            offset += len(line)


DATA, REJECTED, FUNNEL, STEPS = "data.jsonl", "rejected.jsonl", "funnel.json", "steps"
PROMPTS = "prompts.jsonl"
ERROR = "error"
"""The stage of a record that the machinery failed. It is not logged, so resuming tries it again."""
# A question that was written from a document or a seed with a test question in it may well be its paraphrase.
_SEARCHED = ("question", "passage", "response", "worst_response", "trace", "text", "source_text", "original")
_INPUT, _PILOT = "input", 200
_log = logging.getLogger("spicegym")


class Pipeline:
    def __init__(
        self, folder: RunFolder, source: str, settings: DataSettings, roles: Mapping[str, Any]
    ) -> None:
        self.source, self._folder, self._settings, self._sources = source, folder, settings, roles
        # A killed process loses nothing that it wrote, and waiting for the disk would hold up every record.
        self._logs = RunFolder(folder.path / STEPS, syncs_appends=False)
        self._tests = TestQuestions.read(settings.decontaminate)
        self.has_results = False
        """Whether a model has finished any record yet."""

    def read(self, inputs: Iterable[Record]) -> Records:
        """The first `limit` inputs, each `per_input` times. All are read before any model is asked."""
        chosen = itertools.islice(inputs, self._settings.limit)
        return self.pool(_INPUT, (record for record in chosen for _ in range(self._settings.per_input)))

    def pool(self, name: str, records: Iterable[Record]) -> Records:
        """The run keeps its own copy, so `records` is not read again on resuming."""
        path = self._logs.path / f"{name}.jsonl"
        if not path.exists():
            self._logs.path.mkdir(exist_ok=True)
            numbered = ({"id": 0, **record} | {"id": n} for n, record in enumerate(records))
            self._logs.write_lines(path.name, numbered)
        return Records(path)

    def each(self, name: str, records: Records, step: Step, only: Iterable[int] | None = None) -> None:
        """Send every record, or those with the ids `only`, through `step`, each at its own pace."""
        ids = records.ids() if only is None else list(only)
        log = self._logs.path / f"{records.name}.{name}.jsonl"
        if not (waiting := records.take_results(log, ids)):
            return
        # Spread over the input, whose start may be all prefaces.
        is_large = records.name == _INPUT and len(ids) >= 2 * _PILOT
        pilot = set(ids[:: len(ids) // _PILOT]) if is_large else set()
        waiting.sort(key=lambda number: number not in pilot)
        unfinished = pilot.intersection(waiting)
        if pilot and not unfinished:
            self._check_yield(records, log, pilot)
        arguments = {"step": step, "settings": self._settings, **self._roles}
        with (
            Runner(record_env, "expert", env_args=arguments, **self._settings.for_runner()) as runner,
            progress(name, len(ids), len(ids) - len(waiting)) as advance,
        ):

            def keep(place: int, played: Played) -> None:
                episode, cause = played
                if cause:
                    records.reject(waiting[place], ERROR, str(episode.error))
                else:
                    self._logs.append(log.name, [episode.info["record"]])
                    self.has_results |= episode.info["asked"]
                advance()
                if waiting[place] in unfinished:
                    unfinished.remove(waiting[place])
                    if not unfinished:
                        self._check_yield(records, log, pilot)

            work = (
                Assignment(name, 0, runner.seed_for(log.name, record["id"]), options={"record": record})
                for record in records.read(waiting)
            )
            try:
                runner.stream(work, len(waiting), len(ids), keep)
            except TooManyErrors as error:
                last = error.__cause__
                cause = str(last) if isinstance(last, InfrastructureError) else repr(last)
                raise InfrastructureError(
                    f"Stopped, with every finished record saved: {cause.rstrip('.')}. "
                    "If only a few records fail, raise max_error_rate to go past them."
                ) from last
        records.take_results(log, waiting)

    def clean(self, records: Records, field: str, *, is_input: bool = False) -> None:
        """Reject what holds a test question, and then what repeats an earlier record's `field`.

        If that `is_input`, the `per_input` records of one input are meant to share it.
        """
        together = self._settings.per_input if is_input else 1
        copies = Copies(len(records), self._settings.similarity)
        for record in records:
            texts = [record[name] for name in _SEARCHED if record.get(name)] + record.get("seeds", [])
            if test := next(filter(None, map(self._tests.find, texts)), None):
                records.reject(record["id"], "contaminated", f"It shares its words with {test}.")
                continue
            copy = copies.add(record["id"], record[field])
            if copy and copy.of // together != record["id"] // together:
                stage = "duplicate" if copy.is_exact else "near_duplicate"
                reason = f"Its {field} has similarity {copy.similarity:.2f} to that of record {copy.of}."
                records.reject(record["id"], stage, reason)

    def save(self, name: str, lines: Iterable[Mapping[str, Any]]) -> None:
        self._folder.write_lines(name, lines)

    def finish(self, records: Records, shape: Callable[[Record], Record] = lambda record: record) -> None:
        """Write the run's result. `shape` gives a kept record its final form."""
        write_results(self._folder, map(shape, records), records.rejected())

    def _check_yield(self, records: Records, log: Path, pilot: set[int]) -> None:
        """Every recipe's premise is that these models can make some good records from this input."""
        records.take_results(log, pilot)
        stages = records.stages(pilot)
        passed = len(pilot) - stages.total()
        _log.info(f"{passed} of a sample of {len(pilot)} records pass.")
        if not passed and stages[ERROR] < len(pilot) and self._settings.require_premises:
            raise InputError(
                f"None of a sample of {len(pilot)} records passed: {_written(stages)}. Their reasons are in "
                f"{log}. Use a stronger model, or raise max_new_tokens if replies were cut off. "
                "To go on anyway, add --resume --set require_premises=false."
            )

    @functools.cached_property
    def _roles(self) -> dict[str, Model]:
        """Weights are loaded only when there is something left to ask."""
        return open_roles(self._sources, self._settings)


def _written(stages: Counter[str]) -> str:
    return ", ".join(f"{number} at {stage}" for stage, number in stages.most_common())


def write_results(folder: RunFolder, kept: Iterable[Record], rejected: Iterable[Record]) -> None:
    """The three files of any recipe that curates data. The funnel comes last, and counts what was written."""
    stages = Counter[str]()

    def counted() -> Iterator[Record]:
        for record in rejected:
            stages[record["stage"]] += 1
            yield record

    fallen, count = folder.write_lines(REJECTED, counted()), folder.write_lines(DATA, kept)
    funnel = {"generated": fallen + count, "rejected": dict(stages.most_common()), "kept": count}
    folder.write_json(FUNNEL, funnel)
    reasons = f"The reasons are in {folder.path / REJECTED}."
    if not count:
        _log.warning(f"No record was kept: {_written(stages)}. {reasons}")
    if stages[ERROR]:
        _log.warning(f"{stages[ERROR]} record(s) failed, and resuming tries them again. {reasons}")
