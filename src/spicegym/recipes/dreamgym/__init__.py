"""DreamGym (arXiv:2511.03773): learn a model of the environment from a recording, and run RL inside it."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from statistics import median
from typing import Any

from spicegym.agents import GRPO, PPO
from spicegym.episode import Episode, Group, refuse_held_out
from spicegym.errors import InputError
from spicegym.factory import EnvFactory
from spicegym.llm.local.loading import open_tokenizer
from spicegym.llm.specs import is_server
from spicegym.recipes.dreamgym.dreaming import Dreaming, count_real_steps
from spicegym.recipes.dreamgym.settings import SHOP, Settings, defaults
from spicegym.runs.folder import RunFolder
from spicegym.training import recorded, stages
from spicegym.training.loop import Training
from spicegym.training.premises import check_premise
from spicegym.training.recipe import Recipe
from spicegym.training.recorded import FROM_SCRATCH
from spicegym.training.settings import Config
from spicegym.training.stages import grpo_learner, sft_learner
from spicegym.world_models import ExperienceModel, ReplayBuffer
from spicegym.world_models.analogy import AnalogyExperience
from spicegym.world_models.experience import RetrievalExperience
from spicegym.world_models.language import LanguageExperience
from spicegym.world_models.real import record
from spicegym.world_models.reasoning import add_reasoning
from spicegym.world_models.storage import RECORDED
from spicegym.world_models.transitions import Trajectory, episode_of
from spicegym.world_models.wording import phrases

EXPERIENCE_MODEL = "experience_model"
_WITHOUT_WEIGHTS = ("analogy", "retrieval")

_log = logging.getLogger("spicegym")


def prepare(folder: RunFolder, config: Config[Settings], env: EnvFactory) -> str:
    """Record the real environment, once a run. Returns the policy's starting model."""
    settings = config.settings
    if not recorded.is_ready(folder):
        for spec in (settings.experience_model, settings.task_writer):
            if spec not in (None, FROM_SCRATCH, *_WITHOUT_WEIGHTS) and not is_server(spec):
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
        recorded.keep(folder, settings, buffer, phrases(step.result for step in buffer), builds_model=builds)
    return recorded.starting_model(folder, config)


def run(training: Training, settings: Settings) -> None:
    buffer = recorded.load(training, RECORDED)
    if training.has_begun("real") and settings.steps > training.position.steps.get("dream", 0):
        raise InputError("This run has gone on in the real environment, so it cannot dream more steps.")
    imitate_recording(training, settings, buffer)
    if not training.has_begun("fit", "dream", "real"):
        training.evaluate("before")
    if settings.steps:
        dreaming = Dreaming(training, settings, fit(training, settings, buffer))
        with dreaming.runner:
            check_premise(
                training,
                "dream",
                "the dream's agreement with the real environment",
                dreaming.agreement,
                above=0.5,
                advice="Start again with more recorded_episodes, or a stronger experience_model. "
                "If the policy is seldom paid, raise warmup_steps.",
            )
            learner = rl_learner(training, settings)
            training.stage("dream", settings.steps, learner, dreaming.collect, describe=dreaming.describe)
        if settings.real_training_steps and not training.has_begun("real"):
            training.evaluate("dream")
    if settings.real_training_steps:
        go_on_for_real(training, settings, buffer.real_steps)
    training.add_result("real steps", training.position.memory.get("real_steps", buffer.real_steps))
    training.evaluate("after")


def rl_learner(training: Training, settings: Settings) -> GRPO:
    if settings.learner == "grpo":
        return grpo_learner(training, settings)
    return grpo_learner(training, settings, PPO, discount=settings.discount, gae_lambda=settings.gae_lambda)


def imitate_recording(training: Training, settings: Settings, buffer: ReplayBuffer) -> None:
    """Imitating the recorded successes shows the policy the form of an action, and costs no new real step."""
    tools = recorded.tools_of(training)
    successes = [steps for steps in buffer.trajectories() if steps[-1].result.success]
    # The longer ones are mostly those that strayed and recovered.
    usual = median(map(len, successes)) if successes else 0
    solved = [episode_of(steps, *tools) for steps in successes if len(steps) <= usual]
    if settings.warmup_steps and not solved:
        _log.warning("No recorded episode succeeded, so there is no warm-up. Lower noise to have one.")
    collect = recorded.draws(training, stages.WARM_UP, solved, settings.warmup_batch_size) if solved else None
    stages.warm_up(training, settings, collect, **recorded.imitation(buffer.real_steps))


def fit(training: Training, settings: Settings, buffer: ReplayBuffer) -> ExperienceModel:
    """A server's model is only prompted. With no `experience_model`, the starting one's copy learns."""
    source = settings.experience_model or training.model.source
    if source in _WITHOUT_WEIGHTS:
        return AnalogyExperience(buffer) if source == "analogy" else RetrievalExperience(buffer)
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
        learner = sft_learner(
            training, settings.scratch_rate if is_new else settings.fit_learning_rate, model
        )
        collect = recorded.draws(
            training, "fit", experience.training_episodes(), settings.batch_size, weights
        )
        training.stage("fit", settings.fit_steps, learner, collect, **recorded.imitation(buffer.real_steps))
        folder = training.save_model(EXPERIENCE_MODEL, model)
        model.world.on_leader(lambda: experience.save_settings(folder))
    return experience


def go_on_for_real(training: Training, settings: Settings, recorded_steps: int) -> None:
    play, memory = training.batches(training.runner("real")), training.position.memory
    tests_every = 0 if settings.validates_every else settings.eval_every

    def collect(step: int) -> Sequence[Group]:
        if tests_every and 0 < step < settings.real_training_steps and step % tests_every == 0:
            training.evaluate(f"real {step}")
        return play(step)

    def describe(episodes: Sequence[Episode]) -> dict[str, float]:
        return {"real_steps": count_real_steps(memory, recorded_steps, episodes)}

    learner = rl_learner(training, settings)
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


recipe = Recipe(
    run,
    Settings,
    env=SHOP,
    writes=(RECORDED, recorded.UNTRAINED, EXPERIENCE_MODEL),
    defaults=defaults,
    prepare=prepare,
)
