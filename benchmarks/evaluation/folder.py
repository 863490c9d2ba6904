"""Starting, resuming and tidying an evaluation's folder."""

import contextlib
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from spicegym.benchmarks.evaluation.plan import LOGISTICS, EvalSettings
from spicegym.benchmarks.evaluation.replies import Key
from spicegym.benchmarks.evaluation.saved import SavedRun
from spicegym.errors import InputError
from spicegym.runs.codec import read_records
from spicegym.runs.config import named_arguments, read_fingerprints, refuse_changes, storable
from spicegym.runs.folder import CONFIG, EPISODES, REPLIES, RunFolder


def check_resumable(out: object, resume: bool) -> None:
    if resume and out is None:
        raise InputError("--resume needs --out, the folder of the run to go on with.")


@contextlib.contextmanager
def claimed(folder: RunFolder, config: Mapping[str, Any], resume: bool) -> Iterator[SavedRun]:
    """A run that fails before it has anything to keep frees the folder for a corrected command."""
    resuming = resume and folder.holds_run
    if not resuming:
        _check_is_free(folder)
    with folder.locked():
        if resuming:
            _check_unchanged(SavedRun.open(folder.path), config)
        else:
            _check_is_free(folder)  # Another process may have come and gone.
        models = {"model": config["model"]} if "rescored_from" not in config else {}
        folder.pin_inputs({**models, **config["settings"], **config.get("env_args", {})})
        if not resuming:
            folder.write_config(config)
        try:
            yield SavedRun.open(folder.path)
        except BaseException:
            if not resuming and not _has_progress(folder):
                for name in (EPISODES, REPLIES, CONFIG):
                    (folder.path / name).unlink(missing_ok=True)
            raise


def keep_only(folder: RunFolder, episodes: Iterable[Key]) -> None:
    """Rewrite episodes.jsonl with these episodes, in this order."""
    records = {
        (record["group"], record.get("sample", 0)): record
        for record, _ in read_records(folder.path / EPISODES)
    }
    _rewrite(folder, EPISODES, (records[key] for key in episodes))


def tidy_replies(folder: RunFolder) -> None:
    """Make replies.jsonl fit to append to, though a kill cut its last line or an editor saved it."""
    if (folder.path / REPLIES).exists():
        _rewrite(folder, REPLIES, (record for record, _ in read_records(folder.path / REPLIES)))


def _rewrite(folder: RunFolder, name: str, records: Iterable[Mapping[str, Any]]) -> None:
    with folder.replacing(name) as draft, draft.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(record) + "\n" for record in records)


def _check_is_free(folder: RunFolder) -> None:
    folder.check_is_free(", or pass --resume to go on with it")


def _has_progress(folder: RunFolder) -> bool:
    return (
        any(read_records(folder.path / REPLIES))
        or any(record["error"] is None for record, _ in read_records(folder.path / EPISODES))
        or any(folder.path.glob(f"*/{CONFIG}"))
    )


def _check_unchanged(run: SavedRun, config: Mapping[str, Any]) -> None:
    # An older run did not record its number of tasks.
    saved = {"num_tasks": config.get("num_tasks"), **run.config.model_dump(exclude_none=True)}
    refuse_changes(_choices(saved), _choices(config), pinned=read_fingerprints(run.path / CONFIG))


def _choices(config: Mapping[str, Any]) -> dict[str, Any]:
    """All that decides a run's result."""
    settings = EvalSettings.parse(config["settings"]).model_dump(exclude=set(LOGISTICS), exclude_none=True)
    arguments = named_arguments(config.get("env_args", {}))
    keys = ("env", "model", "rescored_from", "num_tasks", "episodes", "samples")
    outline = {key: config[key] for key in keys if config.get(key) is not None}
    return dict(storable(outline | arguments | settings))
