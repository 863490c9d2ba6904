"""A method against its baselines: each arm is one training run, and all are measured on the same tasks."""

import argparse
import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from experiments.commands import metrics_of, success_gain
from spicegym.benchmarks import evaluate
from spicegym.recipes import train
from spicegym.runs.config import read_config
from spicegym.runs.folder import CONFIG, SUMMARY
from spicegym.training.recipe import DEFAULT_MODEL


@dataclass(frozen=True)
class Arms:
    """What has finished is not run again, and the rest resumes. So another `split` costs no training."""

    recipe: str
    env: str
    env_args: dict[str, Any]
    folder: Path
    model: str
    split: str
    episodes: int | None
    settings: dict[str, str]

    @classmethod
    def parse(
        cls,
        arguments: Sequence[str],
        about: str,
        recipe: str,
        env: str,
        episodes: int | None,
        **env_args: Any,
    ) -> Self:
        parser = argparse.ArgumentParser(description=about)
        parser.add_argument("folder", type=Path)
        parser.add_argument("--model", default=DEFAULT_MODEL)
        parser.add_argument("--split", default="test", help="the held-out tasks to measure on")
        parser.add_argument("--episodes", type=int, default=episodes, help="how many of them")
        parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="for every arm")
        options = vars(parser.parse_args(arguments))
        settings = dict(pair.partition("=")[::2] for pair in options.pop("set"))
        logging.basicConfig(format="%(message)s")
        logging.getLogger("spicegym").setLevel(logging.INFO)
        return cls(recipe, env, env_args, **options, settings=settings)

    def trained(self, name: str, model: Path | None = None, **settings: Any) -> Path:
        """The run's folder."""
        out, settings = self.folder / name, {"eval_episodes": 0, **self.settings, **settings}
        if not (out / SUMMARY).exists():
            setup: dict[str, Any] = {"env": self.env, "env_args": self.env_args, "model": model or self.model}
            train(self.recipe, out=out, resume=True, **setup, **settings)
        return out

    def rows(self, models: Sequence[Path]) -> Iterator[list[object]]:
        """A table of these models of runs. The first is the method's. Play is greedy, and gaps are paired."""
        yield ["Model", "Its run's seconds", f"Success on {self.split}", "The first less this"]
        measured = [model.with_name(f"{model.name}-on-{self.split}") for model in models]
        for model, out in zip(models, measured, strict=True):
            run = model.parent
            tasks: dict[str, Any] = {
                "env_args": self.env_args,
                "split": self.split,
                "episodes": self.episodes,
            }
            room = settings_of(run)["max_new_tokens"]
            result = evaluate(self.env, str(model), out=out, resume=True, max_new_tokens=room, **tasks)
            gap = "" if out == measured[0] else success_gain(out, measured[0]).written("+.1%")
            yield [
                model.relative_to(self.folder),
                f"{seconds_of(run):.0f}",
                result.success.written(".1%"),
                gap,
            ]


def settings_of(run: Path) -> Mapping[str, Any]:
    return dict(read_config(run / CONFIG)["settings"])


def seconds_of(run: Path, *stages: str) -> float:
    """Of those stages, or of all. Keep the machine otherwise idle, since equal compute is equal time."""
    return float(sum(line["seconds"] for line in metrics_of(run) if not stages or line["stage"] in stages))


def steps_in(seconds: float, run: Path, stage: str) -> int:
    """How many steps like those of that stage take so long."""
    return math.ceil(seconds * len(metrics_of(run, stage)) / seconds_of(run, stage))
