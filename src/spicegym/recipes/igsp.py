"""iGSP-style continual adaptation, after the abstract of arXiv:2605.19301. The formulas are ours."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING, Any, Self, cast

import gymnasium as gym
import torch
from pydantic import Field, model_validator
from torch import Tensor
from torch.nn.functional import normalize

from spicegym.agents.learners.learner import Metrics
from spicegym.agents.pretraining.descent import Descent
from spicegym.agents.pretraining.routed_classifier import RoutedClassifier
from spicegym.agents.pretraining.routed_model import ExpertSFT, RoutedModel
from spicegym.agents.rollout.runner import Runner
from spicegym.benchmarks.evaluation.continual import Outcomes, continual_figures
from spicegym.benchmarks.evaluation.summary import summarise, summarise_suite
from spicegym.env import text_start
from spicegym.episode import Episode, Turn, clusters_of, scored
from spicegym.errors import InputError, require_extra
from spicegym.factory import EnvFactory, EnvSource, env_name
from spicegym.intervals import Estimate, rate_of
from spicegym.llm.local.experts import ExpertPool, Method
from spicegym.llm.local.loading import EXPERTS
from spicegym.llm.local.world import World
from spicegym.llm.settings import TrainableSettings
from spicegym.runs.folder import RunFolder
from spicegym.seeds import derive_seed
from spicegym.training import premises
from spicegym.training.loop import Loop, Training
from spicegym.training.recipe import Recipe, Setup
from spicegym.training.settings import (
    OF_PLAY,
    OF_VALIDATION,
    Config,
    TrainSettings,
)
from spicegym.training.splits import check_unchanged, splits_of
from spicegym.training.stages import succeeded

if TYPE_CHECKING:
    from spicegym.agents.pretraining.images import Example, ImageTask

FEATURE_SAMPLES = 200
_OPEN_AT_ONCE = 32


class Settings(TrainSettings):
    method: Method = "igsp"
    """igsp, or a control: one adapter that is shared by every task, or a separate one for each."""
    steps: int = Field(12, ge=2)
    """Updates for each task."""
    group_size: int = Field(1, ge=1)
    learning_rate: float = Field(3e-3, gt=0)
    rank: int = Field(4, ge=1)
    """The rank of each expert."""
    candidates: int = Field(2, ge=1)
    """New experts that a task may add to a layer."""
    penalty: float = Field(0.1, ge=0)
    """The weight of the penalty on new experts: their mean routing weight times their squared norm."""
    prune_below: float = Field(0.1, ge=0, le=1)
    """A new expert whose mean routing weight is under this is dropped."""
    transfer: bool = False
    """Whether tasks are also measured before they are learned."""
    teacher: str = "expert"
    """For environments, the model whose successful episodes are imitated."""
    image_size: int | None = Field(None, ge=1)
    """The side of an image, in pixels. By default, the model's own."""
    max_new_tokens: int = Field(24, ge=1)
    eval_episodes: int = Field(24, ge=0)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.lora_rank or self.sampler != "local":
            raise InputError(
                "igsp samples in process, and its experts have a rank: drop lora_rank and sampler."
            )
        self.refuse_unused(OF_VALIDATION, "igsp measures every task after each one.")
        return self


class TaskSequence(Loop, ABC):
    """What the method needs of its tasks, whether they are environments or images."""

    names: list[str]
    pool: ExpertPool

    @abstractmethod
    def features(self, task: int) -> Tensor:
        """The frozen backbone's, of some of its training inputs."""

    def added(self, task: int) -> None:
        """The pool has just been given this task."""

    @abstractmethod
    def train(self, task: int, stage: str, batches: range, penalty: float) -> None:
        """A step on each of these batches of the task, for the tensors that the pool has unfrozen."""

    @abstractmethod
    def use(self, task: int) -> dict[str, Tensor]:
        """Each router's mean probabilities, on some of its training inputs."""

    @abstractmethod
    def play(self, task: int, title: str, given: bool) -> list[Episode]:
        """The same held-out episodes every time."""

    def check_unchanged(self, tasks: list[Any]) -> None:
        if self.position.memory.setdefault("tasks", tasks) != tasks:
            raise InputError("This run's tasks have changed. Put their files back, or start a new run.")


def tasks_in(env: EnvSource) -> list[EnvSource]:
    """`env` lists them, with commas between."""
    if not isinstance(env, str):
        return [env]
    if not (names := [name.strip() for name in env.split(",") if name.strip()]):
        raise InputError("Name the tasks, as in --env Principia-Math-v0,Shop-v0.")
    return [*names]


def is_drawn(name: str) -> bool:
    return name.partition(":")[0] == "drawn"


def is_images(tasks: Sequence[EnvSource]) -> bool:
    names = [task for task in tasks if isinstance(task, str)]
    images = [name for name in names if is_drawn(name) or Path(name).expanduser().is_dir()]
    for name in (name for name in names if name not in images):
        is_env = name in gym.registry or ":" in name or name.endswith(".py")
        if images and is_env:
            raise InputError(f"One model cannot learn both {name} and images. Name tasks of one kind.")
        if not is_env and (images or "/" in name):
            raise InputError(f"There is no folder of images at {name}.")
    return bool(images)


def numbered(names: Sequence[str]) -> list[str]:
    """A name that comes again gets its place in the sequence."""
    return [f"{name} #{place + 1}" if name in names[:place] else name for place, name in enumerate(names)]


def defaults(setup: Setup) -> dict[str, Any]:
    tasks = tasks_in(setup.env)
    if not is_images(tasks):
        return {}
    size = {"image_size": 56} if all(is_drawn(str(task)) for task in tasks) else {}  # Digits need no more.
    return {"steps": 30, "tasks_per_step": 16, "eval_episodes": 100, **size}


def start(
    folder: RunFolder, config: Config[Settings], world: World, stack: contextlib.ExitStack
) -> TaskSequence:
    if world.size > 1:
        raise InputError("igsp trains in one process. Start it without accelerate or torchrun.")
    if (Path(config.model) / EXPERTS).exists():
        raise InputError(f"{config.model} already has experts. Start from its backbone, with all the tasks.")
    if is_images(tasks_in(config.env)):
        return ImageTasks(folder, config, world)
    return stack.enter_context(contextlib.closing(Environments(folder, config)))


def run(tasks: TaskSequence, settings: Settings) -> None:
    if (planned := tasks.position.memory.setdefault("steps_a_task", settings.steps)) != settings.steps:
        raise InputError(
            f"This run gives each task {planned} steps, so it cannot resume with another number."
        )
    if len(tasks.names) > 1 and settings.method != "shared" and not tasks.steps_done:
        premises.check_premise(
            tasks,
            "tune 1",
            "the share of inputs whose task is recognised",
            lambda: _recognised(tasks),
            above=1 / len(tasks.names),
            advice="These tasks look alike, so the model would be of use only with the task given.",
        )
    if settings.transfer:
        measure(tasks, settings, "before", learned=0)
    rows = []
    for task in range(len(tasks.names)):
        learn(tasks, settings, task)
        label = "after" if task + 1 == len(tasks.names) else f"after {task + 1}"
        rows.append(measure(tasks, settings, label, learned=task + 1))
    if settings.eval_episodes:
        for name, result in continual_figures(rows).items():
            tasks.add_result(name, result)
        measure(tasks, settings, "after, task given", learned=len(tasks.names), given=True)
    for name, count in tasks.pool.counts().items():
        tasks.add_result(name, count)


def _recognised(tasks: TaskSequence) -> Estimate:
    """Half of each task's inputs give its centre, and the other half look for the nearest."""
    features = [normalize(tasks.features(task).float(), dim=-1) for task in range(len(tasks.names))]
    centres = torch.stack([own[::2].mean(dim=0) for own in features])
    nearest = (torch.cdist(own[1::2], centres).argmin(dim=1).tolist() for own in features)
    return rate_of([found == task for task, own in enumerate(nearest) for found in own])


def learn(tasks: TaskSequence, settings: Settings, task: int) -> None:
    """Expand, prune, and fine-tune. A control has no router, and only fine-tunes."""
    pool, expansion = tasks.pool, settings.steps // 2 if settings.method == "igsp" else 0
    pruned = tasks.position.memory.setdefault("pruned", [])
    if len(pool.tasks) == task:
        shape = settings.model_dump(include={"method", "rank", "candidates"})
        pool.add_task(tasks.names[task], tasks.features(task), seed=derive_seed(settings.seed, task), **shape)
        tasks.added(task)
    if expansion and task not in pruned:
        pool.unfreeze(task, routers=True)
        tasks.train(task, f"expand {task + 1}", range(expansion), settings.penalty)
        pool.prune(task, tasks.use(task), settings.prune_below)
        pruned.append(task)
    if pool.unfreeze(task, routers=False):
        tasks.train(task, f"tune {task + 1}", range(expansion, settings.steps), penalty=0.0)


def measure(
    tasks: TaskSequence, settings: Settings, label: str, learned: int, given: bool = False
) -> list[Outcomes]:
    """A row of the accuracy matrix. Unless it is `given`, the model must tell each input's task itself."""
    rows = tasks.position.memory.setdefault("outcomes", {})
    if settings.eval_episodes and label not in rows:
        names = tasks.names if settings.transfer else tasks.names[:learned]
        played = {name: tasks.play(task, f"{label}, {name}", given) for task, name in enumerate(names)}
        counting = {name: tasks.never_trained_on(episodes) for name, episodes in played.items()}
        if not all(counting.values()):
            raise InputError("Each task needs a test split. To train without one, set eval_episodes=0.")
        results = {name: summarise(episodes) for name, episodes in counting.items()}
        counted = {id(episode) for episodes in counting.values() for episode in episodes if not episode.error}
        tasks.add_evaluation(label, summarise_suite(results, dict.fromkeys(names, 1 / len(names))))
        rows[label] = [
            [
                (str(c), e.success if id(e) in counted else None)
                for e, c in zip(own, clusters_of(own), strict=True)
            ]
            for own in played.values()
        ]
    return list(rows.get(label, []))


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


class ImageTasks(TaskSequence):
    model: RoutedClassifier
    settings: Settings

    def __init__(self, folder: RunFolder, config: Config[Settings], world: World) -> None:
        if config.env_args:
            raise InputError(f"Image tasks take no arguments, so drop {min(config.env_args)}.")
        if config.settings.transfer:
            raise InputError("An image task has no classes before it is learned, so drop transfer.")
        config.settings.refuse_unused([*OF_PLAY, "teacher"], "images are classified, and nothing is played.")
        self._tasks = [task for name in tasks_in(config.env) for task in _open(str(name))]
        self.names = numbered([task.name for task in self._tasks])
        options = config.settings.model_dump(include={"device", "image_size", "lora_modules"})
        model = RoutedClassifier(config.model, **options)
        self.pool = model.pool
        super().__init__(folder, model, config, world)

    @torch.no_grad()
    def features(self, task: int) -> Tensor:
        examples = self._draw(task, "features", FEATURE_SAMPLES)
        return torch.cat([self.model.features([e.open() for e in part]) for part in _in_parts(examples)])

    def added(self, task: int) -> None:
        self.model.add_head(self._tasks[task].classes)

    def train(self, task: int, stage: str, batches: range, penalty: float) -> None:
        settings = self.settings
        learner = Descent(self.pool.unfrozen(), settings.learning_rate, settings.max_grad_norm)

        def losses(part: list["Example"], share: float) -> dict[str, Tensor]:
            with self.pool.watching() as use:
                loss = share * self.model.loss(task, [e.open() for e in part], [e.label for e in part])
            if not penalty:
                return {"loss": loss}
            cost = share * penalty * self.pool.penalty(task, use)
            return {"loss": loss + cost, "penalty": cost}

        def learn(step: int) -> Metrics:
            examples = self._draw(task, batches[step], settings.tasks_per_step)
            passes = (losses(part, len(part) / len(examples)) for part in _in_parts(examples))
            return learner.step(passes, self.lr_share(step, len(batches)))

        self.fit(stage, len(batches), learner, learn)

    @torch.no_grad()
    def use(self, task: int) -> dict[str, Tensor]:
        with self.pool.watching() as use:
            self.model.features([example.open() for example in self._draw(task, "use", _OPEN_AT_ONCE)], task)
        return use

    def play(self, task: int, title: str, given: bool) -> list[Episode]:
        """An image is an episode of one turn, which succeeds if its class is named."""
        held_out = self._tasks[task].test
        examples = Random(0).sample(held_out, min(len(held_out), self.settings.eval_episodes))
        answers = [
            answer
            for part in _in_parts(examples)
            for answer in self.model.classify([e.open() for e in part], task if given else None)
        ]
        marks = [(answer, answer == example.label) for answer, example in zip(answers, examples, strict=True)]
        return [
            Episode(task=number, turns=[Turn("", answer, float(right))], info={"success": right})
            for number, (answer, right) in enumerate(marks)
        ]

    def _draw(self, task: int, purpose: object, count: int) -> list["Example"]:
        examples, rng = self._tasks[task].train, Random(derive_seed(self.settings.seed, task, purpose))
        return rng.sample(examples, min(count, len(examples)))

    def _check_inputs(self) -> None:
        self.check_unchanged([task.fingerprint for task in self._tasks])


def _open(name: str) -> list["ImageTask"]:
    require_extra("frontend", "Reading images", "PIL")
    from spicegym.agents.pretraining import images

    if not is_drawn(name):
        return [images.folder_task(name)]
    kind = name.partition(":")[2]
    return [images.drawn_task(each) for each in ([kind] if kind else images.DRAWN)]


def _in_parts(examples: list["Example"]) -> list[list["Example"]]:
    return [examples[start : start + _OPEN_AT_ONCE] for start in range(0, len(examples), _OPEN_AT_ONCE)]


recipe = Recipe(
    cast(Any, run), Settings, env="Principia-Math-v0,SPICE-Corpus-v0,Shop-v0", defaults=defaults, start=start
)
