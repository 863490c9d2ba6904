"""DreamGym (arXiv:2511.03773): learn a model of the environment from a recording, and run GRPO inside it."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from statistics import median
from typing import Any

from pydantic import Field

from spicegym.agents import SFT
from spicegym.episode import Episode, Group, refuse_held_out
from spicegym.errors import InputError
from spicegym.factory import EnvFactory
from spicegym.llm.local.loading import open_tokenizer
from spicegym.llm.specs import is_server
from spicegym.recipes import grpo, recorded, sft
from spicegym.recipes.config import Config
from spicegym.recipes.dreamgym_play import Dreaming
from spicegym.recipes.recorded import FROM_SCRATCH, RecordedSettings
from spicegym.recipes.settings import DEFAULT_MODEL, RLSettings
from spicegym.recipes.training import Training
from spicegym.runs.folder import INITIAL_MODEL, RunFolder
from spicegym.world_models import ExperienceModel, ReplayBuffer
from spicegym.world_models.experience import RetrievalExperience
from spicegym.world_models.language import LanguageExperience
from spicegym.world_models.real import record
from spicegym.world_models.reasoning import add_reasoning
from spicegym.world_models.storage import RECORDED
from spicegym.world_models.transitions import Trajectory, episode_of
from spicegym.world_models.wording import phrases

DEFAULT_ENV = "Shop-v0"
EXPERIENCE_MODEL = "experience_model"
WRITES = (RECORDED, recorded.UNTRAINED, EXPERIENCE_MODEL)

_log = logging.getLogger("spicegym")


class Settings(RLSettings, RecordedSettings):
    experience: str | None = None
    recorded_episodes: int = Field(500, ge=1)
    noise: float = Field(0.5, ge=0, le=1)
    teacher: str | None = None
    warmup_steps: int = Field(30, ge=0)
    warmup_batch_size: int = Field(4, ge=1)
    warmup_learning_rate: float = Field(1e-4, gt=0)
    experience_model: str | None = None
    fit_steps: int = Field(100, ge=0)
    fit_learning_rate: float = Field(1e-4, gt=0)
    scratch_rate: float = Field(3e-3, gt=0)
    examples: int = Field(1, ge=0)
    dreamed_examples: bool = False
    prediction_tokens: int = Field(512, ge=1)
    variation_share: float = Field(0.0625, ge=0, le=1)
    task_writer: str | None = None
    check_every: int = Field(10, ge=0)
    real_training_steps: int = Field(0, ge=0)
    eval_every: int = Field(0, ge=0)
    eval_episodes: int = Field(200, ge=0)


class _OnALaptop(Settings):
    """The experience model answers every step of every episode, so a pretrained one would be too slow."""

    steps: int = Field(24, ge=0)
    # With fewer tasks or a higher rate, the policy stops trying some of a page's choices, and stalls.
    tasks_per_step: int = Field(8, ge=1)
    group_size: int = Field(4, ge=2)
    learning_rate: float = Field(1e-5, gt=0)
    normalise_advantages: bool = True
    warmup_steps: int = Field(12, ge=0)
    experience_model: str | None = FROM_SCRATCH
    fit_steps: int = Field(1000, ge=0)
    check_every: int = Field(4, ge=0)
    checkpoint_every: int = Field(50, ge=1)


class _InTheShop(_OnALaptop):
    max_new_tokens: int = Field(24, ge=1)


TUNED = {DEFAULT_MODEL: _OnALaptop, (DEFAULT_MODEL, DEFAULT_ENV): _InTheShop}


def prepare(folder: RunFolder, config: Config, env: EnvFactory, resuming: bool) -> str:
    """Record the real environment, once a run. Returns the policy's starting model."""
    settings = config.settings
    assert isinstance(settings, Settings)
    if not (resuming and recorded.is_ready(folder)):
        for spec in (settings.experience_model, settings.task_writer):
            if spec not in (None, FROM_SCRATCH, "retrieval") and not is_server(spec):
                open_tokenizer(str(spec))  # A wrong name would otherwise show only after the warm-up.
        buffer = ReplayBuffer()
        if settings.experience:
            buffer.extend(_real_training_episodes(settings.experience, env))
        else:
            count, noise = settings.recorded_episodes, settings.noise
            buffer.add(record(env.source, count, env_args=env.arguments, noise=noise, seed=settings.seed))
        if settings.teacher:
            add_reasoning(buffer, settings.teacher)
        builds = FROM_SCRATCH in (config.model, settings.experience_model)
        recorded.keep(folder, config, buffer, phrases(step.result for step in buffer), builds_model=builds)
    return recorded.starting_model(folder, config)


def run(training: Training, settings: Settings) -> None:
    buffer = ReplayBuffer.load(training.folder.path / RECORDED)
    if training.has_begun("real") and settings.steps > training.position.steps.get("dream", 0):
        raise InputError("This run has gone on in the real environment, so it cannot dream more steps.")
    warm_up(training, settings, buffer)
    if not training.has_begun("fit", "dream", "real"):
        training.save_model(INITIAL_MODEL)
        training.evaluate("before")
    if settings.steps:
        dreaming = Dreaming(training, settings, fit(training, settings, buffer))
        with dreaming.runner:
            learner = grpo.make_learner(training, settings)
            training.stage("dream", settings.steps, learner, dreaming.collect, describe=dreaming.describe)
        if settings.real_training_steps and not training.has_begun("real"):
            training.evaluate("dream")
    if settings.real_training_steps:
        go_on_for_real(training, settings, buffer.real_steps)
    training.evaluate("after")


def warm_up(training: Training, settings: Settings, buffer: ReplayBuffer) -> None:
    """Imitating the recorded successes shows the policy the form of an action, and costs no new real step."""
    tools = recorded.tools_of(training)
    successes = [steps for steps in buffer.trajectories() if steps[-1].result.success]
    # The longer ones are mostly those that strayed and recovered.
    usual = median(map(len, successes)) if successes else 0
    solved = [episode_of(steps, *tools) for steps in successes if len(steps) <= usual]
    if settings.warmup_steps and not solved:
        _log.warning("No recorded episode succeeded, so there is no warm-up. Lower noise to have one.")
    steps = settings.warmup_steps if solved else 0
    learner = sft.make_learner(training, settings, settings.warmup_learning_rate)
    size, seen = settings.warmup_batch_size, buffer.real_steps
    recorded.imitate(training, "warm-up", steps, size, learner, solved, real_steps=seen)


def fit(training: Training, settings: Settings, buffer: ReplayBuffer) -> ExperienceModel:
    """A server's model is only prompted. With no `experience_model`, the starting one's copy learns."""
    source = settings.experience_model or training.model.source
    if source == "retrieval":
        return RetrievalExperience(buffer)
    untrained = str((training.folder.path / recorded.UNTRAINED).resolve())
    source = untrained if source == FROM_SCRATCH else source
    options = {key: getattr(settings, key) for key in ("examples", "dreamed_examples")}
    options["max_new_tokens"] = settings.prediction_tokens
    if is_server(source) or not settings.fit_steps:
        return LanguageExperience(source, buffer, **options)
    is_new = source == untrained
    whole: dict[str, Any] = {"lora_rank": 0, "lora_modules": [], "precision": "fp32"}
    model = training.second_model("experience", source, **(whole if is_new else {}))
    experience = LanguageExperience(model, buffer, compact=True, hint=True, **options)
    if not training.has_begun("dream", "real"):
        # Rare outcomes, such as a wrong purchase, are what a policy would exploit, so they are drawn more.
        outcomes = [(step.result.reward, step.result.done) for step in buffer]
        counts = Counter(outcomes)
        weights = [counts[outcome] ** -0.5 for outcome in outcomes]
        limits = settings.model_dump(include={"max_grad_norm", "micro_batch_tokens"})
        learner = SFT(
            model, learning_rate=settings.scratch_rate if is_new else settings.fit_learning_rate, **limits
        )
        lessons, seen = experience.training_episodes(), buffer.real_steps
        recorded.imitate(
            training,
            "fit",
            settings.fit_steps,
            settings.batch_size,
            learner,
            lessons,
            real_steps=seen,
            weights=weights,
        )
        folder = training.save_model(EXPERIENCE_MODEL, model)
        model.world.on_leader(lambda: experience.save_settings(folder))
    return experience


def go_on_for_real(training: Training, settings: Settings, recorded_steps: int) -> None:
    runner, memory = training.runner("real"), training.position.memory

    def collect(step: int) -> list[Group]:
        if step and settings.eval_every and step % settings.eval_every == 0:
            training.evaluate(f"real {step}")
        return training.collect(runner, step, settings.tasks_per_step, settings.group_size)

    def describe(episodes: Sequence[Episode]) -> dict[str, float]:
        memory["real_steps"] = memory.get("real_steps", recorded_steps) + sum(len(e.turns) for e in episodes)
        return {"real_steps": memory["real_steps"]}

    learner = grpo.make_learner(training, settings)
    training.stage("real", settings.real_training_steps, learner, collect, describe=describe)


def _real_training_episodes(source: str, env: EnvFactory) -> list[Trajectory]:
    real = [steps for steps in ReplayBuffer.load(source).trajectories() if not steps[0].dreamed]
    held_out = recorded.prompts_on("test", env) - recorded.prompts_on("train", env)
    kept = [steps for steps in real if steps[0].situation.task not in held_out]
    if recorded.holds_out(env):
        if recorded.is_endless(env):  # Its test tasks cannot all be listed, and so cannot be left out.
            refuse_held_out((steps[0].split for steps in kept), f"The episodes of {source}")
        kept = [[replace(step, split="train") for step in steps] for steps in kept]
    if not kept:
        raise InputError(f"{source} holds no real episode of a training task. Record with --split train.")
    if len(kept) < len(real):
        _log.warning(f"{len(real) - len(kept)} episodes of {source} are on test tasks, and were left out.")
    return kept
