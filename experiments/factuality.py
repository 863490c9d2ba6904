"""The factuality recipe beside its control, on all held-out questions.

    python -m experiments.factuality FOLDER

Rewards add no facts, so the default model is the largest of its family.
The last two measures are ones that neither reward computes: of a reply's names and numbers that the
question does not give, how many are in the article and how many are not.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

from experiments.commands import Measures, add_overrides, episodes_of, finish, paired_rows
from experiments.tables import print_table
from spicegym.benchmarks import evaluate
from spicegym.corpus import Passage, open_corpus
from spicegym.envs.factuality.claims import names_and_numbers
from spicegym.envs.spice.english import stems
from spicegym.envs.spice.sources import ARTICLES
from spicegym.episode import Episode, clusters_of
from spicegym.runs.config import read_config
from spicegym.runs.folder import CONFIG

_TRIAL = (
    "steps=100 tasks_per_step=8 group_size=4 max_new_tokens=128 temperature=1 lora_rank=16 eval_episodes=0"
)


def measured(episodes: Sequence[Episode], passages: Sequence[Passage]) -> Measures:
    rows = []
    for episode in episodes:
        document, turn = passages[episode.task or 0].document, episode.turns[0]
        article = stems(" ".join(passage.text for passage in passages if passage.document == document))
        named = names_and_numbers(turn.action) - stems(turn.observation)
        rows.append(
            {"reward": episode.reward}
            | {key: episode.info[key] for key in ("raw_precision", "claims", "counted", "repeated")}
            | {"names in the article": len(named & article), "names not in it": len(named - article)}
        )
    return {name: [float(row[name]) for row in rows] for name in rows[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    add_overrides(parser)
    given = parser.parse_args()
    out, command = given.folder.absolute(), ("train", "factuality", f"--model={given.model}")
    full, control = (
        finish(out / f"train-{reward}", *command, settings=[*_TRIAL.split(), *given.set, f"reward={reward}"])
        for reward in ("full", "precision")
    )
    config, arms = read_config(full / CONFIG), {}
    settings, passages = config["settings"], open_corpus(ARTICLES).passages("test")
    checkers = {key: settings[key] for key in ("embedding", "entailment")}
    for arm, model in {
        "start": config["model"],
        "control": control / "model",
        "full": full / "model",
    }.items():
        limit = settings["max_new_tokens"]
        evaluate("Factuality-v0", model, env_args=checkers, out=out / arm, resume=True, max_new_tokens=limit)
        episodes = episodes_of(out / arm)
        arms[arm] = measured(episodes, passages)
    print_table(paired_rows("", arms, "full", clusters_of(episodes)))


if __name__ == "__main__":
    main()
