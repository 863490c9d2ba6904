"""What spicegym itself costs: `python -m experiments.overhead`."""

import subprocess
import sys
import time
from statistics import fmean, median
from typing import Any

import gymnasium as gym

_IMPORT_ROUNDS = 15
_EPISODES = 3000
_FIRST_VISITS = 300


def import_seconds(modules: str) -> float:
    code = f"import time; start = time.perf_counter(); import {modules}; print(time.perf_counter() - start)"
    return float(subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout)


def episode_seconds(**arguments: Any) -> list[float]:
    """A reset and a step with the expert's action, going round the passages with a new seed each time."""
    env: Any = gym.make("SPICE-Corpus-v0", **arguments)
    env.reset(seed=_EPISODES)  # The first call loads a dictionary.
    seconds = []
    for seed in range(_EPISODES):
        start = time.perf_counter()
        env.reset(seed=seed, options={"task": seed % env.unwrapped.num_tasks})
        env.step(env.unwrapped.expert_action())
        seconds.append(time.perf_counter() - start)
    return seconds


def main() -> None:
    # In alternation, so that a busy spell slows both alike.
    pairs = [
        (import_seconds("gymnasium"), import_seconds("gymnasium, spicegym")) for _ in range(_IMPORT_ROUNDS)
    ]
    alone, both = (median(times) for times in zip(*pairs, strict=True))
    print(f"import gymnasium: {alone * 1000:.0f} ms; with spicegym, {both / alone:.2f} times that")
    for role in ("reasoner", "challenger"):
        seconds = episode_seconds(role=role, guards=False)  # The guards' time is their models'.
        print(f"reset and step as {role}: mean {fmean(seconds) * 1000:.2f} ms")
        if role == "reasoner":
            print(f"  on a passage's first visit: mean {fmean(seconds[:_FIRST_VISITS]) * 1000:.2f} ms")


if __name__ == "__main__":
    main()
