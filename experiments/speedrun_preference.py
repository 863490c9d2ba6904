"""The best result for a budget, when edits are chosen at random, by a preference model, or by an oracle.

    python -m experiments.speedrun preference FOLDER --model MODEL

Every edit in a pool is run and piloted once, and the model is asked each question once. Searches are then
replayed from those records.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
from pydantic import FiniteFloat, TypeAdapter

from experiments.tables import markdown
from spicegym.agents.search.preference import Candidate, knockout, read_verdict
from spicegym.concurrency import run_sync
from spicegym.envs.speedrun.env import SpeedrunEnv
from spicegym.errors import InputError
from spicegym.llm import load
from spicegym.model import Request, Sampling
from spicegym.runs.folder import RunFolder

_TASK, _DRAWN, _PILOT_SHARE = 4, 3, 0.25
_BUDGETS, _REPLAYS = (2, 4, 6), 1000
_FILE = "preference.json"
POOL = {
    "a narrower MLP": {"MLP_WIDTH = 256": "MLP_WIDTH = 128"},
    "smaller batches": {"BATCH = 32": "BATCH = 16", "STEPS = 100": "STEPS = 140"},
    "a tenth fewer steps": {"STEPS = 100": "STEPS = 90"},
    "two thirds fewer steps": {"STEPS = 100": "STEPS = 32"},
    "twice the layers": {"LAYERS = 64, 2, 2": "LAYERS = 64, 2, 4"},
    "a huge learning rate": {"LEARNING_RATE = 0.008": "LEARNING_RATE = 0.8", "STEPS = 100": "STEPS = 60"},
    "a function that does not exist": {"functional.gelu": "functional.squared_relu"},
}
"""Replacements in record 5. Record 6 joins them."""

Chooser = Callable[[list[int], np.random.Generator], int]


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


def best_for_budget(scores: Sequence[float], choose: Chooser, cost: float, budget: float) -> np.ndarray:
    """The best score of each replay. A node draws a few untried edits, and runs the chosen one for `cost`."""
    best, random = np.zeros(_REPLAYS), np.random.default_rng(0)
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


def preference_table(out: Path, model: str, max_new_tokens: int) -> str:
    folder, env, judge = RunFolder(out), SpeedrunEnv(split="all"), load(model)
    env.reset(options={"task": _TASK})
    start = env.script
    with folder.locked():
        records = _read(folder.path / _FILE)
        for name, script in list(pool(start, env.hidden).items())[len(records.edits) :]:
            env.reset(options={"task": _TASK})
            records.edits.append(Edit(name, script, env.pilot(script, _PILOT_SHARE), env.step(script)[1]))
            folder.write_json(_FILE, asdict(records))
        replies = records.replies.setdefault(f"{judge.name}, {max_new_tokens} tokens", {})

        def ask(question: str) -> str:
            if question not in replies:
                request = Request([{"role": "user", "content": question}], Sampling(max_new_tokens, 0), 0)
                replies[question] = run_sync(judge.reply(request)).text
                folder.write_json(_FILE, asdict(records))
            return replies[question]

        table = _compare(start, records.edits, ask)
    verdicts = [read_verdict(reply) for reply in replies.values()]
    counts = f"A {verdicts.count(0)}, B {verdicts.count(1)}, unreadable {verdicts.count(None)}"
    scores = "; ".join(f"{edit.name} {edit.fsr:.2f}" for edit in records.edits)
    return f"{table}\n\nVerdicts: {counts}.\nFSR of each edit: {scores}."


def pool(start: str, next_record: str) -> dict[str, str]:
    scripts = dict.fromkeys(POOL, start)
    for name, replacements in POOL.items():
        for old, new in replacements.items():
            scripts[name] = scripts[name].replace(old, new)
    return scripts | {"value embeddings": next_record}


def _compare(start: str, edits: Sequence[Edit], ask: Callable[[str], str]) -> str:
    def by_model(candidates: list[Candidate]) -> Chooser:
        return lambda drawn, random: drawn[
            knockout(ask, start, [candidates[i] for i in drawn], random).winner
        ]

    scores = [edit.fsr for edit in edits]
    ways: dict[str, tuple[Chooser, float]] = {
        "Random": (lambda drawn, _: drawn[0], 1),
        "Reasoning": (by_model([Candidate(edit.script) for edit in edits]), 1),
        "Pilots": (by_model([Candidate(e.script, e.pilot) for e in edits]), 1 + _DRAWN * _PILOT_SHARE),
        "Oracle": (lambda drawn, _: max(drawn, key=scores.__getitem__), 1),
    }
    rows = [["Choice", *(f"{budget} runs" for budget in _BUDGETS)]]
    for name, (choose, cost) in ways.items():
        bests = [best_for_budget(scores, choose, cost, budget) for budget in _BUDGETS]
        cells = (f"{best.mean():.2f} ± {1.96 * best.std() / _REPLAYS**0.5:.2f}" for best in bests)
        rows.append([name, *cells])
    return markdown(rows)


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
