"""Early experience (arXiv:2510.08558): imitation, helped by what other actions lead to. It uses no reward."""

import math
from dataclasses import replace
from typing import Literal

from pydantic import Field

from spicegym.episode import Episode
from spicegym.factory import EnvFactory
from spicegym.recipes import recorded, sft
from spicegym.recipes.config import Config
from spicegym.recipes.recorded import FROM_SCRATCH, RecordedSettings
from spicegym.recipes.training import Training
from spicegym.runs.folder import RunFolder
from spicegym.world_models import ReplayBuffer, branching
from spicegym.world_models.real import record
from spicegym.world_models.storage import RECORDED
from spicegym.world_models.transitions import Trajectory, Transition, episode_of

DEFAULT_ENV, DEFAULT_MODEL = "Shop-v0", FROM_SCRATCH
BRANCHES = "branches.jsonl.gz"
WRITES = (RECORDED, recorded.UNTRAINED, BRANCHES)


class Settings(RecordedSettings):
    method: Literal["world-model", "reflection", "both", "imitation"] = "world-model"
    demonstrations: int = Field(200, ge=1)
    alternatives: int = Field(3, ge=1)
    world_model_share: float = Field(0.5, gt=0, lt=1)
    reflector: str | None = None
    max_new_tokens: int = Field(192, ge=1)
    eval_episodes: int = Field(200, ge=0)


class _FromScratch(Settings):
    precision: Literal["auto", "bf16", "fp32"] = "fp32"
    steps: int = Field(400, ge=0)
    learning_rate: float = Field(3e-3, gt=0)
    checkpoint_every: int = Field(50, ge=1)


TUNED = {FROM_SCRATCH: _FromScratch}


def prepare(folder: RunFolder, config: Config, env: EnvFactory, resuming: bool) -> str:
    """Record the expert and branch from its states, once a run. Returns the starting model."""
    settings = config.settings
    assert isinstance(settings, Settings)
    if not (resuming and recorded.is_ready(folder)):
        seed, arguments = settings.seed, env.arguments
        episodes = record(env.source, settings.demonstrations, env_args=arguments, noise=0, seed=seed)
        shown, tried = ReplayBuffer(episodes), ReplayBuffer()
        if settings.method != "imitation":
            tried.add(
                branching.branch(env.source, episodes, settings.alternatives, env_args=arguments, seed=seed)
            )
        if settings.method in ("reflection", "both"):
            branching.add_reflections(shown, _last_steps(tried), settings.reflector)
        tried.save(folder.path / BRANCHES)
        recorded.keep(folder, config, shown, branching.PHRASES, builds_model=config.model == FROM_SCRATCH)
    return recorded.starting_model(folder, config)


def run(training: Training, settings: Settings) -> None:
    """Every method makes `steps` updates in all, so that it can be compared with imitation alone."""
    shown = ReplayBuffer.load(training.folder.path / RECORDED)
    tried = _last_steps(ReplayBuffer.load(training.folder.path / BRANCHES))
    if training.model.source != str((training.folder.path / recorded.UNTRAINED).resolve()):
        training.evaluate("before")  # Random weights have nothing to show.

    def learn(stage: str, steps: int, lessons: list[Episode]) -> None:
        learner = sft.make_learner(training, settings, settings.learning_rate)
        recorded.imitate(
            training, stage, steps, settings.batch_size, learner, lessons, real_steps=len(shown) + len(tried)
        )

    if settings.method in ("world-model", "both") and not training.has_begun("imitation"):
        lessons = [branching.foresight_lesson(step) for step in [*shown, *tried]]
        learn("world-model", math.floor(settings.world_model_share * settings.steps), lessons)
    tools, demonstrations = recorded.tools_of(training), shown.trajectories()
    reflected = [_thinking(steps) for steps in demonstrations if any(step.reasoning for step in steps)]
    lessons = [episode_of(steps, *tools) for steps in demonstrations + reflected]
    learn("imitation", settings.steps - training.position.steps.get("world-model", 0), lessons)
    training.evaluate("after")


def _last_steps(branches: ReplayBuffer) -> list[Transition]:
    return [steps[-1] for steps in branches.trajectories()]


def _thinking(steps: Trajectory) -> Trajectory:
    """With each rationale written before its action."""
    return [
        replace(t, situation=t.situation._replace(action=f"<think>{t.reasoning}</think>{t.situation.action}"))
        if t.reasoning
        else t
        for t in steps
    ]
