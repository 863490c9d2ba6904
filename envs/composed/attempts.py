"""Scored attempts from recorded episodes, and the environment that they were played on."""

import functools
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from spicegym.envs.composed.inner import Arguments, Inner
from spicegym.episode import Episode, held_out_among, refuse_held_out
from spicegym.errors import InputError
from spicegym.factory import EnvFactory, EnvSource
from spicegym.runs.codec import SavedEpisode, read_records, validated
from spicegym.runs.config import read_config
from spicegym.runs.folder import CONFIG, EPISODES, in_format_of
from spicegym.runs.held_out import logged_split
from spicegym.runs.trust import refuse_foreign
from spicegym.tasks import pick_split
from spicegym.tasks.splits import as_in_format

RECORD = "spicegym eval ENV --arg split=train --samples 8 --out RUN"


@dataclass(frozen=True)
class Attempt:
    exchange: tuple[str, ...]
    """The actions and the observations between them. The one after them may give the result away."""
    reward: float
    success: bool

    @classmethod
    def of(cls, episode: Episode) -> "Attempt":
        said = [text for turn in episode.turns for text in (turn.observation, turn.action)]
        return cls(tuple(said[1:]), episode.reward, episode.success)


@dataclass(frozen=True)
class Problem:
    """`task` and `seed` open it again."""

    task: int | None
    seed: int
    prompt: str
    attempts: tuple[Attempt, ...]
    environment: str | None = None
    """Its member of a mix."""
    split: str | None = None
    source: str = ""


class Recording:
    """Episodes, by problem. The copies of an environment can share one, and what they derive from it."""

    def __init__(self, episodes: Iterable[Episode]) -> None:
        found: dict[Problem, list[Attempt]] = {}
        for episode in episodes:
            if not isinstance(episode, Episode):
                raise InputError(
                    f"episodes must be a run's folder or a list of Episodes, not of {episode!r:.60}."
                )
            if episode.error is None and episode.turns and episode.seed is not None:
                origin = episode.info.get("environment"), episode.split, episode.source
                key = Problem(episode.task, episode.seed, episode.turns[0].observation, (), *origin)
                found.setdefault(key, []).append(Attempt.of(episode))
        self.problems = [replace(problem, attempts=tuple(attempts)) for problem, attempts in found.items()]
        self.derived: dict[object, Any] = {}

    @property
    def held_out(self) -> str | None:
        """The `task_split` of an environment that plays all of them."""
        return held_out_among(problem.split for problem in self.problems)

    def in_split(self, split: str) -> list[Problem]:
        if split == "train":
            refuse_held_out((problem.split for problem in self.problems), "The recorded episodes")
        return pick_split(self.problems, split, key=lambda problem: " ".join(problem.prompt.split()))

    def __deepcopy__(self, memo: object) -> Self:
        return self  # Gymnasium deep-copies an environment's arguments.


Episodes = str | os.PathLike[str] | Recording | Sequence[Episode] | Sequence[Sequence[Episode]]


def open_recording(source: Episodes) -> Recording:
    """A run's folder, its episodes.jsonl, or episodes or groups of them."""
    if isinstance(source, Recording):
        return source
    if isinstance(source, str | os.PathLike):
        path = _log_of(source)
        if not path.is_file():
            raise InputError(f"There is no {path}. Record episodes with: {RECORD}")
        status = path.stat()
        return _read(path, status.st_size, status.st_mtime_ns)
    if not isinstance(source, Sequence):
        raise InputError(f"episodes must be a run's folder or a list of Episodes, not {source!r:.60}.")
    groups: list[Any] = [item if isinstance(item, list | tuple) else [item] for item in source]
    return Recording(episode for group in groups for episode in group)


def _recorded_env(source: Episodes) -> EnvFactory | None:
    """The environment that a run's folder was played on."""
    if not isinstance(source, str | os.PathLike) or not (path := _log_of(source).with_name(CONFIG)).is_file():
        return None
    config = read_config(path)
    if not isinstance(config.get("env"), str) or not isinstance(config.get("env_args", {}), dict):
        raise InputError(f"{path} does not name an environment. Pass env= and env_args=.")
    refuse_foreign(path, {key: config.get(key) for key in ("env", "env_args")})
    with in_format_of(path.parent):
        factory = EnvFactory(config["env"], config.get("env_args"))
    return factory.given(split=factory.arguments.get("split", "train"))


def _log_of(source: str | os.PathLike[str]) -> Path:
    path = Path(source).expanduser().resolve()
    return path / EPISODES if path.is_dir() else path


@functools.lru_cache(maxsize=2)
def _read(path: Path, *version: int) -> Recording:
    split = logged_split(path)
    return Recording(validated(SavedEpisode, *line).as_episode(split) for line in read_records(path))


def inner_of(episodes: Episodes, env: EnvSource | None, env_args: Arguments) -> Inner:
    """`env` if it is given, and otherwise the one that the run names."""
    if env is not None:
        return Inner(env, env_args)
    if (recorded := _recorded_env(episodes)) is None:
        raise InputError("Name the environment that these episodes were played on, with env= and env_args=.")
    with as_in_format(recorded.run_format):
        return Inner(recorded.source, recorded.arguments | dict(env_args or {}))


def check_reopened(inner: Inner, problem: Problem, prompt: str) -> None:
    if prompt != problem.prompt:
        raise InputError(
            f"{inner.name} now asks {prompt[:60]!r} where the episodes have {problem.prompt[:60]!r}. "
            "Pass the env and env_args that they were played with, split included."
        )
