"""iGSP-style continual adaptation, after the abstract of arXiv:2605.19301. The formulas are ours."""

import contextlib
from pathlib import Path
from typing import Any, cast

import torch
from torch.nn.functional import normalize

from spicegym.benchmarks.evaluation.continual import Outcomes, continual_figures
from spicegym.benchmarks.evaluation.summary import summarise, summarise_suite
from spicegym.episode import clusters_of
from spicegym.errors import InputError
from spicegym.intervals import Estimate, rate_of
from spicegym.llm.local.loading import EXPERTS
from spicegym.llm.local.world import World
from spicegym.recipes.igsp.environments import Environments
from spicegym.recipes.igsp.images import ImageTasks, is_drawn, is_images
from spicegym.recipes.igsp.sequence import TaskSequence, tasks_in
from spicegym.recipes.igsp.settings import Settings
from spicegym.runs.folder import RunFolder
from spicegym.seeds import derive_seed
from spicegym.training import premises
from spicegym.training.recipe import Recipe, Setup
from spicegym.training.settings import Config


def defaults(setup: Setup) -> dict[str, Any]:
    tasks = tasks_in(setup.env)
    if not is_images(tasks):
        return {}
    size = {"image_size": 56} if all(is_drawn(str(task)) for task in tasks) else {}  # Digits need no more.
    return {"steps": 30, "tasks_per_step": 16, "learning_rate": 1e-3, "eval_episodes": 100, **size}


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


recipe = Recipe(
    cast(Any, run), Settings, env="Principia-Math-v0,SPICE-Corpus-v0,Shop-v0", defaults=defaults, start=start
)
