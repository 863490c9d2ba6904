"""Measuring agents, and spicegym itself."""

from spicegym.benchmarks.evaluation import Evaluation, evaluate

__all__ = ["Evaluation", "evaluate"]
