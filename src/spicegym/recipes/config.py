"""What a run does, put together from a recipe's defaults, a TOML file and the caller's arguments."""

import importlib
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from spicegym import recipe_names
from spicegym.errors import InputError, unknown_name
from spicegym.factory import EnvSource, env_name
from spicegym.llm.settings import TrainableSettings
from spicegym.llm.specs import is_server, load
from spicegym.recipes.settings import DEFAULT_MODEL, TrainSettings
from spicegym.runs.config import (
    PATH_SETTINGS,
    anchored,
    named_arguments,
    read_config,
    read_fingerprints,
    refuse_changes,
    refuse_unstored,
    storable,
    warn_if_overruled,
    with_anchors,
)
from spicegym.runs.folder import CONFIG, RunFolder
from spicegym.runs.trust import not_given, refuse_foreign

PRESETS = {path.stem: path for path in sorted((Path(__file__).parent / "presets").glob("*.toml"))}
_DEFAULT_ENV = "SPICE-Corpus-v0"
_TYPES = {"recipe": str, "env": str, "model": str, "env_args": dict, "settings": dict}
# These say where and how far a run goes, and not what it learns.
_MAY_CHANGE_ON_RESUME = {
    *("steps", "real_training_steps", "checkpoint_every", "retries", "step_timeout", "max_error_rate", "ray"),
    *("micro_batch_tokens", "concurrency", "max_staleness", "tensorboard", "wandb", "save_adapter"),
    *TrainableSettings.model_fields.keys() - {"seed", "precision", "lora_rank", "lora_modules"},
}


@dataclass(frozen=True)
class Config:
    recipe: str
    env: EnvSource
    model: str
    env_args: dict[str, Any]
    settings: TrainSettings

    def as_table(self) -> dict[str, Any]:
        table = {
            **vars(self),
            "env": env_name(self.env),
            "settings": self.settings.stored(),
        }
        return dict(storable(table))


def configure(
    recipe: str | os.PathLike[str],
    env: EnvSource | None,
    model: str | os.PathLike[str] | None,
    env_args: Mapping[str, Any],
    settings: Mapping[str, Any],
    resumed: RunFolder | None,
) -> Config:
    """The arguments override the recipe or file, or, when a run is resumed, its own config."""
    if not isinstance(model, str | os.PathLike | None) or model == "expert" or is_server(model):
        raise InputError(
            "Training needs a model with weights: a Hugging Face name or a folder. "
            "To sample on a server, add the setting sampler=sglang:URL."
        )
    saved = _read(resumed.path / CONFIG) if resumed else {}
    table: dict[str, Any] = {"env": _DEFAULT_ENV, "model": DEFAULT_MODEL, "env_args": {}, "settings": {}}
    given: dict[str, Any] = {
        "env": env,
        "model": model and os.fspath(model),
        "env_args": env_args,
        "settings": settings,
    }
    named = _open_recipe(os.fspath(recipe))
    if saved and saved["recipe"] != named["recipe"]:
        raise InputError(f"That folder holds a run of {saved['recipe']}, not of {named['recipe']}.")
    for key in ("env", "model"):
        table[key] = getattr(recipe_module(named["recipe"]), f"DEFAULT_{key.upper()}", table[key])
    if resumed:
        warn_if_overruled(named, saved, settings)
        taken = {key: not_given(saved.get(key, {}), given[key]) for key in ("env_args", "settings")}
        refuse_foreign(resumed.path / CONFIG, taken | {"env": None if env else saved.get("env")})
    for source in (saved or named, given):
        for key, value in source.items():
            if value is not None:
                table[key] = {**table[key], **value} if key in ("env_args", "settings") else value
    config = _build(table)
    if resumed:
        _check_unchanged(saved, config, read_fingerprints(resumed.path / CONFIG))
    return config


def _open_recipe(name: str) -> dict[str, Any]:
    if name in recipe_names.TRAINING:
        return {"recipe": name}
    if name in PRESETS or name.lower().endswith(".toml"):
        return _read(PRESETS.get(name, Path(name).expanduser()))
    if name in recipe_names.DATA:
        raise InputError(f"{name} makes data, and trains nothing. Run: spicegym data {name}")
    raise unknown_name("recipe", name, [*recipe_names.TRAINING, *PRESETS])


def _read(path: Path) -> dict[str, Any]:
    table = read_config(path)
    if table.get("recipe") not in recipe_names.TRAINING:
        names = ", ".join(recipe_names.TRAINING)
        raise InputError(f'{path} must name its recipe, as in recipe = "grpo". Choose from: {names}.')
    for key, value in table.items():
        if key not in _TYPES:
            raise InputError(f"{path}: {unknown_name('key', key, _TYPES)} Settings go under [settings].")
        if not isinstance(value, _TYPES[key]):
            raise InputError(f"{path}: {key} must be {'a table' if _TYPES[key] is dict else 'a string'}.")
    return table


def recipe_module(recipe: str) -> Any:
    return importlib.import_module(f"spicegym.recipes.{recipe.replace('-', '_')}")


def _build(table: dict[str, Any]) -> Config:
    module = recipe_module(table["recipe"])
    env, arguments = table["env"], dict(table["env_args"])
    paths = {
        k: anchored(v) for k in PATH_SETTINGS if isinstance(v := table["settings"].get(k), str | os.PathLike)
    }
    settings = _settings_class(module, table).parse(table["settings"] | paths)
    if getattr(module, "ENV", env) != env:
        raise InputError(f"The {table['recipe']} recipe plays {module.ENV}. For {env_name(env)}, use grpo.")
    for key in arguments:
        if key in getattr(module, "OWN_ARGUMENTS", ()):
            raise InputError(f"The {table['recipe']} recipe sets the environment's {key} itself.")
    refuse_unstored(arguments)
    if hasattr(module, "check_arguments"):
        module.check_arguments(arguments)
    for value in filter(is_server, [*arguments.values(), *table["settings"].values()]):
        load(value)  # An address that holds a key is refused before config.toml is written.
    if isinstance(env, str) and hasattr(module, "anchored_env"):
        env = module.anchored_env(env)
    elif isinstance(env, str) and ".py:" in env:
        env = anchored(env)
    return Config(table["recipe"], env, anchored(table["model"]), with_anchors(arguments), settings)


def _settings_class(module: Any, table: dict[str, Any]) -> Any:
    """A recipe's `TUNED` has other defaults for a model, or for a model on an environment's bundled tasks."""
    tuned, model = getattr(module, "TUNED", {}), table["model"]
    usual = tuned.get(model, module.Settings)
    return usual if "tasks" in table["env_args"] else tuned.get((model, env_name(table["env"])), usual)


def _check_unchanged(saved: dict[str, Any], config: Config, pinned: Collection[str]) -> None:
    def choices(table: Mapping[str, Any]) -> dict[str, Any]:
        # A setting that a later version adds is missing from an older run, and takes its default.
        settings = type(config.settings).parse(table.get("settings", {})).model_dump()
        outline = {key: table.get(key) for key in ("env", "model")}
        return outline | named_arguments(table.get("env_args", {})) | settings

    now = {**config.as_table(), "settings": config.settings.model_dump()}
    refuse_changes(choices(saved), choices(now), _MAY_CHANGE_ON_RESUME, pinned)
