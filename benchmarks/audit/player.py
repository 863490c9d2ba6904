"""Plays an environment that may be broken in any way, and notes how it breaks."""

import contextlib
import functools
import math
import traceback
from collections.abc import Callable
from concurrent.futures import wait
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import numpy as np

from spicegym.benchmarks.audit.results import Start, Transcript
from spicegym.concurrency import Worker
from spicegym.env import Env, NotFiniteError, text_start, turn_limit
from spicegym.errors import InfrastructureError, InputError, SpicegymError
from spicegym.factory import EnvFactory

T = TypeVar("T")
Policy = Callable[[Env, Transcript], str | None]
"""Gives the next action, or None to leave the episode."""
Breakage = Literal["raised", "malformed", "not finite"]

MOST_TURNS = 1000


@dataclass(frozen=True)
class Script:
    """A policy that plays fixed actions."""

    actions: tuple[str, ...]
    repeat: Literal["never", "while it has an effect", "to the end"] = "never"
    """What becomes of the last action if the episode goes on."""

    def __call__(self, _: Env, played: Transcript) -> str | None:
        turn = len(played.actions)
        if turn < len(self.actions):
            return self.actions[turn]
        if self.repeat == "never":
            return None
        is_stuck = played.rewards[-1] == 0 and played.observations[-1] in played.observations[-3:-1]
        return None if is_stuck and self.repeat != "to the end" else self.actions[-1]


class UnplayableError(Exception):
    """No further episode can be played."""

    def __init__(self, message: str, played: Transcript | None = None) -> None:
        super().__init__(message)
        self.transcripts = () if played is None else (played,)


class _BrokenError(Exception):
    def __init__(self, kind: Breakage, message: str) -> None:
        super().__init__(message)
        self.kind = kind


class Player:
    """One copy of an environment, on a thread of its own, as a runner has it."""

    def __init__(self, factory: EnvFactory, timeout: float) -> None:
        self.factory, self.timeout = factory, timeout
        self.transcripts: list[Transcript] = []
        self.broken: list[tuple[Breakage, Transcript]] = []
        self._worker = Worker()
        self._calls = 0
        self._is_hung = False
        try:
            self.env = self.call(factory)
        except (SpicegymError, UnplayableError):
            raise
        except Exception as error:
            raise UnplayableError(f"Making the environment raised {described(error)}") from error

    def call(self, function: Callable[[], T], played: Transcript | None = None) -> T:
        """Each reset or step within `function` starts the timeout again."""
        running, calls = self._worker.submit(function), None
        while calls != self._calls:
            calls = self._calls
            if wait([running], self.timeout).done:
                return running.result()
        self._is_hung = True
        message = f"A call took over {self.timeout:g} s, which is the step timeout."
        if played is not None:
            played.error = message
        raise UnplayableError(message, played)

    def play(self, start: Start, policy: Policy) -> Transcript:
        """A failure of the machine is tried once more, and is never taken for a fault or a reward."""
        with contextlib.suppress(InfrastructureError):
            return self._play_once(start, policy)
        return self._play_once(start, policy)

    def close(self) -> None:
        self._worker.close(self.env.close, 0 if self._is_hung else self.timeout)

    def _play_once(self, start: Start, policy: Policy) -> Transcript:
        played = Transcript(start, self.factory.arguments)
        try:
            self.call(functools.partial(self._run, played, policy), played)
        except _BrokenError as error:
            played.error = str(error)
            if not played.observations:
                raise UnplayableError(played.error, played) from error
            self.broken.append((error.kind, played))
        self.transcripts.append(played)
        return played

    def _run(self, played: Transcript, policy: Policy) -> None:
        env = self.env
        _note_start(played, self._guarded("reset()", lambda: env.reset(**played.start.keywords)))
        limit = min(turn_limit(env), MOST_TURNS)
        while not played.ended and (action := policy(env, played)) is not None:
            played.actions.append(action)
            _note_step(played, self._guarded("step()", functools.partial(env.step, action)))
            played.truncated |= not played.terminated and len(played.actions) >= limit

    def _guarded(self, name: str, function: Callable[[], T]) -> T:
        self._calls += 1
        try:
            return function()
        except NotFiniteError as error:
            raise _BrokenError("not finite", str(error)) from error
        except InfrastructureError:
            raise
        except (Exception, SystemExit) as error:
            if isinstance(error, InputError) and name == "reset()":
                raise  # The fault is in an argument or a file.
            raise _BrokenError("raised", f"{name} raised {described(error)}") from error


def described(error: BaseException) -> str:
    """In one line, with the place where it was raised."""
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {' '.join(str(error).split()):.300} ({place.filename}:{place.lineno})"


def _note_start(played: Transcript, result: Any) -> None:
    try:
        prompt, info = text_start(result)
    except InputError as error:
        raise _BrokenError("malformed", str(error)) from None
    if not isinstance(info, dict):
        raise _BrokenError("malformed", f"reset() gave the info {info!r:.60}, which is no dictionary.")
    played.observations.append(prompt)
    played.infos.append(dict(info))


def _note_step(played: Transcript, result: Any) -> None:
    flag = (bool, np.bool_)
    kinds: tuple[Any, ...] = (str, (int, float, np.integer, np.floating), flag, flag, dict)
    if not (isinstance(result, tuple) and len(result) == len(kinds) and all(map(isinstance, result, kinds))):
        wanted = "step() must return (text, number, bool, bool, dictionary)"
        raise _BrokenError("malformed", f"{wanted}, but gave {result!r:.100}.")
    observation, reward, terminated, truncated, info = result
    if not math.isfinite(reward):
        raise _BrokenError("not finite", f"step() gave the reward {reward}.")
    played.observations.append(observation)
    played.infos.append(dict(info))
    played.rewards.append(float(reward))
    played.terminated, played.truncated = bool(terminated), bool(truncated)
