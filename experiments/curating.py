"""Trials of sd-ra-it against RA-IT, and of rlhi against shuffled personas, on every held-out task.

    python -m experiments.curating FOLDER [EXPERIMENT...]

Both learn from the model's own good replies, so each has a model that writes some.
"""

import argparse
from pathlib import Path

from experiments.commands import add_names, add_overrides, finish
from experiments.tables import Rows, print_table
from spicegym.benchmarks import evaluate
from spicegym.benchmarks.evaluation import compare
from spicegym.intervals import Estimate
from spicegym.runs.config import read_config
from spicegym.runs.folder import CONFIG

_SHARED = "limit=1000 steps=100 eval_episodes=0"
TRIALS = {
    "sd-ra-it": ("360M", "max_new_tokens=32 temperature=1 learning_rate=2e-5", "targets=gold"),
    "rlhi": ("1.7B", "max_new_tokens=96 lora_rank=16", "personas=shuffled"),
}
"""The size of each one's model, its settings, and what its control changes."""


def rows(recipe: str, given: argparse.Namespace) -> Rows:
    size, own, change = TRIALS[recipe]
    folder, start = given.folder.absolute() / recipe, given.model or f"HuggingFaceTB/SmolLM2-{size}-Instruct"
    settings, models = [*f"{_SHARED} {own}".split(), *given.set], {"start": start}
    for arm, changes in {"control": [change], "method": []}.items():
        run = finish(folder / arm, "train", recipe, f"--model={start}", settings=[*settings, *changes])
        models[arm] = run / "model"
    config, played = read_config(run / CONFIG), folder / "held-out"
    options = {"split": "test", "episodes": given.episodes, "resume": True}
    options["max_new_tokens"] = config["settings"]["max_new_tokens"]
    results = {
        arm: evaluate(config["env"], model, out=played / arm, **options) for arm, model in models.items()
    }
    yield recipe, "Reward", "Success", "The method's reward, less this"
    for arm, result in results.items():
        gain = compare(played / arm, played / "method").reward
        lead = "" if arm == "method" else Estimate(gain.difference, gain.ci95).written("+.2f")
        yield arm, result.reward.written(".2f"), result.success.written(".0%"), lead


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    add_names(parser, "experiment", TRIALS)
    parser.add_argument("--model")
    parser.add_argument("--episodes", type=int)
    add_overrides(parser)
    given = parser.parse_args()
    for recipe in given.names:
        print_table(rows(recipe, given))


if __name__ == "__main__":
    main()
