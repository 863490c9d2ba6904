"""The episodes of a page: a short row each, for listing and filtering, and their text in an archive."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from spicegym.benchmarks.report.archive import Archive
from spicegym.benchmarks.report.records import EpisodeRecord, read_log
from spicegym.runs.folder import EPISODES

MAX_EPISODES, MAX_BYTES = 50_000, 256 * 2**20
_PREVIEW_CHARACTERS = 90
# The runner puts the parent's group, its place in that group and its turn before a child's group.
_CHILD = re.compile(r"(.+?)/([0-9]{1,9})/([0-9]{1,9})/")


class _Origin(NamedTuple):
    group: str
    member: int
    turn: int


class Row(NamedTuple):
    run: int
    stage: str
    step: int | None
    role: str
    group: str
    task: str | None
    reward: float | None
    success: bool
    cut_off: bool
    truncated: bool
    turns: int
    files: bool
    preview: str
    entry: tuple[int, int]
    parent: int | None = None
    """The row of the episode inside which this one was played."""
    parent_turn: int | None = None


class Transcripts:
    def __init__(self, folders: Sequence[Path], archive: Archive) -> None:
        self.rows: list[Row] = []
        self.attachments: list[tuple[int, list[str]]] = []
        """For each episode that has files: its run, and their paths from that run's folder."""
        self.left_out = Counter[int]()
        """How many of each run's episodes had no room."""
        self._archive = archive
        logs = [folder / EPISODES for folder in folders]
        for run, (log, share) in enumerate(zip(logs, _shares(list(map(_load, logs))), strict=True)):
            self._add_run(run, self._thinned(run, read_log(log, EpisodeRecord), share))

    def _thinned(self, run: int, episodes: Iterable[EpisodeRecord], share: float) -> Iterator[EpisodeRecord]:
        """Evenly spaced groups, whole and with their children."""
        numbers: dict[tuple[int | None, str], int] = {}
        for episode in episodes:
            group = (_origin_of(episode) or episode).group
            number = numbers.setdefault((episode.step, group), len(numbers))
            if math.ceil((number + 1) * share) > math.ceil(number * share):
                yield episode
            else:
                self.left_out[run] += 1

    def _add_run(self, run: int, episodes: Iterable[EpisodeRecord]) -> None:
        members: dict[tuple[int | None, str], list[int]] = {}
        for episode in episodes:
            row = self._row(run, episode)
            if origin := _origin_of(episode):
                parents = members.get((episode.step, origin.group), [])
                if origin.member < len(parents):
                    row = row._replace(parent=parents[origin.member], parent_turn=origin.turn)
            members.setdefault((episode.step, episode.group), []).append(len(self.rows))
            self.rows.append(row)
            if paths := [path for turn in episode.turns for path in turn.files.values() if path]:
                self.attachments.append((run, paths))

    def _row(self, run: int, episode: EpisodeRecord) -> Row:
        turns = episode.turns
        said = episode.error or " → ".join(turn.action.strip()[:_PREVIEW_CHARACTERS] for turn in turns)
        return Row(
            run=run,
            stage=episode.stage,
            step=episode.step,
            role=episode.role,
            group=episode.group,
            task=episode.task,
            reward=episode.reward,
            success=bool(episode.success),
            cut_off=any(turn.cut_off for turn in turns),
            truncated=episode.truncated,
            turns=len(turns),
            files=any(turn.files for turn in turns),
            preview=said[:_PREVIEW_CHARACTERS],
            entry=self._archive.add(_texts(episode)),
        )


def _origin_of(episode: EpisodeRecord) -> _Origin | None:
    """Where a child episode was played. None for any other."""
    found = _CHILD.match(episode.group)
    return _Origin(found[1], int(found[2]), int(found[3])) if found else None


def _texts(episode: EpisodeRecord) -> dict[str, Any]:
    return {
        "turns": [vars(turn) for turn in episode.turns],
        "last_observation": episode.last_observation,
        "error": episode.error,
        "seed": episode.seed,
        "info": [[key, _as_text(value)] for key, value in episode.info.items()],
    }


def _as_text(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _load(log: Path) -> float:
    """How many pages all of a log would fill."""
    try:
        with log.open("rb") as file:
            lines = sum(block.count(b"\n") for block in iter(lambda: file.read(2**20), b""))
            return max(lines / MAX_EPISODES, file.tell() / MAX_BYTES)
    except OSError:  # Reading its episodes will say why.
        return 0.0


def _shares(loads: Sequence[float]) -> list[float]:
    """How much of each run fits. Small runs stay whole, and large ones divide the rest evenly."""
    shares, room = [1.0] * len(loads), 1.0
    for done, run in enumerate(sorted(range(len(loads)), key=loads.__getitem__)):
        if loads[run] > (fair := room / (len(loads) - done)):
            shares[run] = fair / loads[run]
        room -= loads[run] * shares[run]
    return shares
