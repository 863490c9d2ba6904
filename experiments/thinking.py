"""Answering at once, step by step, or as a router chooses, on OptimalThinking-v0.

    python -m experiments.thinking runs/thinking

The model answers each question in both ways, once. Every policy is then scored from those replies.
"""

import random
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import typer

from experiments.tables import markdown
from spicegym.benchmarks import evaluate
from spicegym.benchmarks.evaluation.saved import SavedRun
from spicegym.envs.thinking.figures import figures
from spicegym.envs.thinking.questions import bundled
from spicegym.episode import Episode, clusters_of
from spicegym.intervals import paired_difference

_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_T_MAX = 160
_WAYS = {
    "direct": ("Reply with the number only.", 16),
    "long": ("Think step by step, and end with the answer.", _T_MAX),
}
_SHOWN = ("f1", "auc_oaa", "easy_accuracy", "hard_accuracy")


def length_threshold() -> int:
    """The number of words that best parts the halves of the train split."""
    questions = [(len(question.text.split()), question.half == "hard") for question in bundled("train", 1)]
    lengths = sorted({length for length, _ in questions})
    return max(lengths, key=lambda most: sum((length > most) == is_hard for length, is_hard in questions))


def play(out: Path, model: str, way: str, split: str, episodes: int | None) -> list[Episode]:
    instruction, limit = _WAYS[way]
    arguments = {"instruction": instruction, "t_max": _T_MAX}
    options = {
        "split": split,
        "episodes": episodes,
        "out": out / way,
        "resume": True,
        "max_new_tokens": limit,
    }
    evaluate("OptimalThinking-v0", model, env_args=arguments, **options)  # type: ignore[arg-type]
    return list(SavedRun.open(out / way).episodes().values())


def table(direct: Sequence[Episode], long: Sequence[Episode], lengths: Sequence[int]) -> str:
    threshold = length_threshold()
    routed = [length > threshold for length in lengths]
    policies = {
        "always direct": [False] * len(routed),
        "always long": [True] * len(routed),
        f"long above {threshold} words": routed,
        "random router": random.Random(0).sample(routed, len(routed)),
        "told the half": [episode.info["half"] == "hard" for episode in direct],
    }
    rows = [["Policy", "Long replies", *_SHOWN]]
    for name, choices in policies.items():
        found = figures([b if is_long else a for a, b, is_long in zip(direct, long, choices, strict=True)])
        rows.append([name, f"{fmean(choices):.0%}", *(found[key].written(".2f") for key in _SHOWN)])
    hard = [n for n, episode in enumerate(direct) if episode.info["half"] == "hard"]
    before, after = ([float(way[n].success) for n in hard] for way in (direct, long))
    gain = paired_difference(before, after, clusters_of([direct[n] for n in hard]))
    return f"{markdown(rows)}\n\nLong minus direct, in accuracy on the hard half: {gain.written('+.2f')}"


def main(out: Path, model: str = _MODEL, split: str = "test", episodes: int | None = None) -> None:
    direct, long = (play(out, model, way, split, episodes) for way in _WAYS)
    questions = bundled(split, 1)
    print(table(direct, long, [len(questions[episode.task or 0].text.split()) for episode in direct]))


if __name__ == "__main__":
    typer.run(main)
