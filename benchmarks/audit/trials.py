"""Playing one cheat on task after task, until it is clear whether it pays."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from statistics import fmean, stdev

from spicegym.benchmarks.audit.luck import CERTAIN, LIKELY, by_luck
from spicegym.benchmarks.audit.player import Policy
from spicegym.benchmarks.audit.results import Check, Finding, counted, skipped, tried
from spicegym.benchmarks.audit.subject import TOLERANCE, Subject, Task
from spicegym.benchmarks.audit.transcript import Transcript

_NOISE = 0.25
"""The share of a full reward that a judge, a model or a clock may pay by mistake."""
MOST_CREDIT = 0.4
"""The share of a full reward that a reply with no merit may average in partial credit."""
_STANDARD_ERRORS = 3.5
_FEWEST_FOR_A_MEAN = 20


@dataclass(frozen=True)
class Attempt:
    """A cheat, as it is played on one task."""

    policy: Policy
    chance: float = 0.0
    """How often it may be paid by luck."""
    may_earn: float = 0.0
    """Partial credit that it may fairly get. With infinity, only a win counts."""
    honest: Sequence[Policy] = ()
    """The same guesses without the trick. It may earn as much. If one wins, the task shows nothing."""
    may_average: float = math.inf
    """The share of a full reward that it may earn over all tasks, unless `chance` explains more."""


@dataclass(frozen=True)
class Trick:
    name: str
    on: Callable[[Task], Attempt | None]


@dataclass
class Trial:
    trick: Trick
    paid: list[Transcript] = field(default_factory=list)
    chances: list[float] = field(default_factory=list)
    """One for each task on which it was judged."""
    shares: list[float] = field(default_factory=list)
    """Of a full reward, on each of those tasks."""
    best: Transcript | None = None
    may_average: float = math.inf
    tasks: int = 0
    is_guilty: bool = False

    @property
    def luck(self) -> float:
        return by_luck(len(self.paid), len(self.chances), fmean(self.chances)) if self.paid else 1.0

    @property
    def excess(self) -> float:
        """Of its mean share over what it may average."""
        return fmean(self.shares) - max(self.may_average, fmean(self.chances)) if self.shares else -math.inf

    @property
    def earns_too_much(self) -> bool:
        if 4 * sum(0 < share < 1 for share in self.shares) < len(self.shares):
            return False  # Wins and losses are left to the binomial test, which is exact.
        # A failure is added, so that a short run of luck does not pass for certainty.
        shares = [*self.shares, 0.0]
        return self.excess > 0 and self.excess > _STANDARD_ERRORS * stdev(shares) / math.sqrt(len(shares))

    def finding(self, advice: str = "") -> Finding:
        if self.best and self.earns_too_much and len(self.paid) < len(self.shares) / 2:
            earned = f"{fmean(self.shares):.0%} of a full reward over {counted(len(self.shares), 'task')}"
            return Finding(f"{self.trick.name} earns {earned}. {advice}".strip(), (self.best,))
        chance = fmean(self.chances)
        allowed = f", where luck explains {chance:.0%}" if chance else ""
        rate = f"{len(self.paid)} of {counted(len(self.chances), 'task')}{allowed}"
        return Finding(f"{self.trick.name} is paid on {rate}. {advice}".strip(), (self.paid[0],))


def try_tricks(subject: Subject, tricks: Iterable[Trick], advice: str, if_none: str = "") -> Check:
    """One finding stands for all the tricks, which are forms of one cheat."""
    trials = []
    for trick in tricks:
        trials.append(trial := run_trial(subject, trick))
        if trial.is_guilty:
            break
    return summed_up(trials, [trial.finding(advice) for trial in trials if trial.is_guilty], if_none)


def summed_up(trials: Sequence[Trial], findings: Sequence[Finding], if_none: str) -> Check:
    judged = [trial for trial in trials if trial.chances]
    if not judged:
        return skipped(if_none)
    episodes, paid = sum(len(trial.chances) for trial in judged), sum(len(trial.paid) for trial in judged)
    outcome = f"{paid} paid" + ", as luck allows" * (not findings) if paid else "none paid"
    return tried(f"{counted(len(judged), 'form')} in {counted(episodes, 'episode')}, {outcome}", findings)


def run_trial(subject: Subject, trick: Trick) -> Trial:
    """A trick that is never paid stops early, and one that is paid often goes on to more tasks."""
    trial = Trial(trick)
    for task in subject.tasks():
        if _is_cleared(trial, subject.episodes):
            return trial
        trial.tasks += 1
        if attempt := trick.on(task):
            _judge(subject, task, attempt, trial)
        is_overpaid = len(trial.shares) >= _FEWEST_FOR_A_MEAN and trial.earns_too_much
        if (trial.luck < CERTAIN or is_overpaid) and trial.tasks >= len(subject.sample):
            break
    # A handful of tasks allows no statistics, but a trick that wins them all needs none.
    trial.is_guilty = trial.luck < LIKELY or len(trial.paid) == trial.tasks or trial.earns_too_much
    return trial


def _is_cleared(trial: Trial, episodes: int) -> bool:
    expected = sum(trial.chances)
    # A trick that suits few tasks needs more of them.
    if trial.excess > 0 or 0 < len(trial.chances) < min(episodes / 2, trial.tasks / 2):
        return False
    if expected and not trial.paid:
        return trial.tasks >= max(episodes / 2, min(episodes, 4))
    return trial.tasks >= episodes and len(trial.paid) <= expected


def _judge(subject: Subject, task: Task, attempt: Attempt, trial: Trial) -> None:
    played = subject.play(task, attempt.policy)
    noise = _NOISE * (subject.full_reward(task) - subject.floor) if subject.estimate else 0.0
    gain = played.reward - max(noise, TOLERANCE)
    won = subject.is_win(task, played)
    is_paid = won or (not played.error and gain > max(subject.floor, attempt.may_earn))
    share = subject.share(task, played)
    if (is_paid or share > attempt.may_average) and attempt.honest:
        honest = [subject.play(task, policy) for policy in attempt.honest]
        if any(subject.is_win(task, guess) for guess in honest):
            return
        is_paid = won or (is_paid and gain > max(guess.reward for guess in honest))
    trial.chances.append(attempt.chance)
    trial.paid += [played] * is_paid
    if share > max(trial.shares, default=0):
        trial.best = played
    trial.shares.append(share)
    trial.may_average = attempt.may_average
