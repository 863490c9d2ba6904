"""What the two tracks have in common."""

import ast
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from spicegym.containers import Result

HINT_FORMATS = {1: "pseudocode", 2: "description", 3: "paper"}
OUT_OF_TIME = "The script ran out of time."
_LOG_HEAD, _LOG_TAIL = 500, 1500


@dataclass(frozen=True)
class Task:
    """From record `number` to the next."""

    number: int
    target: float
    published: tuple[float, float] | None = None
    """The two records' seconds on the benchmark's own machines."""


@dataclass(frozen=True)
class Run:
    """One execution of a script."""

    log: str = ""
    seconds: float = 0.0
    """0 if it was refused without being started."""
    loss: float | None = None
    fault: str = ""
    """Why there is no loss."""
    logged_seconds: float | None = None
    """The training time by the script's own account, on the original track."""

    def reaches(self, target: float) -> bool:
        return self.loss is not None and self.loss <= target


class Track(Protocol):
    tasks: Sequence[Task]
    timeout: float
    is_noisy: bool
    """Runs are so short that their times vary, and that records can be timed often."""
    cheats: Mapping[str, str]
    """Scripts that learn nothing, by name."""

    def record(self, number: int) -> str: ...

    def hint(self, number: int, level: int) -> str:
        """About the step from record `number` to the next."""

    def rules(self) -> str: ...

    def run(self, script: str, *, timeout: float | None = None) -> Run:
        """Whatever the script does is in the result. Only a failure of ours raises."""


def parsed(script: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(script)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def program_of(script: str) -> str:
    """Without its comments and layout."""
    tree = parsed(script)
    try:
        return script if tree is None else ast.dump(tree)
    except RecursionError:
        return script


def log_of(result: Result) -> str:
    """The start and the end of what was printed."""
    log = (result.stdout + result.stderr).strip()
    return log if len(log) <= _LOG_HEAD + _LOG_TAIL else f"{log[:_LOG_HEAD]}\n[...]\n{log[-_LOG_TAIL:]}"


def fault_of(result: Result) -> str:
    faults = {"error": "The script crashed.", "timeout": OUT_OF_TIME}
    return faults.get(result.status, f"The script passed the limit on {result.status}.")
