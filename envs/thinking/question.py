"""One question of either half."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Question:
    text: str
    answer: str
    half: str
    """"easy" or "hard"."""
    part: str = "math"
    """Or "general". The two weigh the same in a half's figures."""
    puzzle: Mapping[str, Any] | None = None
    """reasoning-gym's metadata, if that library made the question."""
    template: str = ""
