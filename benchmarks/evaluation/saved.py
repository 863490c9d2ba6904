"""Reading an evaluation's folder."""

import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, Field, FiniteFloat, PositiveInt, ValidationError

from spicegym.benchmarks.evaluation.replies import Key, SavedReply
from spicegym.episodes import Episode, Turn
from spicegym.errors import InputError
from spicegym.model import Usage
from spicegym.runs import CONFIG, EPISODES, REPLIES, SUMMARY, read_config
from spicegym.tasks.files import decode

_Record = TypeVar("_Record", bound=BaseModel)
_SubfolderName = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]


class SavedConfig(BaseModel):
    env: str
    model: str
    episodes: PositiveInt
    samples: PositiveInt = 1
    num_tasks: int | str | None = None
    tasks_sha256: str | None = None
    rescored_from: str | None = None
    env_args: dict[str, Any] = {}
    settings: dict[str, Any] = {}
    environments: dict[_SubfolderName, FiniteFloat] = {}
    """A suite's environments, each of which has a folder, and their weights."""


class _SavedTurn(BaseModel):
    observation: str
    action: str
    reward: FiniteFloat
    cut_off: bool = False
    prompt_tokens: int | None = None
    sampled_tokens: int | None = None

    def as_turn(self) -> Turn:
        prompt, sampled = self.prompt_tokens, self.sampled_tokens
        usage = None if prompt is None or sampled is None else Usage(prompt, sampled)
        return Turn(self.observation, self.action, self.reward, self.cut_off, usage=usage)


class _SavedEpisode(BaseModel):
    group: str
    sample: int = 0
    role: str
    task: int | None
    seed: int
    turns: list[_SavedTurn]
    last_observation: str
    success: bool | None
    truncated: bool
    info: dict[str, Any]
    error: str | None

    def as_episode(self) -> Episode:
        turns, info = [turn.as_turn() for turn in self.turns], {**self.info, "success": bool(self.success)}
        ending = self.last_observation, self.truncated, info, self.error
        return Episode(self.group, self.role, self.task, self.seed, turns, *ending)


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
        return cls(path, _validated(SavedConfig, table, str(path / CONFIG)))

    def part(self, env: str) -> "SavedRun":
        """One of a suite's environments."""
        if not (self.path / env / CONFIG).is_file():
            raise self._unfinished(f"no run of {env}")
        return SavedRun.open(self.path / env)

    def episodes_so_far(self) -> dict[Key, Episode]:
        episodes = {}
        for record, where in read_records(self.path / EPISODES):
            line = _validated(_SavedEpisode, record, where)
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
        return (_validated(SavedReply, *line) for line in read_records(self.path / REPLIES))

    def _unfinished(self, has: str) -> InputError:
        return InputError(f"{self.path} has {has}. Finish it first: repeat its command with --resume.")


def read_records(path: Path) -> Iterator[tuple[dict[str, Any], str]]:
    """Each line with its place, but for a last one that a kill cut short."""
    try:
        with path.open("rb") as file:
            for number, line in enumerate(decode(file, str(path)), 1):
                where = f"{path}, line {number}"
                try:
                    record = json.loads(line)
                except (ValueError, RecursionError):
                    if line.isspace() or not line.endswith("\n"):
                        continue
                    raise InputError(
                        f"{where}: this is not a whole JSON object. Mend or remove it."
                    ) from None
                yield record, where
    except FileNotFoundError:
        return
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def _validated(kind: type[_Record], record: Mapping[str, Any], where: str) -> _Record:
    try:
        return kind.model_validate(record)
    except ValidationError as error:
        first = error.errors()[0]
        name = ".".join(map(str, first["loc"])) or "the line"
        raise InputError(f"{where}: {name} is not as `eval` writes it. {first['msg']}.") from None
