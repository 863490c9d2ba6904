"""Where an episode's task came from, and the guard that keeps held-out episodes out of training."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, get_args

from spicegym.configs import read_config
from spicegym.errors import InputError
from spicegym.runs import CONFIG, EPISODES
from spicegym.seeds import derive_seed
from spicegym.tasks import Split

_LONGEST_SOURCE = 80


def split_of(env: Any) -> str | None:
    """The side of an environment's current task, or None if the environment does not say."""
    sides = (getattr(env.unwrapped, name, None) for name in ("task_split", "split"))
    return next((side for side in sides if isinstance(side, str) and side in get_args(Split)), None)


def source_of(env: Any) -> str:
    """The document or template of an environment's current task. A long one is recorded by its digest."""
    source = getattr(env.unwrapped, "task_source", None)
    text = "" if source is None else str(source)
    return text if len(text) <= _LONGEST_SOURCE else f"{text[:60]}… {derive_seed(text):x}"


def logged_split(log: Path) -> str | None:
    """The side that a run's episodes.jsonl was played on, for lines too old to name their own."""
    if log.name != EPISODES or not (config := log.with_name(CONFIG)).is_file():
        return None
    arguments, sides = read_config(config).get("env_args"), []
    while isinstance(arguments, dict):  # Those of an environment inside another count too.
        sides.append(arguments.get("split"))
        arguments = arguments.get("env_args")
    return "test" if "test" in sides else next(filter(None, sides), None)


def refuse_held_out(splits: Iterable[str | None], what: str, *, allow_all: bool = False) -> None:
    """Call this before episodes of these `splits` become training data. `what` names them, in the plural.

    Those of "all" hold the test tasks among the rest. `allow_all` is for a user who asked to train on all.
    """
    found = set(splits)
    if "test" in found:
        raise InputError(
            f"{what} are of the test split, which is never trained on. Use those of split=train."
        )
    if "all" in found and not allow_all:
        raise InputError(
            f"{what} are of split=all, so held-out tasks are among them. Use those of split=train."
        )
