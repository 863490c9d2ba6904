"""Starting and resuming a run of any kind: training, data, evaluation or search."""

import contextlib
import functools
import logging
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

from spicegym.errors import InputError, unknown_name
from spicegym.progress import is_follower
from spicegym.runs.config import anchored, read_config, read_fingerprints, storable
from spicegym.runs.folder import CONFIG, RunFolder, in_format_of
from spicegym.runs.trust import not_given, refuse_foreign
from spicegym.settings import Settings

P = ParamSpec("P")
T = TypeVar("T")
Table = Mapping[str, Any]
"""A run's config, as config.toml holds it."""

LOGISTICS = (
    *("concurrency", "retries", "step_timeout", "max_error_rate"),
    *("ray", "device", "kv_cache_gb", "server_timeout", "server_patience"),
)
"""The settings that say where and how patiently a run is played. They may change when it is resumed."""
_SECTIONS = ("env_args", "settings")
_log = logging.getLogger("spicegym")


class Launch:
    """One start of the run in `out`. Nothing is written until the folder is `claimed`."""

    def __init__(
        self, out: str | os.PathLike[str], resume: bool, writes: Iterable[str] = (), *, syncs: bool = True
    ) -> None:
        self.folder = RunFolder(out, writes=writes, syncs_appends=syncs)
        self.resuming = resume and self.folder.holds_run
        if not self.resuming and not is_follower():  # It could take the leader's new files for an old run.
            self.folder.check_is_free()
        self.saved = read_config(self.folder.path / CONFIG) if self.resuming else {}

    def layered(self, file: Table, given: Table) -> dict[str, Any]:
        """What the caller has `given`, over the recipe's `file` or, when it resumes, the run's own config."""
        if self.resuming:
            if _short(saved := self.saved.get("recipe", "another kind")) != _short(file["recipe"]):
                raise InputError(f"That folder holds a run of {saved}, not of {file['recipe']}.")
            _check_keys(self.folder.path / CONFIG, self.saved, given)
            # A run from before premises were checked is not stopped by one.
            self.saved.setdefault("settings", {}).setdefault("require_premises", False)
            _warn_if_overruled(file, self.saved, given["settings"])
            taken = {
                key: not_given(value, given[key]) if key in _SECTIONS else value
                for key, value in self.saved.items()
                if key in _SECTIONS or (key != "recipe" and given[key] is None)
            }
            refuse_foreign(self.folder.path / CONFIG, taken)
        table = {**(self.saved or file), "recipe": file["recipe"]}
        for key, value in given.items():
            if value is not None:
                table[key] = {**table.get(key, {}), **value} if key in _SECTIONS else value
        return table

    def refuse_changes(
        self,
        config: Table,
        settings: type[Settings],
        free: Collection[str] = LOGISTICS,
        compared_as: Callable[[Any], Any] = lambda value: value,
    ) -> None:
        """A resumed run keeps every choice that it started with, but for those that are `free`."""
        if not self.resuming:
            return

        def choices(table: Table) -> dict[str, Any]:
            outline = {key: value for key, value in table.items() if key not in ("recipe", *_SECTIONS)}
            # A setting that a later version adds is missing from an older run, and takes its default.
            own = settings.parse(table.get("settings", {})).model_dump()
            flat = outline | _as_arguments(table.get("env_args", {})) | own
            return {key: compared_as(value) for key, value in flat.items()}

        before, now = choices(self.saved), choices(config)
        # An input that has a fingerprint may have moved, since its content is compared.
        pinned = read_fingerprints(self.folder.path / CONFIG)
        moved = (key for key in (*pinned, *_as_arguments(pinned)) if os.path.exists(str(now.get(key))))  # noqa: PTH110
        stored, skipped = (storable(before), storable(now)), {*free, *moved}
        for key in before | now:
            if key not in skipped and stored[0].get(key) != stored[1].get(key):
                was, wanted = (repr(each[key]) if key in each else "unset" for each in (before, now))
                raise InputError(
                    f"This run started with {key} = {was}, so it cannot resume with {wanted}. "
                    "Repeat its command, or choose another folder."
                )

    @contextlib.contextmanager
    def claimed(self, config: Table, inputs: Table) -> Iterator[RunFolder]:
        """Lock the folder, note or check the files that `inputs` name, and write a new run's config."""
        with self.folder.locked():
            if not self.resuming:
                self.folder.check_is_free()  # Another process may have come and gone.
            self.folder.pin_inputs(inputs)
            if not self.resuming:
                self.folder.write_config(config)
            yield self.folder

    @contextlib.contextmanager
    def freed_on(self, failure: type[BaseException], unless: Callable[[], bool]) -> Iterator[None]:
        """A new run that fails with nothing worth keeping leaves its folder to a corrected command."""
        try:
            yield
        except failure:
            if not self.resuming and not is_follower() and not unless():
                self.folder.abandon()
            raise


def keeping_format(launch: Callable[P, T]) -> Callable[P, T]:
    """For a function that may resume the run in its argument `out`."""

    @functools.wraps(launch)
    def launched(*arguments: P.args, **options: P.kwargs) -> T:
        with in_format_of(cast(Any, options.get("out") if options.get("resume") else None)):
            return launch(*arguments, **options)

    return launched


def read_recipe_file(path: Path, keys: Collection[str]) -> dict[str, Any]:
    """A user's TOML file, a preset or another run's config. `keys` are those that it may have."""
    table = read_config(path)
    if "recipe" not in table:
        raise InputError(f'{path} must name its recipe, as in recipe = "grpo".')
    _check_keys(path, table, keys)
    return table


def _check_keys(path: Path, table: Table, keys: Collection[str]) -> None:
    for key, value in table.items():
        if key not in (known := ("recipe", *keys)):
            raise InputError(f"{path}: {unknown_name('key', key, known)} Settings go under [settings].")
        if not isinstance(value, dict if key in _SECTIONS else str):
            raise InputError(f"{path}: {key} must be {'a table' if key in _SECTIONS else 'a string'}.")


def _short(recipe: object) -> str:
    """A user's recipe is known by its file's name, so that its folder may move."""
    return Path(str(recipe)).name


def _as_arguments(arguments: Table) -> dict[str, Any]:
    """An environment's, under names that no setting has."""
    return {f"the argument {key}": value for key, value in arguments.items()}


def _warn_if_overruled(file: Table, saved: Table, given: Collection[str]) -> None:
    """A resumed run keeps its own settings, which flags may have set. So an edit to its file does nothing."""
    kept, wanted = saved.get("settings", {}), file.get("settings", {})
    differing = (key for key, value in wanted.items() if kept.get(key) not in (value, anchored(value)))
    if ignored := ", ".join(key for key in differing if key not in given):
        _log.warning(f"The run keeps its own {ignored}, and not the file's. Use --set to change that.")
