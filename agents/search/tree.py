"""The tree of scripts, and the five published scaffolds as settings of one."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from itertools import takewhile
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import Field, FiniteFloat, TypeAdapter, ValidationError, model_validator

from spicegym.errors import InputError, check_format
from spicegym.llm.settings import ModelSettings
from spicegym.settings import PlaySettings
from spicegym.tasks.files import decode

FORMAT = 1


@dataclass(frozen=True)
class Shape:
    first_children: int
    children: int
    debug_probability: float
    max_debug_depth: int
    builds_on_best: bool = True


@dataclass(frozen=True)
class Node:
    script: str
    parent: int | None = None
    reply: str = ""
    feedback: str = ""
    works: bool = True
    """Whether it ran and reached the target."""
    fsr: FiniteFloat = 0.0
    """Without bounds, and 0 unless it works or, under the published protocol, nearly does."""
    cost: FiniteFloat = 0.0
    """In runs: its own, and the pilots that chose it."""
    coin_flips: int = 0
    """How many of the comparisons that chose it had no readable verdict."""
    strict_fsr: FiniteFloat | None = None
    """Under the published protocol, what the strict rules give it."""


@dataclass
class Tree:
    """A search's scripts and their results. The starting script is `nodes[0]`."""

    nodes: list[Node]
    planned: list[int] = field(default_factory=list)
    """The parents of the next nodes."""
    format: int = FORMAT

    @property
    def best(self) -> Node:
        """The fastest node that works. It has `script` and `fsr`."""
        return self.nodes[self._fastest(range(len(self.nodes)))]

    @property
    def fsr(self) -> float:
        """The search's score: at least 0, and above 1 if it beat the next record."""
        return max(node.fsr for node in self.nodes)

    @property
    def strict_fsr(self) -> float | None:
        """Under the published protocol, the best score by the strict rules."""
        return max((node.strict_fsr for node in self.nodes if node.strict_fsr is not None), default=None)

    @property
    def spent(self) -> float:
        """How much of the budget has gone, in runs."""
        return round(sum(node.cost for node in self.nodes), 9)

    def bug_depth(self, index: int) -> int:
        """How many failures in a row end at this node."""
        node = self.nodes[index]
        return 0 if node.works or node.parent is None else 1 + self.bug_depth(node.parent)

    def plan(self, shape: Shape, random: np.random.Generator, as_published: bool = False) -> None:
        """Choose the next parent: the root, a failed leaf to debug, or the fastest script that works."""
        if len(self.nodes) == 1:
            self.planned = [0] * shape.first_children
            return
        leaves = sorted(set(range(len(self.nodes))) - {node.parent for node in self.nodes})
        failed = [leaf for leaf in leaves if 0 < self.bug_depth(leaf) <= shape.max_debug_depth]
        if failed and random.random() < shape.debug_probability:
            self.planned = [int(random.choice(failed))]
            return
        candidates = self._latest_family() if as_published else range(len(self.nodes))
        self.planned = [self._fastest(candidates) if shape.builds_on_best else 0] * shape.children

    def _latest_family(self) -> list[int]:
        """All that the benchmark's code chooses among, newest first. So debugging can lose the best node."""
        parent, newest_first = self.nodes[-1].parent, reversed(range(len(self.nodes)))
        return [*takewhile(lambda index: self.nodes[index].parent == parent, newest_first), parent or 0, 0]

    def _fastest(self, indices: Iterable[int]) -> int:
        working = (index for index in indices if self.nodes[index].works)
        return max(working, key=lambda index: self.nodes[index].fsr)

    @classmethod
    def load(cls, path: str | Path) -> "Tree":
        """Read a run's tree.json."""
        damaged = InputError(f"{path} is not a search's tree, or is damaged. Start again in another folder.")
        try:
            with Path(path).open("rb") as file:
                stored = json.load(decode(file, str(path)))
            check_format(path, stored["format"], FORMAT)
            tree = TypeAdapter(cls).validate_python(stored)
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
        except (json.JSONDecodeError, ValidationError, KeyError, TypeError, RecursionError):
            raise damaged from None
        if not tree._is_whole():
            raise damaged
        return tree

    def _is_whole(self) -> bool:
        has_root = bool(self.nodes) and self.nodes[0].works and self.nodes[0].parent is None
        ordered = all(node.parent in range(index) for index, node in enumerate(self.nodes) if index)
        return has_root and ordered and all(parent in range(len(self.nodes)) for parent in self.planned)


_SHAPES = {
    "flat": Shape(1, 1, 0.0, 0, builds_on_best=False),
    "tree": Shape(1, 3, 0.0, 0),
    "forest": Shape(3, 3, 0.0, 0),
    "aide": Shape(3, 1, 0.5, 5),
    "multi-aide": Shape(3, 3, 0.5, 5),
}
_FOR_MANY_EPISODES = ("concurrency", "step_timeout", "max_error_rate", "ray")


class SearchSettings(PlaySettings, ModelSettings):
    """The settings of a search."""

    max_new_tokens: int = Field(4096, ge=1)
    task: int = Field(0, ge=0)
    """Which record to improve on, counted over all the tasks."""
    budget: float = Field(20, ge=1)
    """In runs. A node costs 1, and a pilot costs `pilot_share`."""
    scaffold: Literal["flat", "tree", "forest", "aide", "multi-aide"] = "multi-aide"
    """The published search that gives the next four settings their defaults."""
    first_children: int | None = Field(None, ge=1, le=10_000)
    """How many children the starting script gets."""
    children: int | None = Field(None, ge=1, le=10_000)
    """How many the fastest working script gets, each time that it is chosen."""
    debug_probability: float | None = Field(None, ge=0, le=1)
    """The chance of repairing a failed leaf in place of that."""
    max_debug_depth: int | None = Field(None, ge=0, le=100)
    """A leaf with more failures in a row than this is not repaired."""
    preference: Literal["none", "reasoning", "pilots"] = "none"
    """Whether the model picks each script among candidates, by reading them or also by short pilot runs."""
    candidates: int = Field(15, ge=2, le=10_000)
    """With `preference`, the scripts that are drawn for each node."""
    pilot_share: float = Field(0.1, gt=0, le=1)
    """The share of a whole run that a pilot takes."""
    require_premises: bool = True
    """With `preference`, stop at once unless the candidates differ and the judge is above chance."""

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
