"""Measuring agents, and spicegym itself."""

from spicegym.benchmarks.evaluation import Evaluation, evaluate
from spicegym.benchmarks.report import write_report

__all__ = ["Evaluation", "evaluate", "write_report"]
