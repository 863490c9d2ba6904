"""A sequence of environments, for a language model."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from spicegym.agents.pretraining.routed_model import ExpertSFT, RoutedModel
from spicegym.agents.rollout.runner import Runner
from spicegym.env import text_start
from spicegym.episode import Episode, scored
from spicegym.errors import InputError
from spicegym.factory import EnvFactory, EnvSource, env_name
from spicegym.llm.settings import TrainableSettings
from spicegym.recipes.igsp.sequence import FEATURE_SAMPLES, TaskSequence, numbered, tasks_in
from spicegym.recipes.igsp.settings import Settings
from spicegym.runs.folder import RunFolder
from spicegym.seeds import derive_seed
from spicegym.training.loop import Training
from spicegym.training.settings import Config
from spicegym.training.splits import check_unchanged, splits_of
from spicegym.training.stages import succeeded


class Environments(Training, TaskSequence):
    """Each task is learned by imitating the teacher's successful episodes, as in the sft recipe."""

    model: RoutedModel
    settings: Settings

    def __init__(self, folder: RunFolder, config: Config[Settings]) -> None:
        config.settings.refuse_unused(["image_size"], "these tasks are environments.")
        sources = tasks_in(config.env)
        self.names = numbered([env_name(source) for source in sources])
        self._splits = [splits_of(env, config.settings) for env in _with_arguments(sources, config.env_args)]
        if config.settings.eval_episodes and not all(test for _, test in self._splits):
            raise InputError("Each task needs a test split. To train without one, set eval_episodes=0.")
        model = RoutedModel(config.model, **config.settings.part(TrainableSettings))
        self.pool = model.pool
        super().__init__(folder, model, config, self._splits[0])

    def features(self, task: int) -> Tensor:
        seeds = (derive_seed(self.settings.seed, "features", n) >> 32 for n in range(FEATURE_SAMPLES))
        with contextlib.closing(self._splits[task][0]()) as env:
            return torch.stack([self.model.feature(text_start(env.reset(seed=seed))[0]) for seed in seeds])

    def train(self, task: int, stage: str, batches: range, penalty: float) -> None:
        with self._teacher(task) as teacher:
            self.stage(
                stage,
                len(batches),
                ExpertSFT(self.model, task, penalty, **self.settings.for_learner()),
                lambda step: self.batches(teacher, same_seed=False)(batches[step]),
                select=succeeded,
            )

    def use(self, task: int) -> dict[str, Tensor]:
        with self._teacher(task) as teacher:
            episodes = [
                episode for group in self.batches(teacher, same_seed=False)(0) for episode in scored(group)
            ]
        return self.model.use_on(
            task, episodes, self.settings.micro_batch_tokens or self.model.memory.pass_tokens
        )

    def play(self, task: int, title: str, given: bool) -> list[Episode]:
        _, env = self._splits[task]
        assert env
        self.model.task = task if given else None
        return self.play_test(env, title, {})

    def _teacher(self, task: int) -> Runner:
        seed = derive_seed(self.settings.seed, "igsp", task)
        return self.shared_runner(self._splits[task][0], self.settings.teacher, {}, seed=seed)

    def _check_inputs(self) -> None:
        envs = [env for splits in self._splits for env in splits if env]
        self.check_unchanged([env.count_tasks() for env in envs])
        check_unchanged(envs, self.position.memory, self.folder.path, self.settings.step_timeout)


def _with_arguments(sources: Sequence[EnvSource], arguments: Mapping[str, Any]) -> list[EnvFactory]:
    """`KEY` is for every task, and `2.KEY` for the second alone."""
    own: list[dict[str, Any]] = [{k: v for k, v in arguments.items() if "." not in k} for _ in sources]
    for key, value in arguments.items():
        place, dot, name = key.partition(".")
        if dot and place not in map(str, range(1, len(sources) + 1)):
            raise InputError(f"The argument {key} must start with a task's place, from 1 to {len(sources)}.")
        if dot:
            own[int(place) - 1][name] = value
    return [EnvFactory(source, given) for source, given in zip(sources, own, strict=True)]
