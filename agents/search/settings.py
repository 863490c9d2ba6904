"""The five published scaffolds, as settings of one."""

import math
from dataclasses import fields, replace
from typing import Literal

from pydantic import Field

from spicegym.agents.search.tree import Shape
from spicegym.llm.settings import ModelSettings
from spicegym.settings import PlaySettings

_SHAPES = {
    "tree": Shape(1, 3, 0.0, 0),
    "forest": Shape(3, 3, 0.0, 0),
    "aide": Shape(3, 1, 0.5, 5),
    "multi-aide": Shape(3, 3, 0.5, 5),
}


class SearchSettings(PlaySettings, ModelSettings):
    max_new_tokens: int = Field(4096, ge=1)
    task: int = Field(0, ge=0)
    budget: float = Field(20, ge=1)
    """In runs. A node costs 1, and a pilot costs `pilot_share`."""
    scaffold: Literal["flat", "tree", "forest", "aide", "multi-aide"] = "multi-aide"
    first_children: int | None = Field(None, ge=1)
    children: int | None = Field(None, ge=1)
    debug_probability: float | None = Field(None, ge=0, le=1)
    max_debug_depth: int | None = Field(None, ge=0, le=100)
    preference: Literal["none", "reasoning", "pilots"] = "none"
    candidates: int = Field(15, ge=2)
    pilot_share: float = Field(0.1, gt=0, le=1)

    def shape(self) -> Shape:
        """The scaffold's, with any of its numbers that were set."""
        flat = Shape(math.ceil(self.budget), 1, 0.0, 0)
        given = {f.name: value for f in fields(Shape) if (value := getattr(self, f.name)) is not None}
        return replace(_SHAPES.get(self.scaffold, flat), **given)
