"""Tree search over training scripts, for `NanoGPT-Speedrun-v0`."""

from spicegym.agents.search.scaffold import search
from spicegym.agents.search.tree import Node, Tree

__all__ = ["Node", "Tree", "search"]
