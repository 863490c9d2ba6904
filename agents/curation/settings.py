"""The settings that data recipes share."""

import os
from typing import Annotated, ClassVar

from pydantic import BeforeValidator, Field

from spicegym.llm.settings import ModelSettings
from spicegym.runs.config import anchored
from spicegym.settings import PlaySettings

MODEL, SCORER = "a model", "a scorer"
Role = Annotated[str | None, MODEL]
"""A model's spec. None stands for the run's own model."""
ScoringRole = Annotated[str | None, SCORER]
"""A reward model's spec. Without one, the recipe scores in its own way."""


def listed(value: object) -> object:
    """`--set` gives `a` or `a,b` for a list."""
    if isinstance(value, os.PathLike):
        return [value]
    if not isinstance(value, str):
        return value
    is_one_file = os.path.exists(value)  # noqa: PTH110 - unlike Path's, it takes any text
    return [value] if is_one_file else [part.strip() for part in value.split(",") if part.strip()]


class DataSettings(PlaySettings, ModelSettings):
    """The settings of every data recipe."""

    SELECTION: ClassVar[tuple[str, ...]] = ()
    """A recipe's settings that only choose among finished records, and so may change on resuming."""

    limit: int | None = Field(None, ge=1)
    """Take only this many inputs, from the start."""
    per_input: int = Field(1, ge=1)
    """How many records to make from each input."""
    columns: dict[str, str] | str | None = None
    """The input's column names, where they are not the usual ones."""
    examples: bool = True
    """Show worked examples as earlier turns, which small models need to keep to the form."""
    temperature: float = Field(0.7, gt=0)
    similarity: float = Field(0.55, ge=0.5, le=1)
    """The share of their words that makes two texts near-duplicates. 1 removes only exact copies."""
    decontaminate: Annotated[
        tuple[Annotated[str, BeforeValidator(anchored)], ...], BeforeValidator(listed)
    ] = ()
    """Test sets (files, folders or hf:NAME). A record that overlaps one of their questions is rejected."""
    require_premises: bool = True
    """Stop a run of 400 inputs or more if none passes in a first sample of about 200."""
    max_error_rate: float = Field(0.0, ge=0, lt=1)
    # A record's step is many model calls, which wait behind those of all the others.
    step_timeout: float = Field(86_400.0, gt=0)

    @classmethod
    def roles(cls, kind: str) -> list[str]:
        return [name for name, field in cls.model_fields.items() if kind in field.metadata]


class DocumentSettings(DataSettings):
    passage_words: int = Field(250, ge=1)
    """A document with more words than this is cut into passages."""
