"""Published methods, a module each, and the two functions that run one: `train` and `make_data`."""

import importlib
import os
import pkgutil
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from spicegym.errors import InputError, on_first_use, require_extra, unknown_name
from spicegym.factory import EnvSource, import_named
from spicegym.llm.specs import ModelSource
from spicegym.runs.config import LIVE_OBJECT, anchored, storable
from spicegym.runs.folder import REPORT
from spicegym.runs.launch import Launch, Table, keeping_format, read_recipe_file
from spicegym.settings import AgentSource
from spicegym.training.data import DATA_FILES, DataRecipe, DataRun, run_data_recipe
from spicegym.training.launch import Run, run_recipe
from spicegym.training.recipe import Recipe, configure
from spicegym.training.settings import RLSettings, TrainSettings

if TYPE_CHECKING:
    from spicegym.training.loop import Training
    from spicegym.training.premises import check_premise
    from spicegym.training.stages import grpo_learner, sft_learner
else:
    __getattr__ = on_first_use(
        "spicegym.training",
        {"Training": "loop", "grpo_learner": "stages", "sft_learner": "stages", "check_premise": "premises"},
    )

__all__ = [
    "DataRun",
    "RLSettings",
    "Recipe",
    "Run",
    "TrainSettings",
    "Training",
    "check_premise",
    "grpo_learner",
    "make_data",
    "sft_learner",
    "train",
]


def _names_in(folder: Path) -> list[str]:
    return [
        each.name.replace("_", "-") for each in pkgutil.iter_modules([str(folder)]) if each.name != "data"
    ]


_HERE = Path(__file__).parent
TRAINING, DATA = _names_in(_HERE), _names_in(_HERE / "data")
PRESETS = {path.stem: path for path in sorted((_HERE / "presets").glob("*.toml"))}


@keeping_format
def train(
    recipe: str | os.PathLike[str] | Recipe[Any],
    *,
    out: str | os.PathLike[str],
    env: EnvSource | None = None,
    model: str | os.PathLike[str] | None = None,
    agent: AgentSource | None = None,
    env_args: Mapping[str, Any] | None = None,
    resume: bool = False,
    **settings: Any,
) -> Run:
    """Run a recipe, and keep everything in the folder `out`.

    `recipe` is a bundled one's name, a preset, a TOML file, `file.py:recipe` or a `Recipe`. With `resume`, a
    run in `out` goes on from its checkpoint, with the settings that it started with. `agent` is a command
    or an `async` function that plays each episode, and inside which the model is trained.
    """
    require_extra("train", "Training", "torch", "transformers", "peft")
    found, file = open_recipe(recipe)
    if agent is not None:
        if "agent" not in found.settings.model_fields:
            raise InputError("Of the recipes, only grpo trains through an agent program.")
        settings["agent"] = agent
    launch = Launch(out, resume, (*found.writes, REPORT))
    given = {"env": env, "model": model, "env_args": env_args or {}, "settings": settings}
    return run_recipe(found, configure(found, file, given, launch), launch)


@keeping_format
def make_data(
    recipe: str | os.PathLike[str],
    *,
    out: str | os.PathLike[str],
    model: ModelSource | None = None,
    input: str | os.PathLike[str] | None = None,
    resume: bool = False,
    **settings: Any,
) -> DataRun:
    """Run a data recipe, or a run's config.toml, on `input`, and keep everything in the folder `out`.

    `model` plays every role that `settings` does not give to another. With `resume`, a run in `out` goes on.
    """
    found, file = open_data_recipe(os.fspath(recipe))
    given = {"model": model, "input": input, "settings": settings}
    return run_data_recipe(found, file, given, Launch(out, resume, DATA_FILES))


def open_recipe(source: str | os.PathLike[str] | Recipe[Any]) -> tuple[Recipe[Any], Table]:
    """The recipe, and a table with its name and whatever else a preset or TOML file sets."""
    if isinstance(source, Recipe):
        return source, {"recipe": storable(source.run)}
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"A recipe is a name, a file or a Recipe, not a {type(source).__name__}.")
    name = os.fspath(source)
    table: dict[str, Any] = {"recipe": name}
    if name in PRESETS or name.lower().endswith(".toml"):
        path = PRESETS.get(name, Path(name).expanduser())
        table = read_recipe_file(path, ("env", "model", "env_args", "settings"))
        name = table["recipe"]
    if name in TRAINING:
        return importlib.import_module(f"{__name__}.{name.replace('-', '_')}").recipe, table
    if name in DATA:
        raise InputError(f"{name} makes data, and trains nothing. Run: spicegym data {name}")
    if name.startswith(LIVE_OBJECT):
        raise InputError(f"That run's recipe was a {name}. Pass it again, from Python.")
    if ":" not in name and not name.lower().endswith(".py"):
        raise unknown_name("recipe", name, [*TRAINING, *PRESETS])
    recipe = import_named(name, "recipe", lambda value: isinstance(value, Recipe))
    return recipe, table | {"recipe": anchored(name)}


def open_data_recipe(name: str) -> tuple[DataRecipe[Any], Table]:
    table: dict[str, Any] = {"recipe": name}
    if name.lower().endswith(".toml"):
        table = read_recipe_file(Path(name).expanduser(), ("model", "input", "settings", "env", "env_args"))
        name = table["recipe"]
    if name in TRAINING:
        raise InputError(f"{name} trains a model. Run: spicegym train {name}")
    if name not in DATA:
        raise unknown_name("data recipe", name, DATA)
    if strays := table.keys() & {"env", "env_args"}:
        raise InputError(f"A data recipe has no {min(strays)}. It has recipe, model, input and [settings].")
    module = importlib.import_module(f"{__name__}.data.{name.replace('-', '_')}")
    return DataRecipe(module.run, module.Settings), table
