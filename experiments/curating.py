"""Trials of sd-ra-it against RA-IT, and of rlhi against shuffled personas, on held-out tasks.

    python -m experiments.curating FOLDER [EXPERIMENT...]

Both learn from the model's own good replies, so each has a model that writes some.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

from experiments.commands import add_names, add_overrides, episodes_of, finish, paired_rows
from experiments.tables import print_table
from spicegym.benchmarks import evaluate
from spicegym.episode import clusters_of
from spicegym.runs.config import read_config
from spicegym.runs.folder import CONFIG

_SHARED = "limit=1000 steps=100 eval_episodes=0"


@dataclass(frozen=True)
class Trial:
    size: str
    settings: str
    control: str
    """The setting that the control changes."""
    splits: tuple[str, ...]
    measures: tuple[str, ...]
    """Keys of `info`, which are shown beside the reward and success."""


TRIALS = {
    "sd-ra-it": Trial(
        "360M",
        "max_new_tokens=32 temperature=1 learning_rate=2e-5",
        "targets=gold",
        ("test",),
        ("correct", "refused"),
    ),
    # The paper's claim is of personalisation. Success also needs facts, which no persona gives.
    "rlhi": Trial(
        "1.7B",
        "max_new_tokens=96 lora_rank=16",
        "personas=shuffled",
        ("test", "unseen"),
        ("in_form",),
    ),
}


def run_trial(recipe: str, given: argparse.Namespace) -> None:
    trial, folder = TRIALS[recipe], given.folder.absolute() / recipe
    start = given.model or f"HuggingFaceTB/SmolLM2-{trial.size}-Instruct"
    settings, models = [*f"{_SHARED} {trial.settings}".split(), *given.set], {"start": start}
    for arm, changes in {"method": [], "control": [trial.control]}.items():
        run = finish(folder / arm, "train", recipe, f"--model={start}", settings=[*settings, *changes])
        models[arm] = run / "model"
    config = read_config(run / CONFIG)
    options = {"episodes": given.episodes, "max_new_tokens": config["settings"]["max_new_tokens"]}
    for split in trial.splits:
        arms = {}
        for arm, model in models.items():
            evaluate(config["env"], model, split=split, out=folder / split / arm, resume=True, **options)
            episodes = episodes_of(folder / split / arm)
            arms[arm] = {"reward": [episode.reward for episode in episodes]} | {
                key: [float(episode.info[key]) for episode in episodes]
                for key in ("success", *trial.measures)
            }
        print_table(paired_rows(f"{recipe}, {split}", arms, "method", clusters_of(episodes)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    add_names(parser, "experiment", TRIALS)
    parser.add_argument("--model")
    parser.add_argument("--episodes", type=int)
    add_overrides(parser)
    given = parser.parse_args()
    for recipe in given.names:
        run_trial(recipe, given)


if __name__ == "__main__":
    main()
