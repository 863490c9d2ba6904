"""The pretraining and continual learning recipes, each beside its controls.

    python -m experiments.pretraining EXPERIMENT

Each `trial-` is a longer one, in which the method has what it rests on. `trial-cocomix` reads 1,920
passages, so give it a `--corpus` with as many: a student would learn the bundled 308 by heart.
Finished runs are skipped, and others resume.
"""

import argparse
import itertools
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from experiments.commands import (
    add_overrides,
    evaluations_of,
    finish,
    mean_of,
    metrics_of,
    success_gain,
    summary_of,
)
from experiments.tables import Rows, print_table
from spicegym.agents import Runner
from spicegym.agents.learners.turns import encoded, requests_of
from spicegym.agents.pretraining.images import DRAWN, drawn_task
from spicegym.agents.pretraining.routed_classifier import RoutedClassifier
from spicegym.agents.pretraining.text import Text, spread
from spicegym.benchmarks import evaluate
from spicegym.benchmarks.evaluation import play_tasks
from spicegym.envs.spice.sources import passages
from spicegym.episode import Episode
from spicegym.intervals import Estimate, paired_difference, unbounded_interval
from spicegym.llm.local.loading import open_module, open_tokenizer
from spicegym.llm.local.model import LocalModel
from spicegym.llm.local.scoring import score_all
from spicegym.llm.local.scratch import BARE_TEMPLATE
from spicegym.llm.settings import TrainableSettings
from spicegym.runs.config import read_config
from spicegym.runs.folder import CONFIG

Runs = Mapping[str, Path]
_CONTROL, _READER = "next-token", "openai-community/gpt2"


def self_improving_rows(runs: Runs) -> Rows:
    """One sample for each held-out passage. Nothing was trained on the last two columns' measures."""
    config = read_config(next(iter(runs.values())) / CONFIG)
    sampling = {"chat_template_kwargs": {"chat_template": BARE_TEMPLATE}}
    sampling |= {"max_new_tokens": config["settings"]["max_new_tokens"]}
    documents = [passage.document for passage in passages(None, None, "test", 120)]

    def play(player: Any) -> list[Episode]:
        with Runner(
            "Continuation-v0", player, env_args={"split": "test", "instruct": False}, **sampling
        ) as own:
            return play_tasks(own, None, "held-out")

    def loss(model: LocalModel, episodes: Sequence[Episode]) -> str:
        requests = (next(requests_of(episode, model.sampling)) for episode in episodes)
        samples = [
            encoded(model, r, replace(e.turns[0].reply, cut_off=True))
            for r, e in zip(requests, episodes, strict=True)
        ]
        losses = [-own.mean().item() for own in score_all(model.network, samples, 1024)]
        return Estimate(fmean(losses), unbounded_interval(losses, documents)).written(".2f")

    reader, suffixes, rewards = LocalModel(_READER, TrainableSettings.parse({})), play("expert"), {}
    yield ("Method", "Reward", "Less next-token's", "gpt2's loss on samples", "Loss on suffixes")
    for arm, out in {"untrained": next(iter(runs.values())), **runs}.items():
        model = LocalModel(
            str(out / "model") if arm in runs else config["model"], TrainableSettings.parse({})
        )
        episodes = play(model)
        own = rewards[arm] = [episode.reward for episode in episodes]
        gain = ""
        if arm != _CONTROL and (control := rewards.get(_CONTROL)):
            gain = paired_difference(control, own, documents).written("+.2f")
        reward = mean_of(own, documents).written(".2f")
        yield arm, reward, gain, loss(reader, episodes), loss(model, suffixes)


def thinking_rows(runs: Runs) -> Rows:
    """Greedy play of each run's last model, paired with the next-token one."""
    yield "Method", "Tokens imitated", "Split", "Success", "Less next-token's"
    for split, (arm, out) in itertools.product(("test", "unseen"), runs.items()):
        config = read_config(out / CONFIG)
        result = evaluate(
            config["env"],
            out / "model",
            env_args={"criterion": "prediction", "instruct": False},
            split=split,
            episodes=config["settings"]["eval_episodes"],
            max_new_tokens=config["settings"]["max_new_tokens"],
            out=out.parent / split / arm,
            resume=True,
        )
        played = (out.parent / split / name for name in (_CONTROL, arm))
        gain = "" if arm == _CONTROL else success_gain(*played).written("+.1%")
        yield arm, f"{_trained_tokens(out, 'sft'):,}", split, result.success.written(".1%"), gain


def cocomix_rows(runs: Runs) -> Rows:
    """Each model is paired with the next-token one, passage by passage."""
    corpus = read_config(runs[_CONTROL] / CONFIG).get("env_args", {}).get("corpus")
    held_out, bits = spread(passages(corpus, None, "test", 120), 200), {}
    yield "Method", "Parameters", "Tokens", "Bits per byte", "Less next-token's"
    for arm, out in runs.items():
        module = open_module(str(out / "model"), "fp32")
        text = Text(held_out, open_tokenizer(str(out / "model")), torch.device("cpu"), 1024)
        own = bits[arm] = text.bits(module)
        difference = ""
        if arm != _CONTROL and (control := bits.get(_CONTROL)):
            pairs = [(first - second, size) for (first, size), (second, _) in zip(own, control, strict=True)]
            difference = text.per_byte(pairs).written("+.3f")
        counts = (f"{count:,}" for count in (module.num_parameters(), _trained_tokens(out, "student")))
        yield arm, *counts, text.per_byte(own).written(".3f"), difference


def igsp_rows(runs: Runs) -> Rows:
    yield "Method", "Accuracy", "With the task given", "Forgetting", "Expert parameters", "Router parameters"
    for arm, out in runs.items():
        figures = {name: Estimate(**figure) for name, figure in summary_of(out)["figures"].items()}
        given = evaluations_of(out)["after, task given"].success
        shares = (share.written(".0%") for share in (figures["last accuracy"], given, figures["forgetting"]))
        yield arm, *shares, *(f"{figures[f'{kind} parameters'].mean:,}" for kind in ("expert", "router"))


def igsp_image_rows(runs: Runs) -> Rows:
    """With a last column, paired image by image, in which the model is not told the task."""
    examples = [example for kind in DRAWN for example in drawn_task(kind).test]
    images, right = [example.open() for example in examples], {}
    for arm, out in runs.items():
        answers = RoutedClassifier(out / "model").classify(images)
        right[arm] = [float(answer == own.label) for answer, own in zip(answers, examples, strict=True)]
    heading, *rows = igsp_rows(runs)
    yield *heading, "Less separate's"
    for arm, row in zip(runs, rows, strict=True):
        lead = paired_difference(right["separate"], right[arm], range(len(images)))
        yield *row, "" if arm == "separate" else lead.written("+.1%")


@dataclass(frozen=True)
class Experiment:
    command: str
    arms: Mapping[str, str]
    """Each one's settings. `{cocomix}` stands for that arm's folder."""
    rows: Callable[[Runs], Rows]
    shared: str = ""
    """Settings of every arm, where it has none of its own."""


_TEACHER = "teacher={cocomix}/teacher_model"
_ADAPTERS = {
    "shared": "method=shared",
    "separate": "method=separate",
    "igsp": "",
    "igsp-pruned": "prune_below=0.3",
}
EXPERIMENTS = {
    # A step of DPO samples 16 continuations and trains on 2, which takes as long as 13 of the control's.
    "self-improving": Experiment(
        "self-improving-pretraining",
        {_CONTROL: "method=next-token steps=390", "next-token-short": "method=next-token", "dpo": ""},
        self_improving_rows,
        "steps=30 tasks_per_step=8",
    ),
    "thinking": Experiment(
        "thinking-midtraining", {_CONTROL: "method=next-token sft_steps=2350", "thinking": ""}, thinking_rows
    ),
    "cocomix": Experiment(
        "cocomix",
        {
            _CONTROL: "method=next-token",
            "next-token-wide": "method=next-token width=80",
            "cocomix": "",
            "distillation": f"method=distillation {_TEACHER}",
            "distillation-strong": f"method=distillation teacher_weight=1 {_TEACHER}",
            "shuffled": f"method=shuffled {_TEACHER} autoencoder={{cocomix}}",
        },
        cocomix_rows,
    ),
    # As in the paper, the teacher knows far more than these students can learn from the text alone.
    "trial-cocomix": Experiment(
        "cocomix",
        {_CONTROL: "method=next-token width=144", "cocomix": ""},  # The control has more parameters.
        cocomix_rows,
        "teacher=distilbert/distilgpt2 steps=240 width=128 layers=4 concept_layer=2 learning_rate=3e-3 "
        "concepts=2048 active_concepts=32 eval_episodes=32",
    ),
    "igsp": Experiment("igsp", _ADAPTERS, igsp_rows),
    # Routers need steps to settle. The control has the rank of both candidates, and takes as long.
    "trial-igsp": Experiment(
        "igsp --env=drawn --model=facebook/dinov2-small",
        {"separate": "method=separate rank=8 steps=152", "igsp": ""},
        igsp_image_rows,
        "steps=120 eval_episodes=200",
    ),
}


def _trained_tokens(out: Path, stage: str) -> int:
    return sum(line["trained_tokens"] for line in metrics_of(out, stage))


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", choices=EXPERIMENTS)
    parser.add_argument("--out", type=Path, default=Path("runs/pretraining"))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--corpus", type=Path, help="For cocomix, in place of the bundled articles.")
    add_overrides(parser)
    given = parser.parse_args(arguments)
    experiment = EXPERIMENTS[given.experiment]
    command = ["train", *experiment.command.split()]
    if given.corpus:
        if experiment.rows is not cocomix_rows:
            parser.error("Only the cocomix experiments take --corpus.")
        command.append(f"--arg=corpus={given.corpus.absolute()}")
    runs = {arm: given.out.absolute() / f"{given.experiment}-{given.seed}" / arm for arm in experiment.arms}
    for arm, out in runs.items():
        own = (pair.format(**runs) for pair in f"{experiment.shared} {experiment.arms[arm]}".split())
        settings = dict(pair.split("=", 1) for pair in (*own, f"seed={given.seed}", *given.set))
        finish(out, *command, settings=map("=".join, settings.items()))
    print_table(experiment.rows(runs))


if __name__ == "__main__":
    main(sys.argv[1:])
