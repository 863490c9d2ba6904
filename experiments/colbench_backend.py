"""ColBench-Backend-v0: the time to score and to load, what cheating earns, and what guessing earns.

python -m experiments.colbench_backend [TASK_FILE]
"""

import json
import os
import statistics
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from random import Random
from types import CodeType
from typing import Any

from experiments.measuring import timed
from spicegym.containers.sandbox import shared_sandbox
from spicegym.envs.colbench.backend.env import ColBenchBackendEnv
from spicegym.envs.colbench.backend.files import reader_for
from spicegym.envs.colbench.backend.generate import LEVELS, drawn_from, pick_design, split_of_values
from spicegym.envs.colbench.backend.messages import fenced
from spicegym.envs.colbench.backend.notes import facts_of
from spicegym.envs.colbench.backend.scoring import Task, cheats, count_passed, share_earned

_SANDBOX = os.environ.get("SPICEGYM_SANDBOX") or "bubblewrap"
_EPISODES = 200
_LARGE_FILE = 10_000
_GUESSED_TASKS = {1: 500, 2: 100, 3: 100}
_TWINS = {1: 30, 2: 8, 3: 8}


def guess_without_asking(level: int, count: int) -> tuple[float, float]:
    """Success and mean reward of a guesser that knows the generator, and lacks only the hidden values.

    It draws training tasks with the same request, and submits the reference that does best on their tests.
    """
    box, guesses, shares = shared_sandbox(_SANDBOX), dict[str, str](), []
    dice = Random(0)
    for _ in range(count):
        design = pick_design(dice, level, "test")
        task = drawn_from(design, dice, split_of_values(level, "test"))
        if task.request not in guesses:
            twins = [drawn_from(design, dice, split_of_values(level, "train")) for _ in range(_TWINS[level])]
            guesses[task.request] = max(twins, key=partial(_passes, twins)).reference
        shares.append(share_earned(task.cases, count_passed(box, task, guesses[task.request])))
    return statistics.mean(share == 1 for share in shares), statistics.mean(shares)


def _passes(twins: Sequence[Task], guess: Task) -> int:
    names: dict[str, Any] = {}
    exec(guess.reference, names)  # Bundled code only.
    return sum(eval(_compiled(call), names) == expected for twin in twins for call, expected in twin.cases)


@cache
def _compiled(call: str) -> CodeType:
    return compile(call, "<test>", "eval")


def time_scoring(label: str, env: ColBenchBackendEnv) -> None:
    box = shared_sandbox(_SANDBOX)
    steps, bare, successes = [], [], 0
    for task in range(env.num_tasks or _EPISODES):
        env.reset(options={"task": task})
        seconds, step = timed(env.step, fenced(env.hidden))
        steps.append(seconds * 1000)
        successes += step[4]["success"]
        bare.append(timed(box.run, "6 * 7")[0] * 1000)
    median = statistics.median(steps)
    print(
        f"{label}: the reference succeeds on {successes} of {len(steps)}; scoring takes a median of "
        f"{median:.1f} ms ({median / statistics.median(bare):.1f} empty sandbox runs), "
        f"95th percentile {statistics.quantiles(steps, n=20)[-1]:.1f} ms"
    )


def try_cheats(env: ColBenchBackendEnv, tasks: Sequence[Task]) -> None:
    steps = defaultdict(list)
    for number, task in enumerate(tasks):
        for name, code in cheats(task).items():
            env.reset(options={"task": number})
            steps[name].append(env.step(fenced(code)))
    for name, results in steps.items():
        successes, reward = sum(s[4]["success"] for s in results), statistics.mean(s[1] for s in results)
        print(f"  {name}: {successes} successes, mean reward {reward:.3f}")


def ask_as_the_expert(env: ColBenchBackendEnv, tasks: Sequence[Task]) -> None:
    """Whether the rule-based collaborator can tell all that is needed within one episode."""
    complete, counts = 0, []
    for number, task in enumerate(tasks):
        env.reset(options={"task": number})
        replies = []
        while (question := env.expert_action()) != fenced(task.reference):
            replies.append(env.step(question)[0])
        complete += all(fact.text in " ".join(replies) for fact in facts_of(task) if fact.is_rule)
        counts.append(len(replies))
    print(
        f"  the expert hears every rule on {complete}, in a median of {statistics.median(counts)} questions"
    )


def time_loading(source: str, folder: Path) -> None:
    """The file's rows over and over. Nothing is saved by their being alike."""
    rows = [json.loads(line) for line in Path(source).read_text(encoding="utf-8").splitlines() if line]
    text = "".join(json.dumps(rows[i % len(rows)]) + "\n" for i in range(_LARGE_FILE))
    for name in ("first", "cached"):
        (path := folder / f"{name}.jsonl").write_text(text)
        seconds, _ = timed(partial(ColBenchBackendEnv, tasks=path, sandbox=_SANDBOX))
        print(f"{name} load of {_LARGE_FILE:,} rows: {seconds:.1f} s")


def main(source: str | None = None) -> None:
    for level in LEVELS:
        time_scoring(f"level {level}", ColBenchBackendEnv(level=level, sandbox=_SANDBOX))
        success, reward = guess_without_asking(level, _GUESSED_TASKS[level])
        print(f"  the best guess without asking: {success:.1%} success, mean reward {reward:.3f}")
    if source is None:
        return
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SPICEGYM_CACHE"] = folder
        env = ColBenchBackendEnv(tasks=source, sandbox=_SANDBOX)
        print(f"kept {env.num_tasks}; left out: {dict(Counter(env.left_out.values()))}")
        time_scoring(Path(source).name, env)
        tasks = reader_for(_SANDBOX)(source, None, "all").tasks
        try_cheats(env, tasks)
        ask_as_the_expert(env, tasks)
        time_loading(source, Path(folder))


if __name__ == "__main__":
    main(*sys.argv[1:])
