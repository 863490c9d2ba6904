"""A pool of records. They stay on disk; memory holds where each one is, and why it was rejected."""

import contextlib
import json
import os
from array import array
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from spicegym.agents.curation.work import Record
from spicegym.errors import InputError


class Records:
    """Iterating gives those that are still in, in order. A record's `id` is its place in the input."""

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
