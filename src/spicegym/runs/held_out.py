"""What keeps held-out tasks and trained ones apart, from one run to the next.

A test run's logs are never training data, and a model's folder keeps a digest of each task that it was
trained on.
"""

import contextlib
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Set
from pathlib import Path
from typing import Any

from spicegym.episode import HELD_OUT, Episode, held_out_among, refuse_held_out
from spicegym.errors import InputError
from spicegym.runs.codec import read_records
from spicegym.runs.config import read_config
from spicegym.runs.fingerprints import named_inputs
from spicegym.runs.folder import CHECKPOINT, CONFIG, EPISODES, REPLIES
from spicegym.seeds import text_key
from spicegym.tasks.files import File, find_files, open_bytes
from spicegym.tasks.reader import HUB_PREFIX

_TEXT_INPUTS = ("tasks", "corpus", "traces", "input")
TRAINED_ON = "trained_on.txt"
_HELD_OUT_EPISODE = re.compile(rb'"seed": \d+, "split": "(test|unseen)", "source": ')


def logged_split(log: Path) -> str | None:
    """The split that a run's episodes.jsonl was played on, for lines of format 1, which name none."""
    if log.name != EPISODES or not (config := log.with_name(CONFIG)).is_file():
        return None
    arguments, splits = read_config(config).get("env_args"), []
    while isinstance(arguments, dict):  # Those of an environment inside another count too.
        splits.append(arguments.get("split"))
        arguments = arguments.get("env_args")
    return held_out_among(splits) or next(filter(None, splits), None)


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
        found = _HELD_OUT_EPISODE.search(stream.readline(4096))
        return found[1].decode() if found else None
    return None


def was_trained_on(episode: Episode, keys: Set[int]) -> bool:
    """A prompt alone does not overrule a test split, as tasks may differ in what they hide."""
    if episode.task_key in keys:
        return True
    prompts = (turn.observation for turn in episode.turns[:1] if episode.split not in HELD_OUT)
    return any(text_key("prompt", prompt) in keys for prompt in prompts)


def read_trained_on(model: str | os.PathLike[str]) -> set[int]:
    """Empty for a model that spicegym did not train."""
    folder = Path(os.path.expanduser(model))  # noqa: PTH111 - it may be a Hub name
    if not os.path.isdir(folder):  # noqa: PTH112
        return set()
    folder = folder.resolve()
    # TRL saves checkpoints in folders beneath its own.
    places = (folder, folder.parent) if folder.name.startswith("checkpoint-") else (folder,)
    for path in (place / TRAINED_ON for place in places):
        if path.is_file():
            try:
                return {int(line, 16) for line in path.read_text().split()}
            except (OSError, ValueError) as error:
                raise InputError(f"{path} cannot be read ({error}). Copy it again.") from None
    is_a_runs_result = folder.name == "model" and (folder.parent / CHECKPOINT).exists()
    return logged_keys(folder.parent) if is_a_runs_result else set()


def logged_keys(run: Path) -> set[int]:
    """For a run of format 1, which kept no digests: the prompts in its log."""
    turns = (record.get("turns") for record, _ in read_records(run / EPISODES))
    return {text_key("prompt", own[0]["observation"]) for own in turns if own}


def write_trained_on(folder: Path, keys: Iterable[int], *, append: bool = False) -> None:
    with (folder / TRAINED_ON).open("a" if append else "w") as file:
        file.writelines(f"{key:016x}\n" for key in sorted(keys))
