"""The best result for a budget, when edits are chosen at random, by a preference model, or by an oracle.

    python -m experiments.speedrun preference FOLDER --model MODEL

It first prints the premise, which a search would stop on. Then, on each task, every edit in a pool is run and
piloted once, and the model is asked each question once. Searches are replayed from those records.
Intervals are over the tasks.
"""

import itertools
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
from pydantic import FiniteFloat, TypeAdapter

from experiments.commands import mean_of
from experiments.tables import markdown
from spicegym.agents.search.preference import Ask, Candidate, accuracy, knockout, known_pairs
from spicegym.concurrency import run_sync
from spicegym.envs.speedrun.env import SpeedrunEnv
from spicegym.errors import InputError
from spicegym.intervals import paired_difference
from spicegym.llm import load
from spicegym.model import Model, Request, Sampling, in_turns
from spicegym.runs.folder import RunFolder

_DRAWN, _PILOT_SHARE = 3, 0.25
_BUDGETS, _REPLAYS = (2, 4, 6), 1000
_FILE = "preference.json"
POOL: dict[str, dict[str, float]] = {
    "a narrower MLP": {"MLP_WIDTH": 0.5},
    "smaller batches": {"BATCH": 0.5, "STEPS": 1.4},
    "a tenth fewer steps": {"STEPS": 0.9},
    "two thirds fewer steps": {"STEPS": 0.32},
    "twice the layers": {"LAYERS": 2},
    "a huge learning rate": {"LEARNING_RATE": 100, "STEPS": 0.6},
}
"""Factors for a record's constants. A misnamed function and the next record join them."""

Chooser = Callable[[list[int], np.random.Generator], int]
_Result = tuple[dict[str, dict[int, float]], dict[str, float]]
"""For each way to choose, its mean best score by budget, and the share of pairs that it orders."""


@dataclass(frozen=True)
class Edit:
    name: str
    script: str
    pilot: str
    fsr: FiniteFloat
    """The environment's reward."""


@dataclass
class _Records:
    edits: list[Edit] = field(default_factory=list)
    replies: dict[str, dict[str, str]] = field(default_factory=dict)
    """By model and question."""
    format: int = 1


def best_for_budget(
    scores: Sequence[float], choose: Chooser, cost: float, budget: float, seed: int = 0
) -> np.ndarray:
    """The best score of each replay. A node draws a few untried edits, and runs the chosen one for `cost`."""
    best, random = np.zeros(_REPLAYS), np.random.default_rng(seed)
    for replay in range(_REPLAYS):
        untried = list(range(len(scores)))
        chosen_nodes, rest = divmod(budget, cost)
        # What is too little for another round of pilots buys unguided runs.
        for node in range(min(int(chosen_nodes + rest // 1), len(scores))):
            drawn = random.permutation(untried)[:_DRAWN].tolist()
            winner = choose(drawn, random) if node < chosen_nodes else drawn[0]
            untried.remove(winner)
            best[replay] = max(best[replay], scores[winner])
    return best


def preference_table(out: Path, model: str, max_new_tokens: int, split: str = "all") -> str:
    env, judge = SpeedrunEnv(split=split), load(model)
    with (folder := RunFolder(out / "premise")).locked():
        ask = _remembering(folder, _read(folder.path / _FILE), judge, max_new_tokens)
        right = accuracy(ask, "", known_pairs(""))
    print(f"It prefers a change that runs to one that crashes in {right.written('.0%')}.", flush=True)
    results = [
        _on_task(RunFolder(out / f"{split}-{task}"), env, task, judge, max_new_tokens)
        for task in range(len(env.tasks))
    ]
    bests, rights = zip(*results, strict=True)
    tasks = range(len(results))
    rows = [["Choice", "Orders pairs", *(f"{budget} runs, and the gain on random" for budget in _BUDGETS)]]
    for name in bests[0]:
        shares = [right[name] for right in rights if name in right]
        row = [name, mean_of(shares, range(len(shares))).written(".0%") if shares else ""]
        for budget in _BUDGETS:
            random, own = ([best[way][budget] for best in bests] for way in ("Random", name))
            gain = "" if name == "Random" else f", {paired_difference(random, own, tasks).written('+.3f')}"
            row.append(f"{np.mean(own):.2f}{gain}")
        rows.append(row)
    return markdown(rows)


def pool(start: str, next_record: str) -> dict[str, str]:
    scripts = dict.fromkeys(POOL, start)
    for name, factors in POOL.items():
        for constant, factor in factors.items():
            (found,) = re.finditer(rf"(?m)^(?:\w+, )*{constant} = (?:\S+, )*(\S+)$", scripts[name])
            value = round(float(found[1]) * factor, 6 if "." in found[1] else None)
            scripts[name] = f"{found.string[: found.start(1)]}{value}{found.string[found.end(1) :]}"
    misnamed = start.replace("functional.gelu", "functional.squared_relu")
    return scripts | {"a function that does not exist": misnamed, "the next record": next_record}


def _on_task(folder: RunFolder, env: SpeedrunEnv, task: int, judge: Model, max_new_tokens: int) -> _Result:
    env.reset(options={"task": task})
    start = env.script
    with folder.locked():
        records = _read(folder.path / _FILE)
        for name, script in list(pool(start, env.hidden).items())[len(records.edits) :]:
            env.reset(options={"task": task})
            records.edits.append(Edit(name, script, env.pilot(script, _PILOT_SHARE), env.step(script)[1]))
            folder.write_json(_FILE, asdict(records))
        return _compare(task, start, records.edits, _remembering(folder, records, judge, max_new_tokens))


def _remembering(folder: RunFolder, records: _Records, judge: Model, max_new_tokens: int) -> Ask:
    replies = records.replies.setdefault(f"{judge.name}, {max_new_tokens} tokens", {})

    def ask(*turns: str) -> str:
        if (said := "\n\n".join(turns)) not in replies:
            request = Request(in_turns(*turns), Sampling(max_new_tokens, 0), 0)
            replies[said] = run_sync(judge.reply(request)).text
            folder.write_json(_FILE, asdict(records))
        return replies[said]

    return ask


def _compare(task: int, start: str, edits: Sequence[Edit], ask: Ask) -> _Result:
    """Each task has a seed of its own, or the luck of the replays would look like a gain on all of them."""

    def by_model(candidates: list[Candidate]) -> Chooser:
        return lambda drawn, random: drawn[
            knockout(ask, start, [candidates[i] for i in drawn], random).winner
        ]

    scores = [edit.fsr for edit in edits]
    shown = {
        "Reasoning": [Candidate(edit.script) for edit in edits],
        "Pilots": [Candidate(edit.script, edit.pilot) for edit in edits],
    }
    ways: dict[str, tuple[Chooser, float]] = {
        "Random": (lambda drawn, _: drawn[0], 1),
        "Reasoning": (by_model(shown["Reasoning"]), 1),
        "Pilots": (by_model(shown["Pilots"]), 1 + _DRAWN * _PILOT_SHARE),
        "Oracle": (lambda drawn, _: max(drawn, key=scores.__getitem__), 1),
    }
    bests = {
        name: {budget: float(best_for_budget(scores, *way, budget, task).mean()) for budget in _BUDGETS}
        for name, way in ways.items()
    }
    apart = [(a, b) for a, b in itertools.permutations(range(len(edits)), 2) if scores[a] > scores[b]]
    rights = {
        name: accuracy(ask, start, [(own[a], own[b]) for a, b in apart]).mean
        for name, own in shown.items()
        if apart
    }
    return bests, rights


def _read(path: Path) -> _Records:
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] == 1:
            return TypeAdapter(_Records).validate_python(stored)
    except FileNotFoundError:
        return _Records()
    except (OSError, ValueError, KeyError, TypeError):
        pass
    raise InputError(f"{path} is damaged, or from a later spicegym. Choose another folder.")
