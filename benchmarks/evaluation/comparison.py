"""Whether one run is better than another, from the problems that both played."""

import logging
import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from statistics import fmean
from typing import Any

from spicegym.benchmarks.evaluation.plan import TASK_FILES
from spicegym.benchmarks.evaluation.saved import SavedRun
from spicegym.benchmarks.evaluation.summary import in_json_types, problem_of
from spicegym.episode import Episode, Group, clusters_of
from spicegym.errors import InputError
from spicegym.intervals import Bounds, paired_difference, sign_flip_test, weighted_sum
from spicegym.runs.config import read_fingerprints
from spicegym.runs.folder import CONFIG

_log = logging.getLogger("spicegym")
_Score = Callable[[Episode], float]


@dataclass(frozen=True)
class Difference:
    first: float
    second: float
    difference: float
    """`second - first`."""
    ci95: Bounds
    p_value: float
    """The chance of a difference this large, either way, between two runs of one agent."""


@dataclass(frozen=True)
class Comparison:
    """`reward` and `success` each have `first`, `second`, their `difference`, its `ci95` and `p_value`."""

    reward: Difference
    success: Difference
    tasks: int
    """Those that both runs scored."""
    better: int
    """Tasks on which the second run's reward is higher."""
    worse: int
    left_out: int
    """Episodes of either run that failed, or that have no counterpart."""
    clusters: int
    """The documents, templates or lone tasks that the test and the intervals count as independent."""
    environments: dict[str, "Comparison"] = field(default_factory=dict)
    """The same for each part of a suite, with p-values corrected by Holm's method."""

    def as_dict(self) -> dict[str, Any]:
        """What `compare --json` prints."""
        return dict(in_json_types(asdict(self)))


@dataclass(frozen=True)
class _Pairs:
    """Each run's scored tries at the problems that they share."""

    tasks: list[Hashable]
    clusters: list[Hashable]
    first: list[Group]
    second: list[Group]
    left_out: int

    def means(self, score: _Score) -> tuple[list[float], list[float]]:
        first, second = ([fmean(map(score, tries)) for tries in run] for run in (self.first, self.second))
        return first, second

    def gains(self, score: _Score, units: Sequence[Hashable]) -> list[float]:
        """Each task's or cluster's part of the mean difference. Rounding makes none of them a win."""
        gains = defaultdict[Hashable, float](float)
        for unit, first, second in zip(units, *self.means(score), strict=True):
            gains[unit] += second - first
        return [round(gain, 12) / len(self.tasks) for gain in gains.values()]


def compare(first: str | os.PathLike[str], second: str | os.PathLike[str]) -> Comparison:
    """A paired test between the folders of two evaluations, of one environment or of one suite."""
    a, b = SavedRun.open(first), SavedRun.open(second)
    a.check_finished()
    b.check_finished()
    if not (a.config.environments or b.config.environments):
        return _compared([_paired(a, b)], [1.0])
    if a.config.env != b.config.env:
        raise InputError(f"{a.path} played {a.config.env} and {b.path} played {b.config.env}.")
    if apart := a.config.environments.keys() ^ b.config.environments.keys():
        raise InputError(
            f"Only one of {a.path} and {b.path} played {', '.join(sorted(apart))}. "
            "Evaluate both on the same sets, or compare the folders of one set."
        )
    pairs = {env: _paired(a.part(env), b.part(env)) for env in a.config.environments}
    return _compared_by_part(pairs, a.config.environments)


def compare_parts(
    first: Mapping[str, Sequence[Episode]],
    second: Mapping[str, Sequence[Episode]],
    weights: Mapping[str, float],
) -> Comparison:
    """Of two plays of one suite. Each part that has a weight needs a problem that both scored."""
    return _compared_by_part({env: _pairs_of(first[env], second[env]) for env in weights}, weights)


def _compared_by_part(pairs: Mapping[str, _Pairs], weights: Mapping[str, float]) -> Comparison:
    parts = {env: _compared([each], [1.0]) for env, each in pairs.items()}
    return _compared(list(pairs.values()), [weights[env] for env in pairs], _corrected(parts))


def _compared(
    pairs: Sequence[_Pairs], weights: Sequence[float], environments: Mapping[str, Comparison] | None = None
) -> Comparison:
    gains = [gain for each in pairs for gain in each.gains(_reward, each.tasks)]
    return Comparison(
        reward=_difference(pairs, weights, _reward),
        success=_difference(pairs, weights, lambda episode: float(episode.success)),
        tasks=len(gains),
        better=sum(gain > 0 for gain in gains),
        worse=sum(gain < 0 for gain in gains),
        left_out=sum(each.left_out for each in pairs),
        clusters=sum(len(set(each.clusters)) for each in pairs),
        environments=dict(environments or {}),
    )


def _corrected(parts: Mapping[str, Comparison]) -> dict[str, Comparison]:
    """Holm's p-values, since one of several tests would often pass by chance."""
    corrected = dict(parts)
    for metric in ("reward", "success"):
        p_value = 0.0
        for rank, env in enumerate(sorted(parts, key=lambda env: getattr(parts[env], metric).p_value)):
            own = getattr(parts[env], metric)
            p_value = min(1.0, max(p_value, (len(parts) - rank) * own.p_value))
            corrected[env] = replace(corrected[env], **{metric: replace(own, p_value=p_value)})
    return corrected


def _reward(episode: Episode) -> float:
    return episode.reward


def _difference(pairs: Sequence[_Pairs], weights: Sequence[float], score: _Score) -> Difference:
    firsts, seconds, differences, gains = [], [], [], []
    for each, weight in zip(pairs, weights, strict=True):
        first, second = each.means(score)
        firsts.append(fmean(first))
        seconds.append(fmean(second))
        differences.append(paired_difference(first, second, each.clusters))
        gains += [weight * gain for gain in each.gains(score, each.clusters)]
    total = weighted_sum(differences, weights)
    return Difference(
        fmean(firsts, weights), fmean(seconds, weights), total.mean, total.ci95, sign_flip_test(gains)
    )


def _paired(a: SavedRun, b: SavedRun) -> _Pairs:
    played = [list(run.episodes().values()) for run in (a, b)]
    pairs = _pairs_of(*played)
    shared = list(zip(pairs.first, pairs.second, strict=True))
    changed = sum(first[0].turns[0].observation != second[0].turns[0].observation for first, second in shared)
    if (changed or not shared) and _task_source(a) != _task_source(b):
        raise InputError(f"{a.path} played {_task_source(a)}, and {b.path} played {_task_source(b)}.")
    if changed and (name := _edited_between(a, b)):
        raise InputError(f"{name}= was edited between {a.path} and {b.path}. Evaluate both on one version.")
    if not shared:
        raise InputError(
            f"{a.path} and {b.path} share no scored episode. Evaluate both with one seed and --episodes."
        )
    if changed:
        _log.warning(
            f"{changed} of {len(shared)} problems of {b.config.env} have a different prompt in each run."
        )
    return pairs


def _pairs_of(*played: Sequence[Episode]) -> _Pairs:
    first, second = map(_by_problem, played)
    shared = [problem for problem in first if problem in second]
    left_out = sum(map(len, played)) - sum(len(first[p]) + len(second[p]) for p in shared)
    # A run of the first release names no sources, so the other run's serve for both.
    clusters = clusters_of([first[p][0] if first[p][0].source else second[p][0] for p in shared])
    tasks = [task for task, _ in shared]
    return _Pairs(tasks, clusters, [first[p] for p in shared], [second[p] for p in shared], left_out)


def _by_problem(episodes: Sequence[Episode]) -> dict[tuple[Hashable, int | None], Group]:
    problems: dict[tuple[Hashable, int | None], Group] = {}
    for episode in episodes:
        if episode.error is None and episode.turns:
            problems.setdefault(problem_of(episode), []).append(episode)
    return problems


def _edited_between(a: SavedRun, b: SavedRun) -> str | None:
    first, second = (read_fingerprints(run.path / CONFIG) for run in (a, b))
    return next(
        (key for key in TASK_FILES if key in first and second.get(key, first[key]) != first[key]), None
    )


def _task_source(run: SavedRun) -> str:
    arguments = run.config.env_args
    choices = (f"{key}={arguments[key]}" for key in ("split", "level", *TASK_FILES) if key in arguments)
    return " ".join([run.config.env, *choices])
