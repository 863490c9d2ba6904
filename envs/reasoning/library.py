"""reasoning-gym, kept in a sandbox: its scorers evaluate answers, and one generator runs programs."""

import functools
import math
import os
import threading
from importlib import resources
from typing import Any, NamedTuple

from spicegym.containers import Result, Sandbox
from spicegym.containers.arguments import MIB
from spicegym.errors import InfrastructureError, require_extra

SCORING_SECONDS = 5.0
_GENERATING_SECONDS = 30.0
_LOADING_SECONDS = 120.0
_PROBLEMS_KEPT = 1024


class Problem(NamedTuple):
    question: str
    answer: str
    """Empty if the library knows none."""
    entry: str
    """The library's own record, which only the sandbox opens."""


class Library:
    """One session, which threads take turns at, since importing the library takes seconds."""

    def __init__(self, backend: str, image: str | None) -> None:
        if image is None:
            require_extra("reasoning-gym", "ReasoningGym-v0", "reasoning_gym")
        box = Sandbox(backend, image=image or "reasoning-gym", memory=4096 * MIB, output=64 * MIB)
        self._session = box.session()
        self._turn = threading.Lock()
        self._is_loaded = False
        # The episodes of a group share a task, and some take seconds to generate.
        self.generate = functools.lru_cache(_PROBLEMS_KEPT)(self._generate)
        self.names: list[str] = self._value("names()")

    def refusal(self, name: str, config: str) -> str:
        return str(self._value("refusal(name, config)", name=name, config=config))

    def _generate(self, name: str, config: str, index: int) -> Problem | str:
        """A problem, or why this index gave none."""
        code = f"generate(name, config, index, {_GENERATING_SECONDS})"
        finished, value = self._value(code, name=name, config=config, index=index)
        return Problem(*value) if finished else str(value)

    def score(self, name: str, config: str, problem: Problem, answer: str) -> float:
        """0 for an answer that makes the scorer crash, hang or run out of memory."""
        code = f"score(name, config, entry, answer, REPAIRS.get(name), {SCORING_SECONDS})"
        result = self._run(code, name=name, config=config, entry=problem.entry, answer=answer)
        if result.status == "memory":
            return 0.0
        finished, score = _checked(result).value
        return min(max(score, 0.0), 1.0) if finished and math.isfinite(score) else 0.0

    def _value(self, code: str, **variables: Any) -> Any:
        return _checked(self._run(code, **variables)).value

    def _run(self, code: str, **variables: Any) -> Result:
        with self._turn:
            if not self._is_loaded:
                program = resources.files("spicegym.envs.reasoning").joinpath("inside.py").read_text("utf-8")
                _checked(self._session.run(program, _LOADING_SECONDS))
            self._is_loaded = False  # A lost box or a limit takes the session's variables.
            result = self._session.run(code, _LOADING_SECONDS, variables=variables)
            self._is_loaded = result.status == "ok"
            return result


def _checked(result: Result) -> Result:
    if result.status != "ok":
        reason = result.stderr.strip().rpartition("\n")[2] or result.status
        raise InfrastructureError(f"reasoning-gym failed in the sandbox: {reason}")
    return result


def shared_library(backend: str, image: str | None) -> Library:
    if backend == "auto" and image:
        backend = "docker"
    with _opening:
        return _library(backend, image, os.getpid())


@functools.cache
def _library(backend: str, image: str | None, process: int) -> Library:
    return Library(backend, image)


_opening = threading.Lock()
