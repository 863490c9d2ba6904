"""GRPO (arXiv:2402.03300) on any environment, by default as Dr. GRPO."""

from typing import Any

from spicegym.settings import AgentSettings
from spicegym.training import stages
from spicegym.training.loop import Training
from spicegym.training.recipe import MATHS, Recipe, Setup
from spicegym.training.settings import ExpertWarmUpSettings, RLSettings
from spicegym.training.stages import train_grpo


class Settings(RLSettings, ExpertWarmUpSettings, AgentSettings):
    def check_functions(self) -> None:
        super().check_functions()
        self.check_agent()
        if self.agent:
            self.refuse_unused(["critic"], "it scores a model's turns, and not an agent program's calls.")


def run(training: Training, settings: Settings) -> None:
    stages.warm_up_on_expert(training, settings)
    training.evaluate("before")
    train_grpo(training, settings, "grpo")
    training.evaluate("after")


def defaults(setup: Setup) -> dict[str, Any]:
    """A small model solves one try in a hundred of the bundled maths, so it needs many, and bold steps."""
    if not (setup.plays_bundled(MATHS) and setup.has_small_model):
        return {}
    return {"steps": 24, "tasks_per_step": 8, "max_new_tokens": 40, "temperature": 0.7, "learning_rate": 4e-5}


recipe = Recipe(run, Settings, defaults=defaults)
