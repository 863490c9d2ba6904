"""Gymnasium environments in which LLM agents practise. Importing this package registers them."""

import importlib
from typing import TYPE_CHECKING, Any

from spicegym.errors import InfrastructureError, InputError
from spicegym.registry import register_all

if TYPE_CHECKING:
    from spicegym.env import Cheat, Outcome, TextEnv
    from spicegym.episode import Episode, Turn
    from spicegym.tasks import pick_split, read_tasks

__all__ = [
    "Cheat",
    "Episode",
    "InfrastructureError",
    "InputError",
    "Outcome",
    "TextEnv",
    "Turn",
    "pick_split",
    "read_tasks",
]

_MODULE_OF = {
    "Cheat": "env",
    "Episode": "episode",
    "Outcome": "env",
    "TextEnv": "env",
    "Turn": "episode",
    "pick_split": "tasks",
    "read_tasks": "tasks",
}
_SUBPACKAGES: tuple[str, ...] = (
    "agents",
    "benchmarks",
    "containers",
    "envs",
    "llm",
    "recipes",
    "rewards",
    "world_models",
)
_SUBPACKAGES += ("corpus", "intervals", "spaces")


def __getattr__(name: str) -> Any:
    """Load each part on first use, so that `import spicegym` costs little more than Gymnasium."""
    if name in _MODULE_OF:
        return getattr(importlib.import_module(f"spicegym.{_MODULE_OF[name]}"), name)
    if name in _SUBPACKAGES:
        return importlib.import_module(f"spicegym.{name}")
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("spicegym")
    raise AttributeError(f"module 'spicegym' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*__all__, *_SUBPACKAGES])


register_all()
