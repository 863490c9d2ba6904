"""Loading experience from a run's episodes or a saved buffer, which is a header and such lines."""

import gzip
import json
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import model_validator

from spicegym.disk import atomic_write, explaining_write_failure
from spicegym.episode import Turn, refuse_held_out
from spicegym.errors import InputError
from spicegym.runs.codec import SavedEpisode, SavedTurn, read_records, validated
from spicegym.runs.folder import EPISODES
from spicegym.runs.held_out import logged_split
from spicegym.tasks.columns import Columns
from spicegym.tasks.files import File, find_files
from spicegym.tasks.reader import Source, file_rows, source_name
from spicegym.world_models.transitions import PREDICTED, Trajectory, transitions_of

FORMAT = 1
RECORDED = "recorded.jsonl.gz"
_KIND = "spicegym replay buffer"
# A saved buffer or a user's file needs only turns and a last observation, and may hold anything besides.
_OF_AN_EPISODE = ("turns", "last_observation", "truncated", "success", "info", "split")
_OF_A_TURN = ("observation", "action", "reward", "legal_actions", "reasoning")
_UNUSED = {"group": "", "task": None, "seed": 0, "error": None}


class _SavedTurn(SavedTurn):
    legal_actions: tuple[Any, ...] = ()
    reasoning: str = ""

    @model_validator(mode="before")
    @classmethod
    def _only_what_is_read(cls, turn: object) -> object:
        return _given(turn, _OF_A_TURN) if isinstance(turn, dict) else turn

    def as_turn(self) -> Turn:
        # Pages recur, and one copy of each is enough.
        legal = tuple(sys.intern(str(action)) for action in self.legal_actions)
        return Turn(sys.intern(self.observation), sys.intern(self.action), self.reward, legal_actions=legal)


class _SavedEpisode(SavedEpisode):
    turns: list[_SavedTurn]  # type: ignore[assignment]


def find_experience(source: Source) -> File:
    path = Path(source_name(source)).expanduser()
    if path.is_dir():
        path /= RECORDED if (path / RECORDED).exists() else EPISODES
    if not path.is_file():
        raise InputError(f"There is no file {path}. Name a run's folder, its {EPISODES} or a saved buffer.")
    return find_files(str(path), Counter())[0]


def read(source: Source) -> tuple[list[Trajectory], int | None]:
    """The episodes of the first role in the file, and a saved buffer's capacity."""
    file = find_experience(source)
    path = Path(file.path)
    split = logged_split(path)
    # A run's log may end in half a line. Any other file may be gzipped, or in any format of a task file.
    rows = read_records(path) if path.name == EPISODES else file_rows(file, Columns(("turns",), (), None))
    header: Mapping[str, Any] | None = None
    by_role: dict[str, list[Trajectory]] = {}
    for row, where in rows:
        if not isinstance(row, Mapping):
            raise InputError(f"{where} is not a JSON object. Mend or remove it.")
        if row.get("kind") == _KIND:
            header = _checked_header(row, where, is_first=header is None and not by_role)
        elif trajectory := _trajectory(row, where, split):
            by_role.setdefault(str(row.get("role")), []).append(trajectory)
    trajectories = next(iter(by_role.values()), [])
    refuse_held_out(
        (steps[0].split for steps in trajectories), f"The episodes of {file.path}", allow_all=True
    )
    if header is None:
        if not trajectories:
            raise InputError(f"{file.path} holds no episode that was played to its end without an error.")
        return trajectories, None
    if header.get("episodes") != len(trajectories):
        raise InputError(
            f"{file.path} was saved with {header.get('episodes')} episodes, and has {len(trajectories)}. "
            "Copy it again, or remove its first line to read what is there."
        )
    return trajectories, header.get("capacity")


def write(target: Source, trajectories: Sequence[Trajectory], capacity: int) -> None:
    path = Path(source_name(target)).expanduser()
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file, such as {path / 'replay.jsonl.gz'}.")
    header = {"kind": _KIND, "format": FORMAT, "capacity": capacity, "episodes": len(trajectories)}
    lines = (json.dumps(row).encode() + b"\n" for row in (header, *map(_row, trajectories)))
    with explaining_write_failure(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as draft, draft.open("wb") as file:
            if path.suffix == ".gz":
                with gzip.GzipFile("", "wb", 6, file, mtime=0) as packed:
                    packed.writelines(lines)
            else:
                file.writelines(lines)


def _row(trajectory: Trajectory) -> dict[str, Any]:
    turns = [
        {"observation": step.situation.page, "action": step.situation.action, "reward": step.result.reward}
        | ({"legal_actions": step.legal_actions} if step.legal_actions else {})
        | ({"reasoning": step.reasoning} if step.reasoning else {})
        for step in trajectory
    ]
    last = trajectory[-1]
    return {
        "turns": turns,
        "last_observation": last.result.observation,
        "truncated": not last.result.done,
        "success": last.result.success,
        "info": {PREDICTED: last.dreamed},
        "split": last.split,
    }


def _checked_header(row: Mapping[str, Any], where: str, *, is_first: bool) -> Mapping[str, Any]:
    if not is_first:
        raise InputError(f"{where}: a second buffer starts here. Keep each in its own file.")
    if row.get("format") != FORMAT:
        raise InputError(f"{where}: it has format {row.get('format')!r}, and this spicegym reads {FORMAT}.")
    return row


def _trajectory(row: Mapping[str, Any], where: str, split: str | None) -> Trajectory:
    """`split` is the run's, for a line that names none."""
    if row.get("error"):
        return []
    defaults = {"role": str(row.get("role")), "truncated": False, "success": False, "info": {}}
    saved = validated(_SavedEpisode, {**_UNUSED, **defaults, **_given(row, _OF_AN_EPISODE)}, where)
    trajectory = transitions_of(saved.as_episode(split))
    for step, turn in zip(trajectory, saved.turns, strict=False):
        step.reasoning = turn.reasoning
    return trajectory


def _given(record: Mapping[str, Any], fields: Sequence[str]) -> dict[str, Any]:
    """A table has nulls where a line would leave a field out."""
    return {field: record[field] for field in fields if record.get(field) is not None}
