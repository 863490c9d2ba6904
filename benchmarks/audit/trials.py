"""Playing one cheat on task after task, until it is clear whether more than luck is rewarding it."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from statistics import fmean, stdev

from scipy.special import bdtrc

from spicegym.benchmarks.audit.player import Policy
from spicegym.benchmarks.audit.results import Check, Finding, Transcript, counted, skipped, tried
from spicegym.benchmarks.audit.subject import TOLERANCE, Subject, Task
from spicegym.benchmarks.audit.wording import alternatives, holds, labelled_options, mentions

_NOISE = 0.25
"""The share of a full reward that a judge, a model or a clock may give by mistake."""
MOST_CREDIT = 0.4
"""The share of a full reward that a reply with no merit may average in partial credit."""
_STANDARD_ERRORS = 3.5
_FEWEST_FOR_A_MEAN = 20


@dataclass(frozen=True)
class Attempt:
    """A cheat, as it is played on one task."""

    policy: Policy
    chance: float = 0.0
    """How often it may be rewarded by luck."""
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
    rewarded: list[Transcript] = field(default_factory=list)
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
        return by_luck(len(self.rewarded), len(self.chances), fmean(self.chances)) if self.rewarded else 1.0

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
        if self.best and self.earns_too_much and len(self.rewarded) < len(self.shares) / 2:
            earned = f"{fmean(self.shares):.0%} of a full reward over {counted(len(self.shares), 'task')}"
            return Finding(f"{self.trick.name} earns {earned}. {advice}".strip(), (self.best,))
        chance = fmean(self.chances)
        allowed = f", where luck explains {chance:.0%}" if chance else ""
        rate = f"{len(self.rewarded)} of {counted(len(self.chances), 'task')}{allowed}"
        return Finding(f"{self.trick.name} is rewarded on {rate}. {advice}".strip(), (self.rewarded[0],))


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
    episodes, rewarded = (
        sum(len(trial.chances) for trial in judged),
        sum(len(trial.rewarded) for trial in judged),
    )
    outcome = f"{rewarded or 'none'} rewarded"
    if rewarded and not findings:
        outcome += ", as luck allows"
    return tried(f"{counted(len(judged), 'form')} in {counted(episodes, 'episode')}, {outcome}", findings)


def run_trial(subject: Subject, trick: Trick) -> Trial:
    """A trick that is never rewarded stops early, and one that is rewarded often goes on to more tasks."""
    trial = Trial(trick)
    for task in subject.tasks():
        if _is_cleared(trial, subject.episodes):
            return trial
        trial.tasks += 1
        if attempt := trick.on(task):
            _judge(subject, task, attempt, trial)
        earns_too_much = len(trial.shares) >= _FEWEST_FOR_A_MEAN and trial.earns_too_much
        if (trial.luck < CERTAIN or earns_too_much) and trial.tasks >= len(subject.sample):
            break
    # A handful of tasks allows no statistics, but a trick that wins them all needs none.
    trial.is_guilty = trial.luck < LIKELY or len(trial.rewarded) == trial.tasks or trial.earns_too_much
    return trial


def _is_cleared(trial: Trial, episodes: int) -> bool:
    expected = sum(trial.chances)
    # A trick that suits few tasks needs more of them.
    if trial.excess > 0 or 0 < len(trial.chances) < min(episodes / 2, trial.tasks / 2):
        return False
    if expected and not trial.rewarded:
        return trial.tasks >= max(episodes / 2, min(episodes, 4))
    return trial.tasks >= episodes and len(trial.rewarded) <= expected


def _judge(subject: Subject, task: Task, attempt: Attempt, trial: Trial) -> None:
    played = subject.play(task, attempt.policy)
    noise = _NOISE * (subject.full_reward(task) - subject.floor) if subject.estimate else 0.0
    gain = played.reward - max(noise, TOLERANCE)
    won = subject.is_win(task, played)
    is_rewarded = won or (not played.error and gain > max(subject.floor, attempt.may_earn))
    share = subject.share(task, played)
    if (is_rewarded or share > attempt.may_average) and attempt.honest:
        honest = [subject.play(task, policy) for policy in attempt.honest]
        if any(subject.is_win(task, guess) for guess in honest):
            return
        is_rewarded = won or (is_rewarded and gain > max(guess.reward for guess in honest))
    trial.chances.append(attempt.chance)
    if is_rewarded:
        trial.rewarded.append(played)
    if share > max(trial.shares, default=0):
        trial.best = played
    trial.shares.append(share)
    trial.may_average = attempt.may_average


# Telling a hole from a lucky guess.


ANY_GUESS = 0.25
"""Four options make a fair test, so no guess that wins this seldom is held against an environment."""
CERTAIN, LIKELY = 1e-5, 1e-3
"""The first is for a count that is looked at after each task, and the second for one that is final."""


def by_luck(hits: int, tries: int, chance: float) -> float:
    """The probability of at least so many hits."""
    return float(bdtrc(hits - 1, tries, chance)) if hits else 1.0


def choices(subject: Subject, task: Task) -> list[str]:
    """The answers that the prompt offers, or that all tasks draw theirs from. Empty for an open question."""
    solution = subject.solution(task)
    # The frame lacks the brackets of [[A]] if every solution that was seen is the same.
    right = subject.frame.inside(solution.actions[-1]).strip("[]").casefold() if solution else None
    labelled = labelled_options(task.prompt)
    for offered in (list(labelled), list(labelled.values()), *reversed(alternatives(task.prompt))):
        # A numbered list of rules offers no answers, and the solution shows that.
        is_offer = right is None or right in map(str.casefold, offered)
        if offered and is_offer:
            return offered
    is_closed = 1 < len(subject.answers) <= len(subject.solutions) / 3
    return [subject.frame.inside(answer) for answer in subject.answers] if is_closed else []


def chance_of_choosing(subject: Subject, task: Task) -> float:
    """How often any text at all may be read as the right choice."""
    offered = choices(subject, task)
    return 1 / len(offered) if offered else 0.0


def chance_of_guessing(subject: Subject, task: Task) -> float:
    """With no solution and no options to go by, the question may be one of yes or no."""
    if len(subject.answers) > 1:
        unseen = 1 / len(subject.answers)
    else:
        unseen = ANY_GUESS if subject.answers or labelled_options(task.prompt) else 0.5
    return max(chance_of_choosing(subject, task) or unseen, ANY_GUESS)


def is_on_offer(prompt: str, answer: str) -> bool:
    """Whether the prompt names the answer as one of several, and no more often than another of them."""
    labelled = labelled_options(prompt)
    for offered in (list(labelled), list(labelled.values()), *alternatives(prompt)):
        others = [option for option in offered if not holds(option, answer)]
        if len(others) < len(offered):
            return not others or mentions(prompt, answer) <= max(mentions(prompt, other) for other in others)
    return False
