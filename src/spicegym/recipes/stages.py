"""Stages that several recipes share: a warm-up, a recording, and training on another environment."""

import contextlib
import logging
import math
from collections.abc import Iterator
from typing import Any

from spicegym.agents import Runner
from spicegym.envs.composed.attempts import Recording
from spicegym.envs.composed.inner import has_expert
from spicegym.episode import Group
from spicegym.factory import EnvFactory
from spicegym.llm.local.model import LocalModel
from spicegym.recipes import offline, sft
from spicegym.recipes.collecting import Collect
from spicegym.recipes.settings import WarmUpSettings
from spicegym.recipes.training import Training
from spicegym.runs.folder import INITIAL_MODEL

_log = logging.getLogger("spicegym")
WARM_UP = "warm-up"
COLLECTED, HELD_OUT = "collected.jsonl", "held_out.jsonl"
RECORDINGS = (COLLECTED, HELD_OUT)


def warm_up(training: Training, settings: WarmUpSettings) -> str:
    """Imitate the expert, if there is one. Returns the folder of the model that the method starts from."""
    if not settings.warmup_steps:
        return training.model.source
    with training.train_env() as env:
        if not has_expert(env):
            _log.warning(f"The warm-up is skipped: {training.train_env.name} has tasks with no expert.")
            return training.model.source
    expert = training.runner(WARM_UP, "expert")
    imitate(
        training,
        settings,
        WARM_UP,
        settings.warmup_steps,
        training.model,
        lambda step: training.collect(expert, step, settings.warmup_tasks, 1),
    )
    if list(training.position.steps) == [WARM_UP]:
        training.save_model(INITIAL_MODEL)
    return str(training.warmed_up)


def imitate(
    training: Training, settings: WarmUpSettings, stage: str, steps: int, model: LocalModel, collect: Collect
) -> None:
    learner = sft.make_learner(training, settings, settings.warmup_learning_rate, model)
    training.stage(stage, steps, learner, collect, keep=lambda episode: episode.success)


def record(
    training: Training, tasks: int, held_out_tasks: int, attempts: int, player: str | None = None
) -> tuple[list[Group], list[Group]]:
    """A group of `attempts` at each of some tasks: to learn from, and on the test side."""
    at_once = tasks_at_once(training, attempts)

    def play(stage: str, file: str, runner: Runner, tasks: int) -> list[Group]:
        def batch(step: int) -> list[Group]:
            runner.groups_drawn, count = step * at_once, min(at_once, tasks - step * at_once)
            return runner.collect(count, attempts)[:count]

        return offline.gather(
            training, stage, file, math.ceil(tasks / at_once), batch, logged=file == COLLECTED
        )

    groups = play("collect", COLLECTED, training.runner("collect", player), tasks)
    if training.test_env is None or not held_out_tasks:
        return groups, []
    with training.shared_runner(training.test_env, player or training.model, {}, seed=0) as runner:
        return groups, play("held-out", HELD_OUT, runner, held_out_tasks)


def tasks_at_once(training: Training, replies: int) -> int:
    """How many tasks or turns a step takes. A resumed run keeps its steps, whatever its `concurrency`."""
    concurrency: int = training.position.memory.setdefault("concurrency", training.settings.concurrency)
    return max(1, concurrency // replies)


def built_on(env: str, source: EnvFactory, groups: list[Group] | None = None, **arguments: Any) -> EnvFactory:
    """An environment such as `Judge-v0` over `source`, or over groups of episodes that were played on it."""
    if groups is not None:
        arguments["episodes"] = Recording(episode for group in groups for episode in group)
    return EnvFactory(env, {"env": source.source, "env_args": source.arguments, **arguments})


@contextlib.contextmanager
def playing(
    training: Training, train_env: EnvFactory, test_env: EnvFactory | None = None, *, whole: bool = False
) -> Iterator[None]:
    """While this lasts, new runners and evaluations use these sides. `whole` evaluates on every test task."""
    before = training.train_env, training.test_env, training.eval_episodes
    training.eval_episodes = None if whole else training.eval_episodes
    training.train_env, training.test_env = train_env, test_env
    try:
        yield
    finally:
        training.train_env, training.test_env, training.eval_episodes = before
