"""A run's folder. Whenever its process dies, the folder holds a whole, earlier state."""

import contextlib
import importlib.metadata
import json
import math
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import tomli_w

from spicegym.disk import atomic_write, explaining_write_failure, write_failure
from spicegym.episode import Episode
from spicegym.errors import InputError
from spicegym.runs.attachments import AttachmentStore
from spicegym.runs.config import read_fingerprints, read_format, storable
from spicegym.runs.fingerprints import changed, fingerprint, named_inputs
from spicegym.runs.trust import remember_as_own
from spicegym.tasks.splits import as_in_format, run_format

CONFIG, METRICS, EPISODES = "config.toml", "metrics.jsonl", "episodes.jsonl"
REPLIES, SUMMARY, INITIAL_MODEL = "replies.jsonl", "summary.json", "initial_model"
EVALUATIONS = "evaluations.jsonl"
"""A training run's held-out episodes."""
PROGRESS = "progress.json"
"""The summary so far of a training run that has not ended."""
REPORT = "report.html"
WEIGHTS = ".weights"
"""Where weights wait for a server to read them."""
CHECKPOINT = "checkpoint.safetensors"
_LOGS = (METRICS, EPISODES, EVALUATIONS)
_USUAL_FILES = (*_LOGS, REPLIES, PROGRESS, SUMMARY, CHECKPOINT, "model", INITIAL_MODEL)
_LOCK = ".lock"
_LIBRARIES = ("spicegym", "gymnasium", "numpy", "torch", "transformers", "peft")


class RunFolder:
    def __init__(
        self, path: str | os.PathLike[str], *, writes: Iterable[str] = (), syncs_appends: bool = True
    ) -> None:
        """`writes` names what this kind of run leaves there, beside the usual files."""
        self.writes = (*_USUAL_FILES, *writes)
        self.path = Path(path).expanduser().absolute()
        self._syncs_appends, self._was_free = syncs_appends, False
        self._attachments = AttachmentStore(self.path)
        self._fingerprints: dict[str, str] = {}

    @property
    def holds_run(self) -> bool:
        return (self.path / CONFIG).is_file()

    def check_is_free(self) -> None:
        if self.holds_run:
            raise InputError(
                f"{self.path} already holds a run. Choose another folder, or go on with it by --resume "
                "(resume=True in Python)."
            )
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file. A run needs a folder.")
        if taken := [name for name in self.writes if (self.path / name).exists()]:
            raise InputError(
                f"{self.path} has a {taken[0]} that the run would overwrite. Choose another folder."
            )
        self._was_free = True

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """One process at a time. The system drops the lock when its holder dies."""
        lock = filelock.FileLock(self.path / _LOCK, blocking=False)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            raise InputError(f"Another process is using {self.path}.") from None
        except OSError as error:
            raise InputError(f"Cannot write to {self.path}: {error.strerror}.") from error
        try:
            yield
        finally:
            lock.release()

    def pin_inputs(self, arguments: Mapping[str, Any]) -> None:
        """Note the content of what `arguments` name, for `write_config`. Refuse any that has changed."""
        before = read_fingerprints(self.path / CONFIG) if self.holds_run else {}
        is_first, self._fingerprints = not self.holds_run, dict(before)
        for name, source in named_inputs(arguments):
            # What appeared after the start, such as an environment's log, is no input.
            if is_first or name in before:
                self._fingerprints[name] = fingerprint(source, self.path)
                if before.get(name, self._fingerprints[name]) != self._fingerprints[name]:
                    raise changed(source, self.path)

    def write_config(self, config: Mapping[str, Any]) -> None:
        versions = {name: version for name in _LIBRARIES if (version := installed_version(name))}
        notes = {"versions": versions, "fingerprints": self._fingerprints}
        text = tomli_w.dumps(storable({"format": run_format.get(), **config}) | notes)
        with self.replacing(CONFIG) as draft:
            draft.write_text(text, encoding="utf-8", errors="backslashreplace")
        remember_as_own(self.path / CONFIG, config)

    def write_json(self, name: str, value: object) -> None:
        with self.replacing(name) as draft:
            draft.write_text(json.dumps(value, indent=2) + "\n", encoding="utf-8")

    @contextlib.contextmanager
    def replacing(self, name: str) -> Iterator[Path]:
        """A path to write a file or folder to. It takes the name `name` once it is whole and on disk."""
        with explaining_write_failure(self.path / name), atomic_write(self.path / name, locked=True) as draft:
            yield draft

    def write_lines(self, name: str, records: Iterable[Mapping[str, Any]]) -> int:
        """Replace a JSON Lines file. Returns how many lines it has."""
        count = 0
        with self.replacing(name) as draft, draft.open("w", encoding="utf-8") as file:
            for record in records:
                file.write(json.dumps(record) + "\n")
                count += 1
        return count

    def append(self, name: str, records: Iterable[Mapping[str, Any]]) -> None:
        lines = "".join(json.dumps(_plain(record)) + "\n" for record in records).encode()
        try:
            with (self.path / name).open("ab", buffering=0) as log:
                size, written = log.tell(), 0
                try:
                    while written < len(lines):
                        written += log.write(lines[written:])
                    if self._syncs_appends:
                        os.fsync(log.fileno())
                except BaseException:
                    log.truncate(size)
                    raise
        except OSError as error:
            raise write_failure(self.path / name, error) from error

    def append_episodes(
        self, episodes: Iterable[Episode], where: Mapping[str, Any] | None = None, log: str = EPISODES
    ) -> None:
        """A line an episode, opening with `where`. Attached files reach the disk before a line names them."""
        records = []
        for episode in episodes:
            records.append({**(where or {}), **episode.record()})
            for turn, entry in zip(episode.turns, records[-1]["turns"], strict=True):
                if turn.files:
                    entry["files"] = {name: self._attachments.keep(name, c) for name, c in turn.files.items()}
        self.append(log, records)

    def has_steps(self) -> bool:
        sizes = self.log_sizes()
        return bool(sizes[METRICS] or sizes[EPISODES])

    def abandon(self) -> None:
        """A resumed run stays, since only files that were absent at the start are surely the run's own."""
        for path in (self.path / name for name in (*self.writes, CONFIG) if self._was_free):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)

    def log_sizes(self) -> dict[str, int]:
        paths = (self.path / name for name in _LOGS)
        return {path.name: path.stat().st_size if path.exists() else 0 for path in paths}

    def cut_logs(self, sizes: Mapping[str, int], *names: str) -> None:
        """Drop the lines and files written since a checkpoint, as their steps will be played again."""
        for name, size in self.log_sizes().items():
            if name in names and size > sizes.get(name, 0):
                os.truncate(self.path / name, sizes.get(name, 0))
        self._attachments.drop_unnamed(self.path / EPISODES, self.path / EVALUATIONS)


def in_format_of(run: str | os.PathLike[str] | None) -> contextlib.AbstractContextManager[None]:
    """Within this, documents have the text and the splits that they had when that run began, if it has."""
    has_begun = run is not None and (config := RunFolder(run).path / CONFIG).is_file()
    return as_in_format(read_format(config) if has_begun else run_format.get())


def installed_version(name: str) -> str | None:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return None


def _plain(value: object) -> object:
    """`value` in JSON's types, whatever an environment put in its `info`."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value if isinstance(value, str | int | float | None) else repr(value)
