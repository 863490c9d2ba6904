"""Early experience (arXiv:2510.08558): imitation, helped by what other actions lead to. It uses no reward."""

import math
from dataclasses import replace
from typing import Literal

from pydantic import Field

from spicegym.episode import Episode
from spicegym.factory import EnvFactory
from spicegym.runs.folder import RunFolder
from spicegym.training import recorded
from spicegym.training.loop import Training
from spicegym.training.premises import check_premise
from spicegym.training.recipe import Recipe
from spicegym.training.recorded import FROM_SCRATCH, RecordedSettings
from spicegym.training.settings import Config
from spicegym.training.stages import sft_learner
from spicegym.world_models import ReplayBuffer, branching
from spicegym.world_models.real import record
from spicegym.world_models.storage import RECORDED
from spicegym.world_models.transitions import Trajectory, Transition, episode_of

BRANCHES = "branches.jsonl.gz"


class Settings(RecordedSettings):
    method: Literal["world-model", "reflection", "both", "imitation"] = "world-model"
    """How other actions' results are used. imitation is the control, which uses none."""
    steps: int = Field(80, ge=0)
    batch_size: int = Field(8, ge=1)
    demonstrations: int = Field(24, ge=1)
    """The expert's episodes to record."""
    alternatives: int = Field(3, ge=1)
    """Other actions to try at each of their states."""
    world_model_share: float = Field(0.5, gt=0, lt=1)
    """The share of the steps that learn to predict results."""
    reflector: str | None = None
    """A model that explains why the expert's action was better. By default a rule does."""
    max_new_tokens: int = Field(192, ge=1)
    eval_episodes: int = Field(200, ge=0)


_FROM_SCRATCH = {"precision": "fp32", "steps": 400, "learning_rate": 3e-3, "checkpoint_every": 50}
_FROM_SCRATCH |= {"demonstrations": 200, "batch_size": 16}


def prepare(folder: RunFolder, config: Config[Settings], env: EnvFactory) -> str:
    """Record the expert and branch from its states, once a run. Returns the starting model."""
    settings = config.settings
    if not recorded.is_ready(folder):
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
        recorded.keep(folder, settings, shown, branching.PHRASES, builds_model=config.model == FROM_SCRATCH)
    return recorded.starting_model(folder, config)


def run(training: Training, settings: Settings) -> None:
    """Every method makes `steps` updates in all, so that it can be compared with imitation alone."""
    shown = recorded.load(training, RECORDED)
    tried = _last_steps(recorded.load(training, BRANCHES))
    if settings.method != "imitation" and not training.has_begun("world-model"):
        check_premise(
            training,
            "imitation",
            "the share of states at which another action leads elsewhere",
            lambda: branching.share_that_branch(shown, tried),
            above=0.25,
            advice="Raise alternatives or demonstrations, or have the environment list its legal actions.",
        )
    if training.model.source != str((training.folder.path / recorded.UNTRAINED).resolve()):
        training.evaluate("before")  # Random weights have nothing to show.

    def learn(stage: str, steps: int, examples: list[Episode]) -> None:
        collect = recorded.draws(training, stage, examples, settings.batch_size)
        options = recorded.imitation(real_steps=len(shown) + len(tried))
        training.stage(
            stage, steps, sft_learner(training), collect, preparatory=stage != "imitation", **options
        )

    if settings.method in ("world-model", "both") and not training.has_begun("imitation"):
        examples = [branching.foresight_lesson(step) for step in [*shown, *tried]]
        learn("world-model", math.floor(settings.world_model_share * settings.steps), examples)
    tools, demonstrations = recorded.tools_of(training), shown.trajectories()
    reflected = [_thinking(steps) for steps in demonstrations if any(step.reasoning for step in steps)]
    examples = [episode_of(steps, *tools) for steps in demonstrations + reflected]
    learn("imitation", settings.steps - training.position.steps.get("world-model", 0), examples)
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


recipe = Recipe(
    run,
    Settings,
    env="Shop-v0",
    writes=(RECORDED, recorded.UNTRAINED, BRANCHES),
    defaults=lambda setup: _FROM_SCRATCH if setup.model == FROM_SCRATCH else {},
    prepare=prepare,
)
