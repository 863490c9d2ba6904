"""Published methods, each a short recipe over environments, the runner and the learners."""

from spicegym.recipes.launch import Run, train

__all__ = ["Run", "train"]
