"""Stages that several recipes share: the learners that the settings describe, the warm-up, and GRPO."""

import contextlib
import functools
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from spicegym.agents.learners.advantages import centred, normalised, pass_at_k
from spicegym.agents.learners.critic import DESCRIPTION, WEIGHTS, Critic, CriticLearner, description
from spicegym.agents.learners.grpo import GRPO, clipped_loss
from spicegym.agents.learners.sft import SFT
from spicegym.envs.composed.attempts import Recording
from spicegym.envs.composed.inner import has_expert
from spicegym.episode import Episode, Group
from spicegym.errors import InputError
from spicegym.factory import EnvFactory, open_function
from spicegym.llm.local.model import LocalModel
from spicegym.runs.folder import INITIAL_MODEL
from spicegym.training import offline
from spicegym.training.loop import Collect, Describe, Training
from spicegym.training.settings import ExpertWarmUpSettings, RLSettings, WarmUpSettings
from spicegym.training.splits import ValidationTasks

WARM_UP = "warm-up"
_log = logging.getLogger("spicegym")


def grpo_learner(training: Training, settings: RLSettings, kind: type[GRPO] = GRPO, **changes: Any) -> GRPO:
    """GRPO on the policy as the settings describe it. `changes` are arguments of `GRPO`, or of its `kind`."""
    if not isinstance(settings, RLSettings):
        raise InputError("To train by GRPO, make the recipe's settings a subclass of RLSettings.")
    options: dict[str, Any] = {"model": training.model, "advantage": centred}
    if settings.advantage:
        options["advantage"] = open_function(settings.advantage)
    elif settings.pass_k > 1:
        options["advantage"] = functools.partial(pass_at_k, k=settings.pass_k)
    elif settings.normalise_advantages:
        options["advantage"] = normalised
    clipped = functools.partial(clipped_loss, clip=settings.clip)
    options["loss"] = open_function(settings.loss) if settings.loss else clipped
    if changes.get("model", training.model) is training.model and training.warmed_up.is_dir():
        options["reference"] = training.warmed_up
    if settings.critic:
        options["step_rewards"] = open_critic(training, settings.critic).score
    options["length_scale"] = None if settings.normalise_length else training.settings.max_new_tokens
    options |= settings.model_dump(include={"step_weight", "kl_weight", "updates_per_step", "importance_cap"})
    settings.refuse_unused(changes.keys() & {"advantage", "loss"}, "this recipe has its own.")
    return kind(**settings.for_learner() | options | changes)


def sft_learner(
    training: Training, learning_rate: float | None = None, model: LocalModel | None = None
) -> SFT:
    """SFT, by default on the policy and at the run's learning rate."""
    rate = learning_rate or training.settings.learning_rate
    return SFT(model or training.model, **training.settings.for_learner(learning_rate=rate))


def fit_critic(
    training: Training,
    stage: str,
    steps: int,
    groups: Sequence[Group],
    size: int,
    *,
    start: str,
    sees_hidden: bool,
    **options: Any,
) -> dict[str, Any]:
    """Train one from `start`, save it in the run, and return its description. `options` are `DPO`'s."""
    with training.model.learning():  # A server that shares the GPU makes room.
        model = training.second_model("critic", start)
        options = training.settings.for_learner(reference=start, **options)
        learner = CriticLearner(model, sees_hidden=sees_hidden, **options)
        offline.learn_from(training, stage, steps, learner, groups, size)
        training.save_model(WEIGHTS, model)
        training.release(model)
    described = description(training.folder.path, start, sees_hidden)
    training.world.on_leader(lambda: training.folder.write_json(DESCRIPTION, described))
    return described


def open_critic(training: Training, run: str | Path) -> Critic:
    return Critic(run, precision=training.model.precision, device=str(training.model.device))


def train_grpo(
    training: Training,
    settings: RLSettings,
    stage: str,
    describe: Describe | None = None,
    **changes: Any,
) -> None:
    collect, learner = training.batches(training.runner()), grpo_learner(training, settings, **changes)
    training.stage(stage, settings.steps, learner, collect, describe=describe)


def succeeded(episode: Episode) -> bool:
    return episode.success


def warm_up(training: Training, settings: WarmUpSettings, collect: Collect | None, **options: Any) -> None:
    """Imitate what `collect` gives, if anything, and save the model that the method then starts from.

    `options` are those of `Training.stage`.
    """
    if collect:
        learner = sft_learner(training, settings.warmup_learning_rate)
        training.stage(WARM_UP, settings.warmup_steps, learner, collect, preparatory=True, **options)
    if training.position.steps.keys() <= {WARM_UP}:
        training.save_model(INITIAL_MODEL)


def warm_up_on_expert(training: Training, settings: ExpertWarmUpSettings) -> str:
    """If there is an expert. Returns the folder or name of the model that the method starts from."""
    if not settings.warmup_steps:
        return training.model.source
    with training.train_env() as env:
        if not has_expert(env):
            _log.warning(f"The warm-up is skipped: {training.train_env.name} has tasks with no expert.")
            return training.model.source
    expert = training.batches(training.runner(WARM_UP, "expert"), settings.warmup_tasks, 1)
    warm_up(training, settings, expert, select=succeeded)
    return str(training.warmed_up)


def built_on(env: str, source: EnvFactory, groups: list[Group] | None = None, **arguments: Any) -> EnvFactory:
    """An environment such as `Judge-v0` over `source`, or over groups of episodes that were played on it."""
    if groups is not None:
        arguments["episodes"] = Recording(episode for group in groups for episode in group)
    return EnvFactory(env, {"env": source.source, "env_args": source.arguments, **arguments})


@contextlib.contextmanager
def playing(
    training: Training,
    train_env: EnvFactory,
    test_env: EnvFactory | None = None,
    *,
    whole: bool = False,
    validated: bool = True,
    max_new_tokens: int | None = None,
) -> Iterator[None]:
    """While this lasts, new runners, stages and evaluations use these.

    `whole` plays every test task, and `max_new_tokens` replaces the run's.
    """
    settings = training.settings
    training.settings = settings.model_copy(
        update={"max_new_tokens": max_new_tokens or settings.max_new_tokens}
    )
    before = training.train_env, training.test_env, training.eval_episodes, training.validation
    training.eval_episodes = None if whole else training.eval_episodes
    training.train_env, training.test_env = train_env, test_env
    validates = validated and training.validation
    training.validation = ValidationTasks(train_env, training.settings) if validates else None
    try:
        yield
    finally:
        training.settings = settings
        training.train_env, training.test_env, training.eval_episodes, training.validation = before
