"""Which runs some folders stand for, and what to call them."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from spicegym.errors import InputError
from spicegym.runs.config import read_config
from spicegym.runs.folder import CONFIG, EPISODES, METRICS, SUMMARY

TREE = "tree.json"
_SIGNS_OF_A_RUN = (METRICS, EPISODES, SUMMARY, TREE, ".lock")
_MAX_DEPTH = 4


def find_runs(folders: Sequence[Path]) -> dict[str, Path]:
    """Each run once, named by its path from the folder that holds them all."""
    runs: dict[Path, Path] = {}
    for folder in folders:
        try:
            found = list(_runs_in(folder, _MAX_DEPTH))
        except NotADirectoryError:
            raise InputError(f"{folder} is a file. Give the folder of a run.") from None
        except OSError as error:
            raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None
        if not found:
            raise InputError(f"There is no run in {folder}. Give a folder that train or eval took as --out.")
        for path in found:
            # Named as the user sees it, without following links.
            runs.setdefault(path.resolve(), Path(os.path.normpath(path.absolute())))
    root = os.path.commonpath([path.parent for path in runs.values()])
    return {path.relative_to(root).as_posix(): real for real, path in runs.items()}


def _runs_in(folder: Path, depth: int) -> Iterator[Path]:
    names = {path.name for path in folder.iterdir()}
    # Other programs have a config.toml too.
    config = read_config(folder / CONFIG) if CONFIG in names and names.intersection(_SIGNS_OF_A_RUN) else {}
    if "env" in config:
        yield folder
    if depth:
        for name in sorted(names):
            if not name.startswith(".") and (folder / name).is_dir():
                yield from _runs_in(folder / name, depth - 1)
