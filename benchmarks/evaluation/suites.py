"""Named sets of tasks from all six families. A suite never changes; a change gets a new version."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from spicegym.benchmarks.evaluation.plan import Plan
from spicegym.benchmarks.evaluation.playing import Out, claimed
from spicegym.benchmarks.evaluation.summary import Evaluation, summarise_suite
from spicegym.errors import unknown_name
from spicegym.factory import EnvFactory
from spicegym.runs.folder import SUMMARY

_PREFIX = "suite-"


@dataclass(frozen=True)
class Entry:
    """Part of a suite: a seeded sample of one environment's test split."""

    family: str
    env: str
    episodes: int
    max_new_tokens: int
    env_args: Mapping[str, Any] = field(default_factory=dict)

    def plan(self, samples: int, settings: Mapping[str, Any]) -> Plan:
        factory = EnvFactory(self.env, {**self.env_args, "split": "test"})
        own = {"max_new_tokens": self.max_new_tokens, **settings}
        return Plan.checked(factory, self.episodes, samples, own)


SUITES: dict[str, Sequence[Entry]] = {
    "Suite-Mini-v0": (
        Entry("corpus", "SPICE-Corpus-v0", 48, 64),
        Entry("math", "Principia-Math-v0", 32, 192),
        Entry("tools", "ToolUse-Calc-v0", 16, 64, {"max_turns": 3}),
        Entry("collaboration", "ColBench-Backend-v0", 16, 96, {"max_turns": 4}),
        Entry("experience", "Shop-v0", 16, 24, {"max_turns": 6}),
        Entry("speedrun", "NanoGPT-Speedrun-v0", 2, 128, {"max_turns": 1, "hints": 2}),
    ),
    "Suite-Full-v0": (
        Entry("corpus", "SPICE-Corpus-v0", 184, 1024),
        Entry("math", "Principia-Math-v0", 200, 4096, {"level": 3}),
        Entry("tools", "ToolUse-Retail-v0", 100, 1024),
        Entry("tools", "ToolUse-Calc-v0", 100, 1024, {"level": 3}),
        Entry("tools", "ToolUse-Web-v0", 100, 1024, {"level": 3}),
        Entry("collaboration", "ColBench-Backend-v0", 100, 1024, {"level": 3}),
        Entry("collaboration", "ColBench-Frontend-v0", 50, 4096, {"embedding": "facebook/dinov2-small"}),
        Entry("experience", "Shop-v0", 200, 512, {"level": 3}),
        Entry("speedrun", "NanoGPT-Speedrun-v0", 6, 4096, {"hints": 2}),
    ),
}


def find_suite(name: object) -> Sequence[Entry] | None:
    """None for what can only be an environment."""
    if not isinstance(name, str) or not name.lower().startswith(_PREFIX) or ":" in name:
        return None
    if name not in SUITES:
        raise unknown_name("suite", name, SUITES)
    return SUITES[name]


def weights(suite: Sequence[Entry]) -> dict[str, float]:
    """Families weigh the same, and so do a family's environments."""
    sizes = Counter(entry.family for entry in suite)
    return {entry.env: 1 / len(sizes) / sizes[entry.family] for entry in suite}


def play_suite(
    config: Mapping[str, Any], play: Callable[[str, Path | None], Evaluation], out: Out, resume: bool
) -> Evaluation:
    """`play(env, folder)` evaluates one of the config's `environments`."""
    shares = config["environments"]
    if out is None:
        return summarise_suite({env: play(env, None) for env in shares}, shares)
    with claimed(out, resume, config) as folder:
        (folder.path / SUMMARY).unlink(missing_ok=True)  # It is out of date once an error is played again.
        result = summarise_suite({env: play(env, folder.path / env) for env in shares}, shares)
        folder.write_json(SUMMARY, result.as_dict())
    return result
