"""Gymnasium environments in which LLM agents practise. Importing this package registers them."""

import importlib
from typing import TYPE_CHECKING, Any

from spicegym.errors import InfrastructureError, InputError
from spicegym.registry import register_all

if TYPE_CHECKING:
    from spicegym import agents as agents
    from spicegym import benchmarks as benchmarks
    from spicegym import containers as containers
    from spicegym import corpus as corpus
    from spicegym import envs as envs
    from spicegym import intervals as intervals
    from spicegym import llm as llm
    from spicegym import recipes as recipes
    from spicegym import rewards as rewards
    from spicegym import spaces as spaces
    from spicegym import world_models as world_models
    from spicegym.env import Cheat, Outcome, TextEnv
    from spicegym.episode import Episode, Turn
    from spicegym.tasks import pick_split, read_tasks

    __version__: str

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
_SUBPACKAGES = (
    *("agents", "benchmarks", "containers", "corpus", "envs", "intervals"),
    *("llm", "recipes", "rewards", "spaces", "world_models"),
)


def _load(name: str) -> Any:
    """Load each part on first use, so that `import spicegym` costs little more than Gymnasium."""
    if name in _MODULE_OF:
        globals()[name] = getattr(importlib.import_module(f"spicegym.{_MODULE_OF[name]}"), name)
        return globals()[name]
    if name in _SUBPACKAGES:
        return importlib.import_module(f"spicegym.{name}")
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("spicegym")
    raise AttributeError(f"module 'spicegym' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*__all__, *_SUBPACKAGES])


if not TYPE_CHECKING:  # A type checker would take any misspelt name for one of these.
    __getattr__ = _load
register_all()
