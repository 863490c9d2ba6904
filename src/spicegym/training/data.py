"""A data run from start to end: its config, its folder, and the recipe's pipeline."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from spicegym.agents.curation.pipeline import DATA, FUNNEL, PROMPTS, REJECTED, STEPS, Pipeline
from spicegym.agents.curation.settings import MODEL, SCORER, DataSettings
from spicegym.errors import InputError, SpicegymError, require_extra
from spicegym.llm.specs import is_server, load
from spicegym.runs.config import LIVE_OBJECT, anchored, storable
from spicegym.runs.held_out import refuse_held_out_files
from spicegym.runs.launch import LOGISTICS, Launch, Table
from spicegym.tasks.reader import source_name

D = TypeVar("D", bound=DataSettings)
DATA_FILES = (DATA, REJECTED, FUNNEL, STEPS, PROMPTS)


@dataclass(frozen=True)
class DataRecipe(Generic[D]):
    run: Callable[[Pipeline, D], None]
    settings: type[D]


@dataclass(frozen=True)
class DataRun:
    """A finished data run."""

    path: Path
    funnel: dict[str, Any]
    """How many records were `generated`, `rejected` at each stage, and `kept`."""

    @property
    def data(self) -> str:
        """The file of kept records, for `tasks=`, `corpus=` or `traces=`."""
        return str(self.path / DATA)


def run_data_recipe(recipe: DataRecipe[D], file: Table, given: Table, launch: Launch) -> DataRun:
    """`file` names the recipe, and may hold more. `given` has model, input and settings."""
    table, kind = launch.layered(file, given), recipe.settings
    if "model" not in table or not table.get("input"):
        raise InputError(f"{table['recipe']} needs --model SPEC and --input PATH.")
    values, source = table["settings"], anchored(source_name(table["input"]))
    # A role may be a Python object, of which the settings hold only the name.
    cast = {r: values[r] for r in kind.roles(MODEL) + kind.roles(SCORER) if values.get(r) is not None}
    settings = kind.parse(values | {role: _name(role, player) for role, player in cast.items()})
    roles = dict.fromkeys(kind.roles(MODEL), table["model"]) | cast
    config = table | {"model": _name("model", table["model"]), "input": source, "settings": settings.stored()}
    free = {*LOGISTICS, "decontaminate", "similarity", "require_premises", *kind.SELECTION}
    launch.refuse_changes(config, kind, free, compared_as=_without_address)
    refuse_held_out_files({"input": source})
    if settings.similarity < 1:
        require_extra("data", "Finding near-duplicates, which similarity=1 turns off,", "datasketch")
    pipeline = Pipeline(launch.folder, source, settings, {r: anchored(each) for r, each in roles.items()})
    with (
        launch.claimed(config, {"input": source}) as folder,
        launch.freed_on(SpicegymError, unless=lambda: pipeline.has_results),
    ):
        (folder.path / FUNNEL).unlink(missing_ok=True)
        folder.write_config(config)  # A resumed run may select in another way.
        recipe.run(pipeline, settings)
        return DataRun(folder.path, json.loads((folder.path / FUNNEL).read_text()))


def _name(role: str, source: Any) -> str:
    if isinstance(source, str) and source.startswith(LIVE_OBJECT):
        raise InputError(f"This run's {role} was a {source}. Pass it again, from Python.")
    if isinstance(source, str) and source == "expert":
        raise InputError(f"'expert' plays only environments. The {role} of a data recipe must be a model.")
    if is_server(source):
        load(source)  # An address that holds a key is refused before config.toml is written.
    return str(anchored(source) if isinstance(source, str | os.PathLike) else storable(source))


def _without_address(value: Any) -> Any:
    """After an outage, a server may come back somewhere else."""
    if not is_server(value):
        return value
    names_a_model = value.startswith("openai:") and "@" in value
    return value.rpartition("@")[0] if names_a_model else value.partition(":")[0]
