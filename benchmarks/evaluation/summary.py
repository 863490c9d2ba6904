"""From episodes to metrics: the usual ones, and any that an environment computes over all of them.

For those, such as an F1, the environment puts a module's name in the last `info`, as in
`info={"figures_from": __name__}`. That module has a function

    def figures(episodes: Sequence[Episode]) -> Mapping[str, Estimate]

which gets the scored episodes that name it, and leaves out any metric that they cannot give. They may have
been read back from episodes.jsonl, so it uses only what `Episode.record` keeps. Its `LABELS` are the numbers
in `info` whose mean says nothing.
"""

import importlib
import logging
import math
import sys
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from statistics import fmean
from types import ModuleType
from typing import Any

from spicegym.benchmarks.evaluation.slices import Slice, slices_of
from spicegym.episode import Episode, clusters_of, grouped_by, mean_parts, scored, task_of
from spicegym.errors import InfrastructureError, InputError
from spicegym.intervals import Bounds, Estimate, interval, mean_count, weighted_sum
from spicegym.tasks.columns import plain

_COUNTS = ("episodes", "scored", "errors", "cut_off", "out_of_turns", "finished", "tasks", "clusters")
_COUNTS_IF_KNOWN = ("unanswered", "total_tokens")
_COSTS = ("turns", "prompt_tokens", "sampled_tokens")
_BY_K = ("pass_at_k", "pass_hat_k")
_log = logging.getLogger("spicegym")
# Stored episodes name a bundled environment by its id, so that its modules are free to move.
_BUNDLED = {
    "Chat-v0": "spicegym.envs.chat.env",
    "Factuality-v0": "spicegym.envs.factuality.env",
    "Judge-v0": "spicegym.envs.composed.judgments",
    "OptimalThinking-v0": "spicegym.envs.thinking.figures",
    "RAG-v0": "spicegym.envs.rag.env",
    "protocols": "spicegym.envs.protocols",
}


@dataclass(frozen=True)
class Evaluation:
    """An evaluation's result. Means are over the scored episodes. A figure that is not known is None.

    `episodes` is `scored + errors`, and `scored` is `finished + cut_off + out_of_turns`.
    """

    mean_reward: float
    ci95: Bounds
    """The 95% interval of `mean_reward`."""
    success_rate: float
    success_ci95: Bounds
    episodes: int
    scored: int
    errors: int
    """Episodes in which the environment, the model or a server kept failing. They have no reward."""
    cut_off: int
    """Scored episodes in which a reply ran into the token limit."""
    parts: dict[str, float]
    """The mean of each number in the last `info`."""
    out_of_turns: int | None = None
    """Other scored episodes that ran out of turns or context."""
    finished: int | None = None
    tasks: int | None = None
    """How many different ones were scored."""
    clusters: int | None = None
    """The documents, templates or lone tasks that the intervals count as independent."""
    turns: Estimate | None = None
    prompt_tokens: Estimate | None = None
    """In all of an episode's prompts, each of which holds the turns before it."""
    sampled_tokens: Estimate | None = None
    pass_at_k: dict[int, Estimate] = field(default_factory=dict)
    """The chance that at least one of k tries succeeds."""
    pass_hat_k: dict[int, Estimate] = field(default_factory=dict)
    """pass^k: the chance that all of k tries succeed."""
    environments: dict[str, "Evaluation"] = field(default_factory=dict)
    """A suite's results by id, or a mix's by `info["environment"]`."""
    figures: dict[str, Estimate] = field(default_factory=dict)
    """The environment's own, such as an F1. Those of a suite or a mix are in `environments`."""
    unanswered: int | None = None
    """Scored episodes that ended with no readable answer, where the environment has `info["answered"]`."""
    total_tokens: int | None = None
    """In the prompts and replies of all scored episodes."""
    by: dict[str, dict[str, Slice]] = field(default_factory=dict)
    """Scores by a column of the task file, and then by its value."""

    @property
    def reward(self) -> Estimate:
        """`mean_reward` with its interval."""
        return Estimate(self.mean_reward, self.ci95)

    @property
    def success(self) -> Estimate:
        """`success_rate` with its interval."""
        return Estimate(self.success_rate, self.success_ci95)

    def as_dict(self) -> dict[str, Any]:
        """What `eval --json` prints. A bound that one task cannot give is null."""
        return dict(in_json_types(asdict(self)))

    @classmethod
    def from_dict(cls, record: Mapping[str, Any]) -> "Evaluation":
        """Read `as_dict` or a summary.json. Format 1 has fewer fields, and later ones may have more."""
        values = {each.name: record[each.name] for each in fields(cls) if each.name in record}
        values |= {key: _bounds(record[key]) for key in ("ci95", "success_ci95")}
        values |= {key: read_estimate(record[key]) for key in _COSTS if record.get(key)}
        values |= {key: {int(k): read_estimate(e) for k, e in record.get(key, {}).items()} for key in _BY_K}
        values["figures"] = {name: read_estimate(e) for name, e in record.get("figures", {}).items()}
        values["by"] = {
            column: {value: _read_slice(each) for value, each in slices.items()}
            for column, slices in record.get("by", {}).items()
        }
        values["environments"] = {env: cls.from_dict(r) for env, r in record.get("environments", {}).items()}
        return cls(**values)


def summarise(episodes: Sequence[Episode], by: Sequence[str] = ()) -> Evaluation:
    """Episodes with the same task and seed are tries at one problem, for pass@k and pass^k.

    `info["environment"]` names an episode's part of a mix. Where there are several, each that has a scored
    episode is also summarised alone, in `environments`. An episode without the key counts only in the whole.
    """
    if not episodes:
        raise InputError("There are no episodes to summarise.")
    kept = scored(list(episodes))
    if not kept:
        raise InfrastructureError(f"No episode could be scored. {episodes[0].error}")
    clusters = clusters_of(kept)
    rewards, successes = [e.reward for e in kept], [float(e.success) for e in kept]
    cut_off = sum(episode.cut_off for episode in kept)
    out_of_turns = sum(episode.truncated and not episode.cut_off for episode in kept)
    usages = [usage for episode in kept if (usage := episode.usage)]
    answered = [said for episode in kept if isinstance(said := episode.info.get("answered"), bool)]
    pass_at_k, pass_hat_k = _pass_rates(episodes)
    mix = grouped_by(episodes, "environment")
    environments = {env: summarise(own, by) for env, own in mix.items() if len(mix) > 1 and scored(own)}

    def cost(counts: Sequence[int]) -> Estimate | None:
        return None if len(counts) < len(kept) else mean_count(counts, clusters)

    return Evaluation(
        mean_reward=fmean(rewards),
        ci95=interval(rewards, clusters),
        success_rate=fmean(successes),
        success_ci95=interval(successes, clusters),
        episodes=len(episodes),
        scored=len(kept),
        errors=len(episodes) - len(kept),
        cut_off=cut_off,
        parts=mean_parts(kept, labels_of(kept)),
        out_of_turns=out_of_turns,
        finished=len(kept) - cut_off - out_of_turns,
        tasks=len(set(map(task_of, kept))),
        clusters=len(set(clusters)),
        turns=cost([len(episode.turns) for episode in kept]),
        prompt_tokens=cost([usage.prompt for usage in usages]),
        sampled_tokens=cost([usage.sampled for usage in usages]),
        pass_at_k=pass_at_k,
        pass_hat_k=pass_hat_k,
        environments=environments,
        figures={} if environments else figures_of(kept),
        unanswered=answered.count(False) if len(answered) == len(kept) else None,
        total_tokens=sum(map(sum, usages)) if len(usages) == len(kept) else None,
        by={} if environments else slices_of(kept, by),
    )


def summarise_suite(results: Mapping[str, Evaluation], weights: Mapping[str, float]) -> Evaluation:
    """Counts are added up, and means are weighted."""
    each, shares = list(results.values()), [weights[env] for env in results]
    reward = weighted_sum([r.reward for r in each], shares)
    success = weighted_sum([r.success for r in each], shares)
    figures: dict[str, Any] = {key: sum(getattr(r, key) for r in each) for key in _COUNTS}
    for key in _COUNTS_IF_KNOWN:
        counts = [getattr(r, key) for r in each]
        figures[key] = None if None in counts else sum(counts)
    for key in _COSTS:
        costs = [getattr(r, key) for r in each]
        figures[key] = weighted_sum(costs, shares) if all(costs) else None
    for key in _BY_K:
        rates = [getattr(r, key) for r in each]
        ks = min(rates, key=len)
        figures[key] = {k: weighted_sum([by_k[k] for by_k in rates], shares) for k in ks}
    return Evaluation(
        reward.mean, reward.ci95, success.mean, success.ci95, parts={}, environments=dict(results), **figures
    )


def warning_of_unknown(columns: Sequence[str], result: Evaluation) -> Evaluation:
    """It is no error, since that would come after all was played."""
    found = {plain(name) for each in (result, *result.environments.values()) for name in each.by}
    if unknown := [name for name in columns if plain(name) not in found]:
        _log.warning(f"There are no scores by {', '.join(unknown)}: no episode has such a column.")
    return result


def problem_of(episode: Episode) -> tuple[Hashable, int | None]:
    """The seed is part of it, since it may choose the question that a task asks."""
    return task_of(episode), episode.seed


def in_json_types(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): in_json_types(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return [bound if math.isfinite(bound) else None for bound in value]
    return value


def _bounds(pair: Sequence[float | None]) -> Bounds:
    low, high = pair
    return -math.inf if low is None else low, math.inf if high is None else high


def read_estimate(record: Mapping[str, Any]) -> Estimate:
    return Estimate(record["mean"], _bounds(record["ci95"]))


def _read_slice(record: Mapping[str, Any]) -> Slice:
    return Slice(read_estimate(record["success"]), read_estimate(record["reward"]), record["episodes"])


def _pass_rates(episodes: Sequence[Episode]) -> tuple[dict[int, Estimate], dict[int, Estimate]]:
    """The unbiased estimates, for each k that every problem was tried for.

    A problem that errors left with fewer than k scored tries has no part in that k.
    """
    most = min(Counter(map(problem_of, episodes)).values())
    tries = Counter(problem_of(episode) for episode in episodes if episode.error is None)
    wins = Counter(problem_of(episode) for episode in episodes if episode.success)
    kept = scored(list(episodes))
    cluster_of = dict(zip(map(problem_of, kept), clusters_of(kept), strict=True))
    any_pass, all_pass = {}, {}
    for k in range(1, min(most, max(tries.values())) + 1):
        problems = [problem for problem, count in tries.items() if count >= k]
        clusters = [cluster_of[problem] for problem in problems]
        some = [1 - math.comb(tries[p] - wins[p], k) / math.comb(tries[p], k) for p in problems]
        every = [math.comb(wins[p], k) / math.comb(tries[p], k) for p in problems]
        any_pass[k] = Estimate(fmean(some), interval(some, clusters))
        all_pass[k] = Estimate(fmean(every), interval(every, clusters))
    return any_pass, all_pass


def figures_of(episodes: Sequence[Episode]) -> dict[str, Estimate]:
    figures: dict[str, Estimate] = {}
    for name, own in grouped_by(episodes, "figures_from").items():
        if callable(compute := getattr(_module(name), "figures", None)):
            figures |= compute(own)
        else:
            _log.warning(f"The figures of {name!r} are left out: no imported module offers them.")
    return figures


def labels_of(episodes: Sequence[Episode]) -> set[str]:
    modules = map(_module, grouped_by(episodes, "figures_from"))
    return {label for module in modules for label in getattr(module, "LABELS", ())}


def _module(name: str) -> ModuleType | None:
    # The name may come from a run folder, which must not be able to start another package's code.
    return importlib.import_module(_BUNDLED[name]) if name in _BUNDLED else sys.modules.get(name)
