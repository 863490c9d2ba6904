"""The content of the files that a run reads, so that it is never resumed on others."""

import contextlib
import hashlib
import os
import shlex
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from spicegym.disk import cache_folder
from spicegym.errors import InputError
from spicegym.runs.config import PATH_ARGUMENTS, PATH_SETTINGS, anchored
from spicegym.tasks.files import find_files
from spicegym.tasks.reader import HUB_PREFIX, TABLE_SUFFIXES, hub_dataset, parse_hub_source

# An environment's own code is left out, so that a run which it crashed can go on once it is mended.
_INPUTS = {*PATH_ARGUMENTS, *PATH_SETTINGS, "model", "input", "traces", "aggregator", "autoencoder"} - {"env"}
_SCRIPTS = (".py", ".js", ".mjs", ".ts", ".sh")
_WEIGHTS = (".safetensors", ".bin")
_BLOCK, _BLOCKS_OF_WEIGHTS = 1 << 16, 4096


def named_inputs(arguments: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """The arguments, at any depth, that name a file, a folder or a data set, and what each names."""
    for key, value in arguments.items():
        if isinstance(value, Mapping):
            yield from named_inputs(value, f"{prefix}{key}.")
        elif key == "agent" and not prefix and isinstance(value, str):
            with contextlib.suppress(ValueError):  # An environment's argument of that name is no command.
                scripts = [word for word in shlex.split(value) if word.endswith(_SCRIPTS)]
                for number, script in enumerate(filter(os.path.isfile, scripts)):
                    yield f"agent.{number}", anchored(script)
        elif isinstance(value, str | os.PathLike):
            path = anchored(value)
            script = path.rpartition(":")[0]
            is_input = str(key).rpartition(".")[2] in _INPUTS or path.lower().endswith(TABLE_SUFFIXES)
            if is_input and script.lower().endswith(".py"):
                path = script
            if is_input and (path.startswith(HUB_PREFIX) or os.path.exists(path)):  # noqa: PTH110 - any text
                yield f"{prefix}{key}", path


def fingerprint(source: str, run: Path) -> str:
    """It ignores where `source` lies and when it was written. `run` may lie inside it."""
    if source.startswith(HUB_PREFIX):
        name = parse_hub_source(source)[0]
        if not Path(name).is_dir():  # The cache keeps each revision in a folder of its own.
            return _digest([Path(file["filename"]).parts[-2:] for file in hub_dataset(source).cache_files])
        source = name
    folder = Path(source).resolve()
    if not folder.is_dir():
        return _of_file(folder)
    ours = [place for place in (run.resolve(), cache_folder().resolve()) if folder in place.parents]
    files = [f for f in find_files(str(folder), Counter()) if not any(map(Path(f.path).is_relative_to, ours))]
    names = {file.name for file in files}
    # A run's folder may gain a report, and a model's its evaluations.
    if {"config.toml", "episodes.jsonl"} <= names:
        files = [file for file in files if ".jsonl" in file.name and "/" not in file.name]
    elif "tokenizer_config.json" in names:
        files = [file for file in files if "/" not in file.name]
    return _digest([(file.name, _of_file(Path(file.path))) for file in files])


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()


def _of_file(path: Path) -> str:
    """Large weights are sampled, since training changes them throughout."""
    try:
        with path.open("rb") as file:
            stride = path.stat().st_size // _BLOCKS_OF_WEIGHTS
            if path.suffix not in _WEIGHTS or stride <= _BLOCK:
                return hashlib.file_digest(file, "sha256").hexdigest()
            digest = hashlib.sha256(str(stride).encode())
            for block in range(_BLOCKS_OF_WEIGHTS):
                file.seek(block * stride)
                digest.update(file.read(_BLOCK))
            return digest.hexdigest()
    except OSError:
        return "unreadable"  # Its reader says why, or skips it.


def changed(what: object, run: Path) -> InputError:
    return InputError(
        f"{what} has changed since {run} was started. Put it back as it was, or choose another folder."
    )
