"""Reading episodes.jsonl, and reading and writing saved buffers, which are a header and such lines."""

import gzip
import json
import os
import sys
import uuid
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from spicegym.disk import explaining_write_failure
from spicegym.episode import Episode, Turn, refuse_held_out
from spicegym.errors import InputError
from spicegym.runs.folder import EPISODES
from spicegym.runs.held_out import logged_split
from spicegym.tasks.columns import Columns
from spicegym.tasks.files import File, find_files
from spicegym.tasks.records import file_rows, source_name
from spicegym.tasks.sharing import Source
from spicegym.world_models.transitions import PREDICTED, Trajectory, transitions_of

FORMAT = 1
RECORDED = "recorded.jsonl.gz"
_KIND = "spicegym replay buffer"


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
    split = logged_split(Path(file.path))
    header: Mapping[str, Any] | None = None
    by_role: dict[str, list[Trajectory]] = {}
    for row, where in file_rows(file, Columns(("turns",), (), None)):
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
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    with explaining_write_failure(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as file:
                if path.suffix == ".gz":
                    with gzip.GzipFile("", "wb", 6, file, mtime=0) as packed:
                        packed.writelines(lines)
                else:
                    file.writelines(lines)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def _row(trajectory: Trajectory) -> dict[str, Any]:
    turns = [
        {"observation": step.situation.page, "action": step.situation.action, "reward": step.result.reward}
        | ({"legal_actions": step.legal_actions} if step.legal_actions else {})
        | ({"reasoning": step.reasoning} if step.reasoning else {})
        for step in trajectory
    ]
    last = trajectory[-1]
    ending = {"truncated": not last.result.done, "success": last.result.success}
    info = {PREDICTED: last.dreamed}
    return {
        "turns": turns,
        "last_observation": last.result.observation,
        **ending,
        "info": info,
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
    entries = _field(row, "turns", list, where)
    info = {**_field(row, "info", dict, where, {}), "success": _field(row, "success", bool, where, False)}
    episode = Episode(
        role=str(row.get("role")),
        turns=[_turn(entry, where) for entry in entries],
        last_observation=sys.intern(_field(row, "last_observation", str, where)),
        truncated=_field(row, "truncated", bool, where, False),
        info=info,
        split=_field(row, "split", str, where, "") or split,
    )
    trajectory = transitions_of(episode)
    for step, entry in zip(trajectory, entries, strict=False):
        step.reasoning = _field(entry, "reasoning", str, where, "")
    return trajectory


def _turn(entry: object, where: str) -> Turn:
    if not isinstance(entry, dict):
        raise InputError(f"{where}: a turn is an object with an observation, an action and a reward.")
    reward, legal = (
        _field(entry, "reward", (int, float), where),
        _field(entry, "legal_actions", list, where, []),
    )
    if not abs(reward) <= sys.float_info.max:
        raise InputError(f"{where}: the reward {reward!r:.40} is not a finite number.")
    # Pages recur, and one copy of each is enough.
    observation, action = (sys.intern(_field(entry, name, str, where)) for name in ("observation", "action"))
    return Turn(observation, action, reward, legal_actions=tuple(sys.intern(str(a)) for a in legal))


def _field(row: Mapping[str, Any], name: str, kind: Any, where: str, default: Any = None) -> Any:
    value = default if row.get(name) is None else row[name]
    if not isinstance(value, kind):
        found = "is missing" if value is None else f"cannot be {value!r:.40}"
        raise InputError(f"{where}: {name!r} {found}. Lines must be like those of a run's {EPISODES}.")
    return value
