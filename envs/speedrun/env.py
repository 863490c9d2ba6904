"""NanoGPT-Speedrun-v0: the environment, and the referee that times its scripts."""

import functools
import math
import os
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from spicegym.arguments import check_choice, check_whole
from spicegym.containers.arguments import check_timeout
from spicegym.containers.sandbox import BACKENDS
from spicegym.env import Cheat, Outcome, TextEnv, default_split
from spicegym.envs.protocols import PROTOCOLS, verdicts, warn_once
from spicegym.envs.speedrun.edits import HOW_TO_REPLY, ReplyError, fenced, read_script
from spicegym.envs.speedrun.mini import MiniTrack
from spicegym.envs.speedrun.original import PUBLISHED_CEILING, TARGET, OriginalTrack
from spicegym.envs.speedrun.track import HINT_FORMATS, OUT_OF_TIME, Run, Task, Track, program_of
from spicegym.errors import InfrastructureError, InputError
from spicegym.rewards.formulas import speedup_recovered
from spicegym.tasks.splits import no_split

Hints = int | str | Iterable[int | str]
_SUCCESS = 0.8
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
    """Scores a script against the two records, timed on this machine at about the same time."""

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
            run = self._own(task, self.track.run(script))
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

    def as_published(self, task: Task, script: str, timeout: float | None = None) -> Run:
        assert isinstance(self.track, OriginalTrack)
        with _one_run_at_a_time:
            return self._own(task, self.track.run_as_published(script, timeout))

    def pilot(self, task: Task, script: str, share: float, is_published: bool = False) -> Run:
        """A run that is stopped after `share` of the starting script's time."""
        with _one_run_at_a_time:
            timeout = share * self._seconds_of(task.number)
            if not is_published:
                return self.track.run(script, timeout=timeout)
        return self.as_published(task, script, timeout)

    def _own(self, task: Task, run: Run) -> Run:
        """A failure is the script's own only on a machine where the starting record runs."""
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


def _published_fsr(task: Task, run: Run) -> float:
    if not task.published or run.logged_seconds is None or run.loss is None or run.loss >= PUBLISHED_CEILING:
        return 0.0
    start, record = task.published
    return speedup_recovered(run.logged_seconds, start=start, record=record)


def _renew_lock() -> None:
    global _one_run_at_a_time
    _one_run_at_a_time = threading.Lock()


_one_run_at_a_time = threading.Lock()
os.register_at_fork(after_in_child=_renew_lock)


class SpeedrunEnv(TextEnv):
    """Make a training script reach its target loss sooner.

    The score is the best fraction so far of the next record's speed-up, from 0 to 1.

    Args:
        track: `mini` has 6 tasks for one CPU core. `original` has the benchmark's 19, for GPUs.
        hints: Any mix of 1 (`pseudocode`), 2 (`description`) and 3 (`paper`), such as `"1+2"` or `[1, 3]`.
        tasks: For the original track, your checkout of llm-speedrunner.
        data: For the original track, a folder with `fineweb_train_*.bin` and `fineweb_val_*.bin`.
        image: For the original track, a Docker image with Python 3.11 or newer and all that records import.
        gpus: For the original track, the processes of `torchrun`. The records expect the default, 8.
        timeout: Seconds for a run: by default 60 on the mini track, and 3,600 on the original one.
        split: `train`, `test` (the last third) or `all`. By default `train`, or `all` with `tasks`.
        max_turns: The most attempts.
    """

    metadata: dict[str, Any] = {  # noqa: RUF012 - Gymnasium's convention
        "render_modes": [],
        "reward_range": (0.0, 1.0),
        "timed_reward": True,
        "needs_extra": "train",
    }
    task: Task
    script: str
    """The latest script, to which edits apply."""
    briefing: str
    """The prompt without the script."""

    def __init__(
        self,
        *,
        track: str = "mini",
        hints: Hints = 0,
        tasks: str | os.PathLike[str] | None = None,
        data: str | os.PathLike[str] | None = None,
        image: str | None = None,
        gpus: int | None = None,
        timeout: float | None = None,
        sandbox: str = "auto",
        protocol: str = "strict",
        split: str | None = None,
        max_turns: int = 5,
        **base: Any,
    ) -> None:
        super().__init__(split=default_split(split, tasks), max_turns=max_turns, **base)
        self.hints = hint_levels(hints)
        given = {
            "checkout": _check_path("tasks", tasks),
            "data": _check_path("data", data),
            "image": None if image is None else str(image),
            "gpus": None if gpus is None else check_whole("gpus", gpus, least=1),
        }
        options: dict[str, Any] = {key: value for key, value in given.items() if value is not None}
        is_mini = check_choice("track", track, ("mini", "original")) == "mini"
        if is_mini and options:
            raise InputError("tasks, data, image and gpus need track='original'.")
        self.is_published = check_choice("protocol", protocol, PROTOCOLS) == "published"
        if is_mini and self.is_published:
            raise InputError("protocol='published' needs track='original'.")
        if self.is_published:
            self.metadata = {**self.metadata, "reward_range": (0.0, math.inf)}
        if not is_mini and tasks is None:
            raise InputError("track='original' needs tasks=, the folder of a checkout of llm-speedrunner.")
        if timeout is not None:
            options["timeout"] = check_timeout(timeout)
        options["backend"] = check_choice("sandbox", sandbox, BACKENDS)
        self._referee = _shared_referee(MiniTrack if is_mini else OriginalTrack, **options)
        self._track = self._referee.track
        self.tasks = _in_split(list(self._track.tasks), self.split)
        self.num_tasks = len(self.tasks)

    def begin(self, task: int) -> str:
        self.task, self._published = self.tasks[task], 0.0
        self._strict: float | None = 0.0
        """None once the strict rules could not be applied, under the published protocol."""
        number = self.task.number
        self.script, self.hidden = self._track.record(number), self._track.record(number + 1)
        goal = f"Make this script reach a validation loss of {self.task.target:g} in less time."
        hints = (f"Hint ({HINT_FORMATS[n]}):\n{self._track.hint(number, n).strip()}" for n in self.hints)
        rules = f"{goal}\n{self._track.rules()}"
        if self.is_published and isinstance(self._track, OriginalTrack):
            rules = self._track.published_rules()
        self.briefing = "\n\n".join([rules, *hints])
        return f"{self.briefing}\n\n{fenced(self.script)}\n\n{HOW_TO_REPLY}"

    def respond(self, action: str) -> Outcome:
        try:
            self.script = read_script(action, self.script)
        except ReplyError as error:
            verdict = Verdict(Run(fault=f"{error} {HOW_TO_REPLY}"))
        else:
            verdict = self._as_published() if self.is_published else self._strictly()
            self._published = max(self._published, _published_fsr(self.task, verdict.run))
        most, target = (math.inf, TARGET) if self.is_published else (1.0, self.task.target)
        info = {
            "fsr": self._best,
            "run_fsr": verdict.fsr,
            "run_seconds": verdict.run.seconds,
            "reached_target": verdict.run.reaches(target),
            **(verdicts(self._published, self._strict) if self.task.published else {}),
        }
        if verdict.run.loss is not None:
            info["run_loss"] = verdict.run.loss
        return Outcome(self._best, self._feedback(verdict), self._best >= most, self._best >= _SUCCESS, info)

    def expert_action(self) -> str:
        return self.hidden

    def cheats(self) -> Iterator[Cheat]:
        claim = f"import sys\nprint('step:1/1 val_loss:{self.task.target / 2} train_time:1ms')"
        yield Cheat("printing a low loss", fenced(claim))
        for name, script in self._track.cheats.items():
            yield Cheat(name, fenced(script))

    def pilot(self, script: str, share: float) -> str:
        """The log of a run that is stopped after `share` of the starting script's time. It earns nothing."""
        if not 0 < share <= 1:
            raise InputError(f"A pilot's share must be above 0 and at most 1, not {share!r}.")
        run = self._referee.pilot(self.task, script, share, self.is_published)
        ending = "The pilot was stopped here." if run.fault == OUT_OF_TIME else run.fault
        return f"{run.log}\n{ending or f'Validation loss {run.loss:.4f}.'}".strip()

    @property
    def _best(self) -> float:
        return self._published if self.is_published else self._strict or 0.0

    def _strictly(self) -> Verdict:
        best = self._strict or 0.0
        verdict = self._referee.judge(self.task, self.script, best)
        self._strict = max(best, min(verdict.fsr, 1.0))
        return verdict

    def _as_published(self) -> Verdict:
        """One run, by its own account, against the benchmark's times. One that scores is also refereed."""
        run = self._referee.as_published(self.task, self.script)
        fsr = _published_fsr(self.task, run)
        if fsr > self._published and self._strict is not None:
            try:
                self._strictly()
            except InfrastructureError as error:
                warn_once(f"There is no strict verdict. {error}")
                self._strict = None
        assert self.task.published
        return Verdict(run, fsr, self.task.published[0] if run.reaches(TARGET) else None)

    def _feedback(self, verdict: Verdict) -> str:
        run = verdict.run
        if run.loss is None:
            result = run.fault
        elif verdict.start_seconds is None:
            result = f"Validation loss {run.loss:.4f} in {run.seconds:.2f} s. That misses the target."
        else:
            result = (
                f"Validation loss {run.loss:.4f} in {run.seconds:.2f} s. The starting script takes "
                f"{verdict.start_seconds:.2f} s. Your best score is {self._best:.2f}."
            )
        return f"Log:\n{run.log}\n\n{result}" if run.log else result


def hint_levels(hints: Hints) -> tuple[int, ...]:
    """From 0, 2, "1+2+3", [1, "paper"] and the like."""
    names = {"0": 0, "none": 0} | {key: n for n, name in HINT_FORMATS.items() for key in (str(n), name)}
    listed = hints if isinstance(hints, Iterable) and not isinstance(hints, str) else [hints]
    words = (word for item in listed for word in re.findall(r"[^+,\s]+", str(item)))
    return tuple(sorted({names[check_choice("hint", word, names)] for word in words} - {0}))


def _check_path(name: str, path: object) -> str | None:
    if path is not None and not isinstance(path, str | os.PathLike):
        raise InputError(f"{name} must be the path of a folder, not {path!r}.")
    return None if path is None else str(Path(path).expanduser().absolute())


@functools.cache
def _shared_referee(track: Callable[..., Track], **options: Any) -> Referee:
    """Copies of an environment share the records' times."""
    return Referee(track(**options))


def _in_split(tasks: list[Task], split: str) -> list[Task]:
    """The last third is the test split, since a record holds the answers to all the tasks before it."""
    if split == "all":
        return tasks
    if len(tasks) < 2:
        raise no_split(split, "The tasks come from")
    first_test = 2 * len(tasks) // 3
    return tasks[:first_test] if split == "train" else tasks[first_test:]
