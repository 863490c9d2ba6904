"""Reward-ranked fine-tuning (RAFT, arXiv:2304.06767): play each task several times, and imitate the best.

spicegym train examples/new_method.py:recipe --env ToolUse-Calc-v0 --out runs/raft
"""

from spicegym import Episode
from spicegym.recipes import Recipe, Training, TrainSettings, sft_learner


class Settings(TrainSettings):
    margin: float = 0.0
    """How far the best episode's reward must exceed the worst one's."""


def run(training: Training, settings: Settings) -> None:
    play = training.batches(training.runner())

    def collect(step: int) -> list[list[Episode]]:
        groups = [[episode for episode in group if not episode.error] for group in play(step)]
        for group in filter(None, groups):
            worst, best = min(e.reward for e in group), max(e.reward for e in group)
            for episode in group:
                episode.info["chosen"] = episode.reward == best > worst + settings.margin
        return groups

    training.evaluate("before")
    training.stage("raft", settings.steps, sft_learner(training), collect, select=lambda e: e.info["chosen"])
    training.evaluate("after")


recipe = Recipe(run, Settings)
