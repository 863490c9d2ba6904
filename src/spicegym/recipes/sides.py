"""An environment's training side, and its held-out one."""

import contextlib
import logging

from spicegym.env import split_of
from spicegym.episode import refuse_held_out
from spicegym.factory import EnvFactory
from spicegym.recipes.settings import TrainSettings
from spicegym.tasks import NoSplitError

_log = logging.getLogger("spicegym")


def sides_of(
    env: EnvFactory, settings: TrainSettings, plays: bool = True
) -> tuple[EnvFactory, EnvFactory | None]:
    """The environment to train on, and the one to evaluate on, if any. Both are tried now, to fail early.

    Unless the recipe `plays` them, they need not be able to start an episode.
    """
    split = env.arguments.get("split", "train")
    train_env, test_env = env.given(split=split), env.given(split="test")
    try:
        with contextlib.closing(train_env()) as opened:
            refuse_held_out([split, split_of(opened)], f"The tasks of {env.name}", allow_all=True)
    except NoSplitError:
        if "split" in env.arguments:
            raise
        _log.warning("There is only one document, so all of it is trained on and nothing is held out.")
        return env.given(split="all"), None
    if not settings.eval_episodes:
        return train_env, None
    if split != "train":
        _log.warning(f"With split={split} nothing is held out, so the run is not evaluated.")
        return train_env, None
    if not env.accepts("split") or (plays and _first_prompts(train_env) == _first_prompts(test_env)):
        _log.warning(f"{env.name} has no test split. It is evaluated on new seeds, not on held-out tasks.")
    return train_env, test_env


def _first_prompts(factory: EnvFactory) -> list[str]:
    with contextlib.closing(factory()) as env:
        return [env.reset(seed=seed)[0] for seed in range(3)]
