"""Keeping the tasks that a model was trained on out of its score."""

import logging
from collections.abc import Sequence, Set

from spicegym.agents.rollout.opening import opened
from spicegym.benchmarks.evaluation.plan import Plan, assignments
from spicegym.episode import Episode
from spicegym.errors import InputError
from spicegym.runs.held_out import was_trained_on

_BY_NAME = "To score them all the same, set allow_trained_tasks=true."
_log = logging.getLogger("spicegym")


def refuse_trained_tasks(plan: Plan, model: str, keys: Set[int]) -> None:
    """Asking for the training side by its name is allowed, as that is how episodes are recorded."""
    split = plan.factory.arguments.get("split")
    if not keys or plan.settings.allow_trained_tasks or split == "train":
        return
    work = assignments(plan.num_tasks, plan.settings.seed, plan.episodes, samples=1)
    episodes = opened(plan.factory, [(each.task, each.seed) for each in work], plan.settings.step_timeout)
    count = sum(_are_trained(episodes, keys))
    if count and plan.num_tasks == 1:  # Fitting a single task is a test of the learner, and no benchmark.
        _log.warning(
            f"{model} was trained on the only task of {plan.factory.name}, so this is no held-out score."
        )
    elif count:
        advice = "Pass --split test" if split == "all" else "Evaluate it on other tasks"
        raise InputError(
            f"{model} was trained on {count} of these {len(episodes)} tasks of {plan.factory.name}. "
            f"{advice}. {_BY_NAME}"
        )


def without_trained_tasks(episodes: Sequence[Episode], keys: Set[int]) -> list[Episode]:
    """For a run's own measurements, where a refusal would cost it the model that it has trained."""
    kept = [e for e, is_trained in zip(episodes, _are_trained(episodes, keys), strict=True) if not is_trained]
    if count := len(episodes) - len(kept):
        _log.warning(
            f"{count} of {len(episodes)} episodes were on tasks that the model was trained on, "
            f"and are left out of its held-out result. {_BY_NAME}"
        )
    return kept


def _are_trained(episodes: Sequence[Episode], keys: Set[int]) -> list[bool]:
    """Where different tasks or seeds all open alike, as in a guessing game, the opening names no task."""
    places = {episode.seed if episode.task is None else episode.task for episode in episodes}
    are_alike = len(places) > 1 and len({e.turns[0].observation for e in episodes if e.turns}) == 1
    return [not are_alike and was_trained_on(episode, keys) for episode in episodes]
