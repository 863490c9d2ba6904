"""What an evaluation of OptimalThinking-v0 reports."""

import math
from collections.abc import Callable, Sequence
from statistics import fmean

from spicegym.episode import Episode, clusters_of
from spicegym.intervals import Bounds, Estimate, interval, unbounded_interval, weighted_sum
from spicegym.rewards.formulas import auc_oaa, f1, oaa

_SHARES_OF_T_MAX = (0.1, 0.25, 0.5, 1)
_ANGLES = [step * math.pi / 64 for step in range(33)]
LABELS = ("t_max",)


def figures(episodes: Sequence[Episode]) -> dict[str, Estimate]:
    """The names of the token metrics state the count.

    The model's own count also covers thinking that a server strips from the text, so it goes first.
    """
    count, t_max = episodes[0].info["count"], episodes[0].info["t_max"]
    is_sampled = count == "reply" and all(episode.usage for episode in episodes)
    unit = "sampled" if is_sampled else f"{episodes[0].info['counted_by']}_{count}"

    def tokens(episode: Episode) -> int:
        return episode.usage.sampled if is_sampled and episode.usage else int(episode.info["tokens"])

    def over_easy(metric: Callable[[Sequence[bool], Sequence[int], int], float], limit: int) -> Estimate:
        return _macro_mean(halves["easy"], lambda e: metric([e.success], [tokens(e)], limit))

    halves = {half: [e for e in episodes if e.info["half"] == half] for half in ("easy", "hard")}
    found = {}
    if halves["easy"]:
        budgets = (math.ceil(share * t_max) for share in _SHARES_OF_T_MAX)
        found = {"auc_oaa": over_easy(auc_oaa, t_max)} | {f"oaa@{t}": over_easy(oaa, t) for t in budgets}
    for half, own in halves.items():
        if own:
            found[f"{half}_accuracy"] = _macro_mean(own, lambda episode: float(episode.success))
            found[f"{half}_{unit}_tokens"] = _macro_mean(own, tokens, unbounded_interval)
    if all(halves.values()):
        return {"f1": _f1_estimate(found["auc_oaa"], found["hard_accuracy"])} | found
    return found


def _macro_mean(
    episodes: Sequence[Episode], value: Callable[[Episode], float], bounds: Callable[..., Bounds] = interval
) -> Estimate:
    """A half's general and maths parts weigh the same."""
    parts = []
    for part in sorted({episode.info["part"] for episode in episodes}):
        own = [episode for episode in episodes if episode.info["part"] == part]
        values = [value(episode) for episode in own]
        parts.append(Estimate(fmean(values), bounds(values, clusters_of(own))))
    whole = weighted_sum(parts, [1 / len(parts)] * len(parts))
    return Estimate(whole.mean, (max(whole.ci95[0], 0.0), whole.ci95[1]))


def _f1_estimate(auc: Estimate, hard: Estimate) -> Estimate:
    """The halves are independent, so their margins add in squares. Unlike a bootstrap, this holds at 0."""

    def reached(bound: int) -> list[float]:
        easy_margin, hard_margin = auc.ci95[bound] - auc.mean, hard.ci95[bound] - hard.mean
        return [
            f1(auc.mean + easy_margin * math.cos(a), hard.mean + hard_margin * math.sin(a)) for a in _ANGLES
        ]

    return Estimate(f1(auc.mean, hard.mean), (max(min(reached(0)), 0.0), max(reached(1))))
