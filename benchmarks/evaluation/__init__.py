"""How well an agent plays an environment or a suite. docs/evaluation.md is the manual."""

from spicegym.benchmarks.evaluation.comparison import Comparison, compare
from spicegym.benchmarks.evaluation.launch import evaluate
from spicegym.benchmarks.evaluation.playing import play_tasks, warn_if_cut_off
from spicegym.benchmarks.evaluation.rescoring import rescore
from spicegym.benchmarks.evaluation.summary import Evaluation, summarise

__all__ = [
    "Comparison",
    "Evaluation",
    "compare",
    "evaluate",
    "play_tasks",
    "rescore",
    "summarise",
    "warn_if_cut_off",
]
