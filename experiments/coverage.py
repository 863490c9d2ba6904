"""How often evaluation's 95% intervals hold the true value, in simulated runs.

python -m experiments.coverage
"""

import argparse
import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from numpy.random import Generator

from experiments.tables import print_table
from spicegym.intervals import (
    Bounds,
    Estimate,
    difference_interval,
    interval,
    sign_flip_test,
    unbounded_interval,
    weighted_sum,
)

Trial = tuple[Bounds, float]
"""One run's interval, and the value that it should hold."""
Regime = Callable[[Generator], Trial]
_USUAL, _RARE, _NEARLY_ALWAYS = (0.1, 0.9), (0.02, 0.1), (0.9, 0.98)
_FLIPS = 499
"""Fewer than `compare` draws, for speed. That makes the test a little more cautious."""


def coverage(regime: Regime, runs: int) -> float:
    rng = np.random.default_rng(0)
    return fmean(low <= truth <= high for (low, high), truth in (regime(rng) for _ in range(runs)))


def _chances(rng: Generator, rate: float, tasks: int, correlation: float) -> np.ndarray:
    """Each task's chance of success. `correlation` is that between two tries at one task."""
    size = 1 / correlation - 1
    return rng.beta(rate * size, (1 - rate) * size, tasks)


def _flat(table: np.ndarray) -> tuple[list[float], list[int]]:
    """The values of a table with a row for each task, and their tasks. NaN is an episode that failed."""
    tasks, tries = np.nonzero(~np.isnan(table))
    return table[tasks, tries].tolist(), tasks.tolist()


def _successes(
    tasks: int, tries: int, correlation: float, rates: Bounds, rng: Generator, errors: float = 0.0
) -> Trial:
    rate = rng.uniform(*rates)
    wins = rng.random((tasks, tries)) < _chances(rng, rate, tasks, correlation)[:, None]
    return interval(*_flat(np.where(rng.random(wins.shape) < errors, np.nan, wins))), rate


def _partial_credit(tasks: int, tries: int, rng: Generator) -> Trial:
    """The share of ten tests that pass."""
    rate = rng.uniform(*_USUAL)
    passed = rng.binomial(10, _chances(rng, rate, tasks, 0.4)[:, None], (tasks, tries))
    return interval(*_flat(passed / 10)), rate


def _smooth_scores(tasks: int, rng: Generator) -> Trial:
    rate = rng.uniform(*_USUAL)
    return interval(_chances(rng, rate, tasks, 0.1).tolist(), range(tasks)), rate


def _two_of_four(rng: Generator) -> Trial:
    """pass^2. By symmetry, it stands for pass@2 as well."""
    rate, correlation = rng.uniform(*_USUAL), 0.4
    wins = rng.binomial(4, _chances(rng, rate, 50, correlation))
    return interval((wins * (wins - 1) / 12).tolist(), range(50)), rate**2 + correlation * rate * (1 - rate)


def _signed_rewards(rng: Generator) -> Trial:
    return interval(*_flat(rng.normal(size=(20, 1)) + rng.normal(size=(20, 4)))), 0.0


def _tokens(tasks: int, tries: int, rng: Generator) -> Trial:
    logs = rng.normal(5, 0.6, (tasks, 1)) + rng.normal(0, 0.5, (tasks, tries))
    return unbounded_interval(*_flat(np.exp(logs))), math.exp(5 + (0.6**2 + 0.5**2) / 2)


def _turns(rng: Generator) -> Trial:
    chance = rng.uniform(0.1, 0.5)
    turns = np.minimum(rng.geometric(chance, 50), 15)
    return unbounded_interval(turns.tolist(), range(50)), (1 - (1 - chance) ** 15) / chance


def _two_runs(tasks: int, tries: int, correlation: float, rng: Generator) -> Trial:
    """The second agent also solves a share of what the first does not."""
    rate, share = rng.uniform(*_USUAL), rng.uniform(0, 0.3)
    chances = _chances(rng, rate, tasks, correlation)
    first, second = (rng.binomial(tries, p) / tries for p in (chances, chances + share * (1 - chances)))
    return difference_interval(first.tolist(), second.tolist(), range(tasks)), share * (1 - rate)


def _suite(sizes: tuple[int, ...], rng: Generator) -> Trial:
    rates, estimates = rng.uniform(*_USUAL, len(sizes)), []
    for size, rate in zip(sizes, rates, strict=True):
        wins = (rng.random(size) < rate).tolist()
        estimates.append(Estimate(fmean(wins), interval(wins, range(size))))
    return weighted_sum(estimates, [1 / len(sizes)] * len(sizes)).ci95, fmean(rates)


@dataclass(frozen=True)
class Sources:
    """Runs on `count` documents of about `size` tasks, whose outcomes are correlated within a document."""

    count: int
    size: int
    correlation: float
    is_uneven: bool = False
    """Sizes are then log-normal, so that the largest of ten is some 20 times the smallest."""

    def __str__(self) -> str:
        return f"{self.count} × {'about ' * self.is_uneven}{self.size}, {self.correlation}"

    def success(self, rng: Generator, by_source: bool = True) -> Trial:
        rate, sources = rng.uniform(*_USUAL), self._sources(rng)
        wins = self._wins(rng, _chances(rng, rate, self.count, self.correlation), sources)
        return interval(wins.tolist(), sources.tolist() if by_source else range(len(wins))), rate

    def difference(self, rng: Generator) -> Trial:
        (first, second), truth, sources = self._two_runs(rng, rng.uniform(0, 0.1))
        return difference_interval(first.tolist(), second.tolist(), sources.tolist()), truth

    def false_positives(self, runs: int, by_source: bool = True) -> float:
        """How often p < 0.05 between two agents that are equally good, each on other documents."""
        rng, found = np.random.default_rng(0), 0
        for _ in range(runs):
            (first, second), _, sources = self._two_runs(rng, 0.0)
            gains = np.bincount(sources, second - first) if by_source else second - first
            found += sign_flip_test(gains.tolist(), _FLIPS) < 0.05
        return found / runs

    def _two_runs(self, rng: Generator, gain: float) -> tuple[list[np.ndarray], float, np.ndarray]:
        rate, sources = rng.uniform(0.1, 0.8), self._sources(rng)
        chances = (_chances(rng, own, self.count, self.correlation) for own in (rate, rate + gain))
        return [self._wins(rng, own, sources) for own in chances], gain, sources

    def _sources(self, rng: Generator) -> np.ndarray:
        scales = rng.lognormal(-0.5, 1, self.count) if self.is_uneven else np.ones(self.count)
        return np.repeat(np.arange(self.count), np.ceil(self.size * scales).astype(int))

    @staticmethod
    def _wins(rng: Generator, chances: np.ndarray, sources: np.ndarray) -> np.ndarray:
        return np.asarray(rng.random(len(sources)) < chances[sources], float)


SOURCES = (
    *(Sources(count, 200 // count, rho) for count in (4, 8, 20, 50) for rho in (0.05, 0.3, 0.7)),
    *(Sources(count, 200 // count, rho, is_uneven=True) for count in (10, 40) for rho in (0.05, 0.3, 0.7)),
)
_with = functools.partial
REGIMES: dict[str, Regime] = {
    "Success, 16 tasks": _with(_successes, 16, 1, 0.5, _USUAL),
    "Success, 200 tasks": _with(_successes, 200, 1, 0.5, _USUAL),
    "Success of 0% to 2%, 16 tasks": _with(_successes, 16, 1, 0.5, (0.001, 0.02)),
    "Success of 2% to 10%, 100 tasks": _with(_successes, 100, 1, 0.5, _RARE),
    "Success, 50 tasks × 4, correlation 0.05": _with(_successes, 50, 4, 0.05, _USUAL),
    "Success, 50 tasks × 4, correlation 0.4": _with(_successes, 50, 4, 0.4, _USUAL),
    "Success, 30 tasks × 8, correlation 0.8": _with(_successes, 30, 8, 0.8, _USUAL),
    "Success, 10 tasks × 4, correlation 0.05": _with(_successes, 10, 4, 0.05, _USUAL),
    "Success, 10 tasks × 8, correlation 0.4": _with(_successes, 10, 8, 0.4, _USUAL),
    "Success, 6 tasks × 32, correlation 0.3": _with(_successes, 6, 32, 0.3, _USUAL),
    "Success, 3 tasks × 8, correlation 0.3": _with(_successes, 3, 8, 0.3, _USUAL),
    "Success of 90% to 98%, 50 tasks × 4, correlation 0.4": _with(_successes, 50, 4, 0.4, _NEARLY_ALWAYS),
    "Success of 2% to 10%, 30 tasks × 8, correlation 0.3": _with(_successes, 30, 8, 0.3, _RARE),
    "Success, 30 tasks × 4, correlation 0.4, a fifth errors": _with(
        _successes, 30, 4, 0.4, _USUAL, errors=0.2
    ),
    "pass^2, 50 tasks × 4": _two_of_four,
    "Partial credit, 16 tasks": _with(_partial_credit, 16, 1),
    "Partial credit, 50 tasks × 4": _with(_partial_credit, 50, 4),
    "Smooth scores, 10 tasks": _with(_smooth_scores, 10),
    "Rewards of either sign, 20 tasks × 4": _signed_rewards,
    "Turns, 50 tasks": _turns,
    "Log-normal tokens, 8 tasks": _with(_tokens, 8, 1),
    "Log-normal tokens, 16 tasks": _with(_tokens, 16, 1),
    "Log-normal tokens, 32 tasks": _with(_tokens, 32, 1),
    "Log-normal tokens, 50 tasks × 4": _with(_tokens, 50, 4),
    "Paired difference, 8 tasks": _with(_two_runs, 8, 1, 0.5),
    "Paired difference, 16 tasks": _with(_two_runs, 16, 1, 0.5),
    "Paired difference, 32 tasks": _with(_two_runs, 32, 1, 0.5),
    "Paired difference, 200 tasks, correlation 0.9": _with(_two_runs, 200, 1, 0.9),
    "Paired difference, 50 tasks × 4": _with(_two_runs, 50, 4, 0.4),
    "A suite of 48, 32, 16, 16, 16 and 2 tasks": _with(_suite, (48, 32, 16, 16, 16, 2)),
    "A suite of six times 50 tasks": _with(_suite, (50,) * 6),
}


def _row(sources: Sources, runs: int) -> tuple[str, ...]:
    regimes = (sources.success, _with(sources.success, by_source=False), sources.difference)
    shares = [coverage(regime, runs) for regime in regimes]
    shares += [sources.false_positives(runs, by_source) for by_source in (True, False)]
    return str(sources), *(f"{share:.1%}" for share in shares)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=4000)
    runs = parser.parse_args().runs
    heads = (
        "Sources × tasks, correlation",
        "Coverage",
        "By task",
        "Of a difference",
        "False positives",
        "By task",
    )
    print_table(itertools.chain([heads], (_row(sources, runs) for sources in SOURCES)))
    print()
    rows = ((name, f"{coverage(regime, runs):.1%}") for name, regime in REGIMES.items())
    print_table(itertools.chain([("Simulated run", "Coverage")], rows))


if __name__ == "__main__":
    main()
