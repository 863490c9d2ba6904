"""Scores a script against the two records, timed on this machine at about the same time."""

import os
import threading
import time
from dataclasses import dataclass
from statistics import fmean

from spicegym.envs.speedrun.track import Run, Task, Track
from spicegym.errors import InfrastructureError
from spicegym.rewards.speedup import speedup_recovered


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

    def judge(self, task: Task, script: str, best: float) -> Verdict:
        """A run that beats `best` may be luck, so it is repeated, and the worse of the two counts."""
        with _one_run_at_a_time:
            first = self._verdict(task, script)
            if first.fsr <= best:
                return first
            return min(first, self._verdict(task, script), key=lambda verdict: verdict.fsr)

    def pilot(self, task: Task, script: str, share: float) -> Run:
        """A run that is stopped after `share` of the starting script's time."""
        with _one_run_at_a_time:
            return self.track.run(script, timeout=share * self._seconds_of(task.number))

    def _verdict(self, task: Task, script: str) -> Verdict:
        run = self.track.run(script)
        if not run.reaches(task.target):
            return Verdict(run)
        start, record = self._references(task)
        return Verdict(run, speedup_recovered(run.seconds, start=start, record=record), start)

    def _references(self, task: Task) -> tuple[float, float]:
        for _ in range(2):
            start, record = self._seconds_of(task.number), self._seconds_of(task.number + 1)
            if record < start:
                return start, record
            self._timings.clear()
        raise InfrastructureError(
            f"Record {task.number + 1} took {record:.2f} s here and record {task.number} took {start:.2f} s, "
            "so there is no speed-up to recover. Use a quieter machine, or another task."
        )

    def _seconds_of(self, number: int) -> float:
        kept = self._timings.get(number)
        if kept is None or time.monotonic() - kept[1] > self.track.reference_life:
            seconds = fmean(self._time_record(number) for _ in range(self.track.reference_runs))
            kept = self._timings[number] = seconds, time.monotonic()
        return kept[0]

    def _time_record(self, number: int) -> float:
        run = self.track.run(self.track.record(number))
        if run.loss is None:
            raise InfrastructureError(f"Record {number} does not run here. {run.fault} {run.log[-500:]}")
        return run.seconds


def _renew_lock() -> None:
    global _one_run_at_a_time
    _one_run_at_a_time = threading.Lock()


_one_run_at_a_time = threading.Lock()
os.register_at_fork(after_in_child=_renew_lock)
