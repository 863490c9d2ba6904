"""Scores a script against the two records, timed on this machine at about the same time."""

import math
import os
import threading
import time
from dataclasses import dataclass
from statistics import fmean

from spicegym.envs.speedrun.track import Run, Task, Track, program_of
from spicegym.errors import InfrastructureError
from spicegym.rewards.speedup import speedup_recovered

_CLEAR_SPEEDUP = 1.1
"""Across a smaller gap, noise alone could earn the whole score."""
_TIMING_TRIES, _NOISY_RUNS, _NOISY_LIFE = 3, 2, 300.0


@dataclass(frozen=True)
class Verdict:
    run: Run
    fsr: float = 0.0
    """Without bounds, and 0 if the target was missed."""
    start_seconds: float | None = None


class Referee:
    def __init__(self, track: Track) -> None:
        self.track = track
        self._timings: dict[int, tuple[float, float]] = {}
        """By record: its seconds, and when they were measured."""
        self._record_runs: dict[int, Run] = {}
        """By record, its latest run."""
        self._runnable: set[int] = set()

    def judge(self, task: Task, script: str, best: float) -> Verdict:
        """A run that beats `best` may be luck, so it is repeated, and the worse of the two counts."""
        with _one_run_at_a_time:
            if program_of(script) == program_of(self.track.record(task.number)):
                run = self._record_runs.get(task.number) or self._run_record(task.number)
                return Verdict(run, 0.0, run.seconds if run.reaches(task.target) else None)
            run = self._run(task, script)
            if not run.reaches(task.target):
                return Verdict(run)
            start, record = self._references(task)
            first = _verdict(task, run, start, record)
            if first.fsr <= best:
                return first
            # The machine may have sped up since the records were timed.
            pace = self._run_record(task.number).seconds / start if self.track.is_noisy else 1.0
            second = _verdict(task, self.track.run(script), pace * start, pace * record)
            return min(first, second, key=lambda verdict: verdict.fsr)

    def pilot(self, task: Task, script: str, share: float) -> Run:
        """A run that is stopped after `share` of the starting script's time."""
        with _one_run_at_a_time:
            return self.track.run(script, timeout=share * self._seconds_of(task.number))

    def _run(self, task: Task, script: str) -> Run:
        """A failure is the script's own only on a machine where the starting record runs."""
        run = self.track.run(script)
        if run.seconds:
            if run.loss is None and task.number not in self._runnable:
                self._run_record(task.number)
            self._runnable.add(task.number)
        return run

    def _references(self, task: Task) -> tuple[float, float]:
        for _ in range(_TIMING_TRIES):
            start, record = self._seconds_of(task.number), self._seconds_of(task.number + 1)
            if start > record * (_CLEAR_SPEEDUP if self.track.is_noisy else 1.0):
                return start, record
            self._timings.clear()
        raise InfrastructureError(
            f"Record {task.number + 1} took {record:.2f} s here and record {task.number} took {start:.2f} s, "
            "so there is no clear speed-up to recover. Use a quieter machine, or another task."
        )

    def _seconds_of(self, number: int) -> float:
        runs, life = (_NOISY_RUNS, _NOISY_LIFE) if self.track.is_noisy else (1, math.inf)
        kept = self._timings.get(number)
        if kept is None or time.monotonic() - kept[1] > life:
            seconds = fmean(self._run_record(number).seconds for _ in range(runs))
            kept = self._timings[number] = seconds, time.monotonic()
        return kept[0]

    def _run_record(self, number: int) -> Run:
        run = self.track.run(self.track.record(number))
        if run.loss is None:
            raise InfrastructureError(f"Record {number} does not run here. {run.fault} {run.log[-500:]}")
        self._record_runs[number] = run
        return run


def _verdict(task: Task, run: Run, start: float, record: float) -> Verdict:
    if not run.reaches(task.target):
        return Verdict(run)
    return Verdict(run, speedup_recovered(run.seconds, start=start, record=record), start)


def _renew_lock() -> None:
    global _one_run_at_a_time
    _one_run_at_a_time = threading.Lock()


_one_run_at_a_time = threading.Lock()
os.register_at_fork(after_in_child=_renew_lock)
