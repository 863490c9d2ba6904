"""The reward audit: whether an environment keeps its promises, and whether it rewards a cheat."""

from spicegym.benchmarks.audit.checks import check as check
from spicegym.benchmarks.audit.results import Audit as Audit
