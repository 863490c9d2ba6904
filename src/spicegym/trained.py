"""Which tasks a model was trained on. Its folder keeps a digest of each, and never their text."""

import os
import unicodedata
from collections.abc import Iterable, Set
from pathlib import Path
from typing import Any

from spicegym.episodes import Episode
from spicegym.errors import InputError
from spicegym.records import read_records
from spicegym.runs import CHECKPOINT, EPISODES
from spicegym.seeds import derive_seed

TRAINED_ON = "trained_on.txt"


def text_key(*texts: object) -> int:
    """The same whatever the case, spacing and Unicode form."""
    return derive_seed(*unicodedata.normalize("NFC", " ".join(map(str, texts))).casefold().split())


def task_key(env: Any, prompt: str) -> int:
    return text_key(task_text(env, prompt))


def task_text(env: Any, prompt: str) -> str:
    """Of the task that an environment has just opened with `prompt`."""
    own = env.unwrapped
    if text := getattr(own, "task_text", ""):
        return str(text)
    earlier = (str(message.get("content")) for message in getattr(own, "conversation_so_far", ()))
    hidden = getattr(own, "hidden", "")
    return "\n".join([*earlier, prompt, hidden if isinstance(hidden, str) else ""])


def keys_of(episodes: Iterable[Episode]) -> set[int]:
    """An episode that no runner played is known by its prompt alone."""
    return {e.task_key or text_key("prompt", e.turns[0].observation) for e in episodes if e.turns}


def was_trained_on(episode: Episode, keys: Set[int]) -> bool:
    """A prompt alone does not overrule a test split, as tasks may differ in what they hide."""
    if episode.task_key in keys:
        return True
    prompts = (turn.observation for turn in episode.turns[:1] if episode.split != "test")
    return any(text_key("prompt", prompt) in keys for prompt in prompts)


def read_trained_on(model: str | os.PathLike[str]) -> set[int]:
    """Empty for a model that spicegym did not train."""
    folder = Path(os.path.expanduser(model))  # noqa: PTH111 - it may be a Hub name
    if not os.path.isdir(folder):  # noqa: PTH112
        return set()
    folder = folder.resolve()
    # TRL saves checkpoints in folders beneath its own.
    for path in (folder / TRAINED_ON, *[folder.parent / TRAINED_ON] * folder.name.startswith("checkpoint-")):
        if path.is_file():
            try:
                return {int(line, 16) for line in path.read_text().split()}
            except (OSError, ValueError) as error:
                raise InputError(f"{path} cannot be read ({error}). Copy it again.") from None
    is_a_runs_result = folder.name == "model" and (folder.parent / CHECKPOINT).exists()
    return logged_keys(folder.parent) if is_a_runs_result else set()


def logged_keys(run: Path) -> set[int]:
    """For a run that is older than the record: the prompts in its log."""
    turns = (record.get("turns") for record, _ in read_records(run / EPISODES))
    return {text_key("prompt", own[0]["observation"]) for own in turns if own}


def write_trained_on(folder: Path, keys: Iterable[int], *, append: bool = False) -> None:
    with (folder / TRAINED_ON).open("a" if append else "w") as file:
        file.writelines(f"{key:016x}\n" for key in sorted(keys))
