"""Measuring agents, and spicegym itself."""

from spicegym.benchmarks.evaluation import Comparison, Evaluation, compare, evaluate, rescore, summarise

__all__ = ["Comparison", "Evaluation", "compare", "evaluate", "rescore", "summarise"]
