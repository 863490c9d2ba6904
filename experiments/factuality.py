"""The factuality recipe beside its control, on all held-out questions.

    python -m experiments.factuality FOLDER

Rewards add no facts, so the default model is the largest of its family.
The last two measures are ones that neither reward computes: of a reply's names and numbers that the
question does not give, how many are in the article and how many are not.
"""

import argparse
from collections.abc import Hashable, Sequence
from pathlib import Path

from experiments.commands import add_overrides, episodes_of, finish, mean_of
from experiments.tables import Rows, print_table
from spicegym.benchmarks import evaluate
from spicegym.corpus import Passage, open_corpus
from spicegym.envs.factuality.claims import names_and_numbers
from spicegym.envs.spice.english import stems
from spicegym.envs.spice.sources import ARTICLES
from spicegym.episode import Episode, clusters_of
from spicegym.intervals import paired_difference
from spicegym.runs.config import read_config
from spicegym.runs.folder import CONFIG

Measures = dict[str, list[float]]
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


def table(arms: dict[str, Measures], pairs: Sequence[tuple[str, str]], clusters: Sequence[Hashable]) -> Rows:
    yield "", *arms, *(f"{second} - {first}" for first, second in pairs)
    for name in next(iter(arms.values())):
        values = {arm: measures[name] for arm, measures in arms.items()}
        cells = [mean_of(v, clusters).written(".2f") for v in values.values()]
        for first, second in ((values[a], values[b]) for a, b in pairs):
            cells.append(paired_difference(first, second, clusters).written("+.2f"))
        yield name, *cells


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
    print_table(table(arms, [("start", "full"), ("control", "full")], clusters_of(episodes)))


if __name__ == "__main__":
    main()
