"""The one pipeline. Running a recipe again on the same folder skips whatever its logs already hold."""

import functools
import itertools
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from spicegym.agents.curation.copies import Copies, TestQuestions
from spicegym.agents.curation.records import Records
from spicegym.agents.curation.roles import open_roles
from spicegym.agents.curation.settings import DataSettings
from spicegym.agents.curation.work import Record, Step, record_env
from spicegym.agents.rollout.pool import Assignment, Played
from spicegym.agents.rollout.runner import Runner, TooManyErrors
from spicegym.errors import InfrastructureError
from spicegym.model import Model
from spicegym.progress import progress
from spicegym.runs.folder import RunFolder

DATA, REJECTED, FUNNEL, STEPS = "data.jsonl", "rejected.jsonl", "funnel.json", "steps"
PROMPTS = "prompts.jsonl"
ERROR = "error"
"""The stage of a record that the machinery failed. It is not logged, so resuming tries it again."""
# A question that was written from a document or a seed with a test question in it may well be its paraphrase.
_SEARCHED = ("question", "passage", "response", "worst_response", "trace", "text", "source_text", "original")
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
        return self.pool("input", (record for record in chosen for _ in range(self._settings.per_input)))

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

    @functools.cached_property
    def _roles(self) -> dict[str, Model]:
        """Weights are loaded only when there is something left to ask."""
        return open_roles(self._sources, self._settings)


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
        falls = ", ".join(f"{number} at {stage}" for stage, number in stages.most_common())
        _log.warning(f"No record was kept: {falls}. {reasons}")
    if stages[ERROR]:
        _log.warning(f"{stages[ERROR]} record(s) failed, and resuming tries them again. {reasons}")
