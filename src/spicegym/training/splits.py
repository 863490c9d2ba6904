"""The tasks of a run: those that it trains on, is validated on and is tested on, and that they stay put."""

import contextlib
import logging
from collections.abc import Sequence
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

from spicegym.agents.rollout.play import have_changed, is_bundled, opened
from spicegym.benchmarks.evaluation.plan import assignments
from spicegym.env import has_unseen_split, split_of
from spicegym.episode import Episode, refuse_held_out
from spicegym.errors import InputError
from spicegym.factory import EnvFactory
from spicegym.runs.fingerprints import changed
from spicegym.tasks import NoSplitError
from spicegym.training.settings import TrainSettings

_TASKS_CHECKED, _ENDLESS_TASKS_CHECKED = 200, 16
_OTHERS_COMPARED = 64
_VALIDATION_SEED = 1  # The test's is 0.
_log = logging.getLogger("spicegym")


class Splits(NamedTuple):
    train: EnvFactory
    test: EnvFactory | None


def splits_of(env: EnvFactory, settings: TrainSettings, plays: bool = True) -> Splits:
    """Both are tried now, to fail early. Unless the recipe `plays` them, no episode is started."""
    split = env.arguments.get("split", "train")
    train_env, test_env = env.given(split=split), env.given(split="test")
    try:
        with contextlib.closing(train_env()) as trained:
            refuse_held_out([split, split_of(trained)], f"The tasks of {env.name}", allow_all=True)
    except NoSplitError:
        if "split" in env.arguments:
            raise
        _log.warning("There is only one document, so all of it is trained on and nothing is held out.")
        return Splits(env.given(split="all"), None)
    if not settings.eval_episodes:
        return Splits(train_env, None)
    if split != "train":
        _log.warning(f"With split={split} nothing is held out, so the run is not evaluated.")
        return Splits(train_env, None)
    if not env.accepts("split") or (plays and _first_prompts(train_env) == _first_prompts(test_env)):
        _log.warning(f"{env.name} has no test split. It is evaluated on new seeds, not on held-out tasks.")
    return Splits(train_env, test_env)


def unseen_split(
    test_env: EnvFactory, env_args: dict[str, Any], settings: TrainSettings
) -> EnvFactory | None:
    """What to measure beside `test_env`, when that is played with `env_args`."""
    if settings.unseen_episodes == 0 or "split" in env_args or not test_env.accepts("split"):
        return None
    with contextlib.closing(test_env.given(**env_args)()) as env:
        return test_env.given(split="unseen") if has_unseen_split(env) else None


def _first_prompts(factory: EnvFactory) -> list[str]:
    with contextlib.closing(factory()) as env:
        return [env.reset(seed=seed)[0] for seed in range(3)]


class ValidationTasks:
    """A sample of the training split that is not trained on. It does not depend on the run's seed."""

    def __init__(self, env: EnvFactory, settings: TrainSettings) -> None:
        self.out_of = env.count_tasks()
        if self.out_of == 1:
            raise InputError(f"{env.name} has one training task, so none is left to validate on.")
        size = settings.validation_episodes
        if self.out_of:
            size = min(size, max(1, self.out_of // 5))
        count = min(size + _OTHERS_COMPARED, self.out_of or size + _OTHERS_COMPARED)
        drawn = Random(0).sample(assignments(self.out_of, _VALIDATION_SEED, count, samples=1), count)
        self.work = drawn[:size]
        self.numbers = frozenset(each.task for each in self.work if each.task is not None)
        episodes = opened(env, [(each.task, each.seed) for each in drawn], settings.step_timeout)
        keys = [episode.task_key for episode in episodes]
        prompts = [episode.turns[0].observation if episode.turns else None for episode in episodes]
        # To withhold a task that keeps coming up, as in a guessing game, could leave none to train on.
        self.keys = set(keys[:size]) - {None, *keys[size:]}
        self.prompts = set(prompts[:size]) - {None, *prompts[size:]}
        if not self.out_of and not self.keys.issuperset(keys[:size]):
            _log.warning(f"The tasks of {env.name} repeat, so some validation tasks are also trained on.")

    def holds(self, episode: Episode) -> bool:
        """A dreamed or recorded episode is known only by its prompt."""
        return episode.task_key in self.keys or any(t.observation in self.prompts for t in episode.turns[:1])


def check_unchanged(envs: Sequence[EnvFactory], memory: dict[str, Any], run: Path, timeout: float) -> None:
    """Refuse to resume on other tasks. A user's environment may hold them anywhere, so some are opened."""
    noted = memory.setdefault("task_keys", {})
    for number, env in enumerate(envs):
        if is_bundled(env):
            continue
        count = env.count_tasks()
        work = assignments(count, 0, min(count or _ENDLESS_TASKS_CHECKED, _TASKS_CHECKED), samples=1)
        places = [(each.task, each.seed) for each in work]
        if (keys := noted.get(str(number))) is None:
            noted[str(number)] = [episode.task_key for episode in opened(env, places, timeout)]
        elif have_changed(env, {p: key for p, key in zip(places, keys, strict=True) if key}, timeout):
            raise changed(f"A task of {env.name}", run)
