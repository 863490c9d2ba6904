"""Where an episode's task came from, and the guard that keeps held-out episodes out of training."""

import contextlib
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, get_args

from spicegym.configs import read_config
from spicegym.errors import InputError
from spicegym.fingerprints import named_inputs
from spicegym.runs import CONFIG, EPISODES, REPLIES
from spicegym.seeds import derive_seed
from spicegym.tasks import Split
from spicegym.tasks.files import File, find_files, open_bytes
from spicegym.tasks.records import HUB_PREFIX

_LONGEST_SOURCE = 80
_TEXT_INPUTS = ("tasks", "corpus", "traces", "input")
_TEST_EPISODE = re.compile(rb'"seed": \d+, "split": "test", "source": ')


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


def refuse_held_out_files(arguments: Mapping[str, Any]) -> None:
    """A test run's logs may be given as a table or a corpus, alone or inside a folder."""
    for name, source in named_inputs(arguments):
        if name.rpartition(".")[2] in _TEXT_INPUTS and not source.startswith(HUB_PREFIX):
            for file in find_files(source, Counter()):
                if file.suffix == ".jsonl":
                    refuse_held_out([_split_in(file)], f"The episodes in {file.path}", allow_all=True)


def _split_in(file: File) -> str | None:
    path = Path(file.path)
    if path.name in (EPISODES, REPLIES) and (split := logged_split(path.with_name(EPISODES))):
        return split
    with contextlib.suppress(InputError), open_bytes(file) as stream:
        return "test" if _TEST_EPISODE.search(stream.readline(4096)) else None
    return None
