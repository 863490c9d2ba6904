"""Published methods, each a short recipe over environments, the runner and the learners."""

from spicegym.recipes.data.launch import DataRun, make_data
from spicegym.recipes.launch import Run, train

__all__ = ["DataRun", "Run", "make_data", "train"]
