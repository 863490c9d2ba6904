"""Measuring agents, and spicegym itself."""

from spicegym.benchmarks.audit import Audit, check
from spicegym.benchmarks.evaluation import Evaluation, evaluate

__all__ = ["Audit", "Evaluation", "check", "evaluate"]
