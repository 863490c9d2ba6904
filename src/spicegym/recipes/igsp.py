"""iGSP-style continual adaptation, after the abstract of arXiv:2605.19301. The formulas are ours."""

import contextlib
from pathlib import Path

from spicegym.benchmarks.evaluation.continual import Outcomes, continual_figures
from spicegym.benchmarks.evaluation.summary import summarise, summarise_suite
from spicegym.episode import clusters_of
from spicegym.errors import InputError
from spicegym.llm.local.loading import EXPERTS
from spicegym.llm.local.world import World
from spicegym.recipes.config import Config
from spicegym.recipes.igsp_environments import Environments
from spicegym.recipes.igsp_settings import OnDinov2, Settings
from spicegym.recipes.igsp_tasks import TaskSequence, is_drawn, is_images, tasks_in
from spicegym.runs.config import anchored
from spicegym.runs.folder import RunFolder
from spicegym.seeds import derive_seed

DEFAULT_ENV = "Principia-Math-v0,SPICE-Corpus-v0,Shop-v0"
TUNED = {"facebook/dinov2-small": OnDinov2}


def anchored_env(env: str) -> str:
    """Each task's path in full, so that the run resumes in any directory, unless that would add a comma."""
    names = map(str.strip, env.split(","))
    return ",".join(name if is_drawn(name) or "," in anchored(name) else anchored(name) for name in names)


def start(
    folder: RunFolder, config: Config, world: World, resuming: bool, stack: contextlib.ExitStack
) -> TaskSequence:
    if world.size > 1:
        raise InputError("igsp trains in one process. Start it without accelerate or torchrun.")
    if (Path(config.model) / EXPERTS).exists():
        raise InputError(f"{config.model} already has experts. Start from its backbone, with all the tasks.")
    if is_images(tasks_in(config)):
        from spicegym.recipes.igsp_images import ImageTasks

        return ImageTasks(folder, config, world)
    return stack.enter_context(contextlib.closing(Environments(folder, config)))


def run(tasks: TaskSequence, settings: Settings) -> None:
    if (planned := tasks.position.memory.setdefault("steps_a_task", settings.steps)) != settings.steps:
        raise InputError(
            f"This run gives each task {planned} steps, so it cannot resume with another number."
        )
    if settings.transfer:
        measure(tasks, settings, "before", learned=0)
    rows = []
    for task in range(len(tasks.names)):
        learn(tasks, settings, task)
        label = "after" if task + 1 == len(tasks.names) else f"after {task + 1}"
        rows.append(measure(tasks, settings, label, learned=task + 1))
    if settings.eval_episodes:
        for name, figure in continual_figures(rows).items():
            tasks.add_figure(name, figure)
        measure(tasks, settings, "after, task given", learned=len(tasks.names), given=True)
    for name, count in tasks.pool.counts().items():
        tasks.add_figure(name, count)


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
        unseen = {name: tasks.unseen(episodes) for name, episodes in played.items()}
        if not all(unseen.values()):
            raise InputError("Each task needs a held-out side. To train without one, set eval_episodes=0.")
        results = {name: summarise(episodes) for name, episodes in unseen.items()}
        counted = {id(episode) for episodes in unseen.values() for episode in episodes if not episode.error}
        tasks.add_evaluation(label, summarise_suite(results, dict.fromkeys(names, 1 / len(names))))
        rows[label] = [
            [
                (str(c), e.success if id(e) in counted else None)
                for e, c in zip(own, clusters_of(own), strict=True)
            ]
            for own in played.values()
        ]
    return list(rows.get(label, []))
