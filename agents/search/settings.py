"""The five published scaffolds, as settings of one."""

from dataclasses import fields, replace
from typing import Literal, Self

from pydantic import Field, model_validator

from spicegym.agents.search.tree import Shape
from spicegym.errors import InputError
from spicegym.llm.settings import ModelSettings
from spicegym.settings import PlaySettings

_SHAPES = {
    "flat": Shape(1, 1, 0.0, 0, builds_on_best=False),
    "tree": Shape(1, 3, 0.0, 0),
    "forest": Shape(3, 3, 0.0, 0),
    "aide": Shape(3, 1, 0.5, 5),
    "multi-aide": Shape(3, 3, 0.5, 5),
}
_FOR_MANY_EPISODES = ("concurrency", "step_timeout", "max_error_rate", "ray")


class SearchSettings(PlaySettings, ModelSettings):
    max_new_tokens: int = Field(4096, ge=1)
    task: int = Field(0, ge=0)
    budget: float = Field(20, ge=1)
    """In runs. A node costs 1, and a pilot costs `pilot_share`."""
    scaffold: Literal["flat", "tree", "forest", "aide", "multi-aide"] = "multi-aide"
    first_children: int | None = Field(None, ge=1, le=10_000)
    children: int | None = Field(None, ge=1, le=10_000)
    debug_probability: float | None = Field(None, ge=0, le=1)
    max_debug_depth: int | None = Field(None, ge=0, le=100)
    preference: Literal["none", "reasoning", "pilots"] = "none"
    candidates: int = Field(15, ge=2, le=10_000)
    pilot_share: float = Field(0.1, gt=0, le=1)

    @model_validator(mode="after")
    def _refuse_what_has_no_effect(self) -> Self:
        for key in _FOR_MANY_EPISODES:
            if getattr(self, key) != PlaySettings.model_fields[key].default:
                raise InputError(f"A search runs one script at a time, so it does not take {key}.")
        return self

    def shape(self) -> Shape:
        """The scaffold's, with any of its numbers that were set."""
        given = {f.name: value for f in fields(Shape) if (value := getattr(self, f.name, None)) is not None}
        return replace(_SHAPES[self.scaffold], **given)
