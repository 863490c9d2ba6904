"""Reading an evaluation's folder."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field, FiniteFloat, PositiveInt

from spicegym.benchmarks.evaluation.replies import Key, SavedReply
from spicegym.episode import Episode
from spicegym.errors import InputError
from spicegym.runs.codec import SavedEpisode, read_records, validated
from spicegym.runs.config import read_config
from spicegym.runs.folder import CONFIG, EPISODES, REPLIES, SUMMARY

_SubfolderName = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]


class SavedConfig(BaseModel):
    env: str
    model: str
    episodes: PositiveInt
    samples: PositiveInt = 1
    num_tasks: int | str | None = None
    rescored_from: str | None = None
    env_args: dict[str, Any] = {}
    settings: dict[str, Any] = {}
    environments: dict[_SubfolderName, FiniteFloat] = {}
    """A suite's environments, each of which has a folder, and their weights."""


@dataclass(frozen=True)
class SavedRun:
    path: Path
    config: SavedConfig

    @classmethod
    def open(cls, folder: str | os.PathLike[str]) -> "SavedRun":
        path = Path(folder).expanduser().absolute()
        if not (path / CONFIG).is_file():
            raise InputError(f"{path} holds no run. Name a folder that `eval --out` wrote.")
        table = read_config(path / CONFIG)
        if "recipe" in table:
            raise InputError(f"{path} is a training run. Evaluate its model first, with `eval --out`.")
        return cls(path, validated(SavedConfig, table, str(path / CONFIG)))

    def part(self, env: str) -> "SavedRun":
        """One of a suite's environments."""
        if not (self.path / env / CONFIG).is_file():
            raise self._unfinished(f"no run of {env}")
        return SavedRun.open(self.path / env)

    def episodes_so_far(self) -> dict[Key, Episode]:
        episodes = {}
        for record, where in read_records(self.path / EPISODES):
            line = validated(SavedEpisode, record, where)
            if (line.group, line.sample) in episodes:
                raise InputError(f"{where}: the episode {line.group!r} is there twice. Remove one.")
            episodes[line.group, line.sample] = line.as_episode()
        return episodes

    def episodes(self) -> dict[Key, Episode]:
        """All of them. The first to end are the short ones, so a part would be no fair sample."""
        episodes, total = self.episodes_so_far(), self.config.episodes * self.config.samples
        if len(episodes) < total:
            raise self._unfinished(f"{len(episodes)} of its {total} episodes")
        return episodes

    def check_finished(self) -> None:
        if not (self.path / SUMMARY).is_file():
            raise self._unfinished("no result")

    def replies(self) -> Iterator[SavedReply]:
        return (validated(SavedReply, *line) for line in read_records(self.path / REPLIES))

    def _unfinished(self, has: str) -> InputError:
        return InputError(f"{self.path} has {has}. Finish it first: repeat its command with --resume.")
