"""What a data run does, put together from a recipe's defaults, a TOML file and the caller's arguments."""

import importlib
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from spicegym import recipe_names
from spicegym.agents.curation.settings import MODEL, SCORER, DataSettings
from spicegym.benchmarks.evaluation.plan import LOGISTICS
from spicegym.errors import InputError, unknown_name
from spicegym.llm.specs import is_server, load
from spicegym.runs.config import (
    LIVE_OBJECT,
    anchored,
    read_config,
    read_fingerprints,
    refuse_changes,
    storable,
    warn_if_overruled,
)
from spicegym.runs.folder import CONFIG, RunFolder
from spicegym.runs.trust import not_given, refuse_foreign
from spicegym.tasks.records import source_name

_TYPES = {"recipe": str, "model": str, "input": str, "settings": dict}


@dataclass(frozen=True)
class Config:
    recipe: str
    model: str
    input: str
    settings: DataSettings
    roles: dict[str, Any]
    """Each role's spec or Python object. `model` and `settings` hold only their names."""

    def as_table(self) -> dict[str, Any]:
        settings = self.settings.stored()
        return {"recipe": self.recipe, "model": self.model, "input": self.input, "settings": settings}


def recipe_module(recipe: str) -> Any:
    return importlib.import_module(f"spicegym.recipes.data.{recipe.replace('-', '_')}")


def configure(
    recipe: str, model: Any, source: object, settings: Mapping[str, Any], resumed: RunFolder | None
) -> Config:
    """The arguments override the file, or, when a run is resumed, its own config."""
    if recipe in recipe_names.TRAINING:
        raise InputError(f"{recipe} trains a model. Run: spicegym train {recipe}")
    if recipe not in recipe_names.DATA and not recipe.lower().endswith(".toml"):
        raise unknown_name("data recipe", recipe, recipe_names.DATA)
    named = {"recipe": recipe} if recipe in recipe_names.DATA else _read(Path(recipe).expanduser())
    saved = _read(resumed.path / CONFIG) if resumed else {}
    if saved and saved["recipe"] != named["recipe"]:
        raise InputError(f"That folder holds a run of {saved['recipe']}, not of {named['recipe']}.")
    if resumed:
        taken = {"model": saved.get("model") if model is None else None}
        refuse_foreign(resumed.path / CONFIG, taken | not_given(saved.get("settings", {}), settings))
    base: dict[str, Any] = saved or named
    model, source = base.get("model") if model is None else model, source or base.get("input")
    if model is None or source is None:
        raise InputError(f"{named['recipe']} needs --model SPEC and --input PATH.")
    kind: type[DataSettings] = recipe_module(base["recipe"]).Settings
    values = {**base.get("settings", {}), **settings}
    cast = {
        role: values[role] for role in kind.roles(MODEL) + kind.roles(SCORER) if values.get(role) is not None
    }
    parsed = kind.parse(values | {role: _name(role, given) for role, given in cast.items()})
    roles = dict.fromkeys(kind.roles(MODEL), model) | cast
    roles = {role: anchored(given) for role, given in roles.items()}
    config = Config(base["recipe"], _name("model", model), anchored(source_name(source)), parsed, roles)
    if resumed:
        warn_if_overruled(named, saved, settings)
        _check_unchanged(saved, config, read_fingerprints(resumed.path / CONFIG))
    return config


def _name(role: str, source: Any) -> str:
    if isinstance(source, str) and source.startswith(LIVE_OBJECT):
        raise InputError(f"This run's {role} was a {source}. Pass it again, from Python.")
    if isinstance(source, str) and source == "expert":
        raise InputError(f"'expert' plays only environments. The {role} of a data recipe must be a model.")
    if is_server(source):
        load(source)  # An address that holds a key is refused before config.toml is written.
    return str(anchored(source) if isinstance(source, str | os.PathLike) else storable(source))


def _read(path: Path) -> dict[str, Any]:
    table = read_config(path)
    if table.get("recipe") not in recipe_names.DATA:
        raise InputError(f"{path} names no data recipe. Choose from: {', '.join(recipe_names.DATA)}.")
    for key, value in table.items():
        if not isinstance(value, _TYPES.get(key, ())):
            raise InputError(f"{path}: cannot use {key}. It has recipe, model and input, then [settings].")
    return table


def _check_unchanged(saved: dict[str, Any], config: Config, pinned: Collection[str]) -> None:
    kind = type(config.settings)
    free = {*LOGISTICS, "decontaminate", "similarity", *kind.SELECTION}
    before = {key: saved.get(key) for key in ("model", "input")}
    before |= kind.parse(saved.get("settings", {})).model_dump()
    now = {"model": config.model, "input": config.input} | config.settings.model_dump()
    before, now = ({key: _without_address(value) for key, value in side.items()} for side in (before, now))
    refuse_changes(before, now, free, pinned)


def _without_address(value: Any) -> Any:
    """After an outage, a server may come back somewhere else."""
    if not is_server(value):
        return value
    return (
        value.rpartition("@")[0] if value.startswith("openai:") and "@" in value else value.partition(":")[0]
    )
