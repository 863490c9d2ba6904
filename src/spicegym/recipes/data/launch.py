"""Starting and resuming a data run."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from spicegym.agents.curation.pipeline import DATA, FUNNEL, PROMPTS, REJECTED, STEPS, Pipeline
from spicegym.errors import SpicegymError, require_extra
from spicegym.llm.specs import ModelSource
from spicegym.recipes.data.config import configure, recipe_module
from spicegym.runs.folder import RunFolder, keeping_format
from spicegym.runs.held_out import refuse_held_out_files

_WRITES = (DATA, REJECTED, FUNNEL, STEPS, PROMPTS)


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
    folder = RunFolder(out, writes=_WRITES)
    resuming = resume and folder.holds_run
    if not resuming:
        folder.check_is_free(", or pass --resume to go on with it")
    config = configure(os.fspath(recipe), model, input, settings, folder if resuming else None)
    refuse_held_out_files({"input": config.input})
    if config.settings.similarity < 1:
        require_extra("data", "Finding near-duplicates, which similarity=1 turns off,", "datasketch")
    with folder.locked():
        if not resuming:
            folder.check_is_free()  # Another process may have come and gone.
        folder.pin_inputs({"input": config.input})
        pipeline = Pipeline(folder, config.input, config.settings, config.roles)
        (folder.path / FUNNEL).unlink(missing_ok=True)
        folder.write_config(config.as_table())
        try:
            recipe_module(config.recipe).run(pipeline, config.settings)
        except SpicegymError:
            if not resuming and not pipeline.has_results:  # So that a corrected command can use the folder.
                folder.abandon()
            raise
        return DataRun(folder.path, json.loads((folder.path / FUNNEL).read_text()))
