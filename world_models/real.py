"""Playing the real environment: to record experience, and to check a dream against it."""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from random import Random
from typing import Any

from spicegym.arguments import check_number, check_whole
from spicegym.env import Env, TextEnv, legal_actions_of, split_of, task_count, text_start, turn_limit
from spicegym.episode import Episode, Turn
from spicegym.errors import InputError
from spicegym.factory import EnvFactory, EnvSource
from spicegym.seeds import derive_seed

_PROMPTS_IF_ENDLESS = 1000


def record(
    env: EnvSource,
    episodes: int,
    *,
    env_args: Mapping[str, Any] | None = None,
    noise: float = 0.5,
    seed: int = 0,
) -> list[Episode]:
    """Play the expert, but mostly at random in a share `noise` of episodes, since a model must see mistakes.

    A random action is a legal one, or what the expert did at that turn of another task.
    """
    check_whole("episodes", episodes, least=1)
    check_number("noise", noise, most=1)
    rng, expert_took = Random(derive_seed("record", seed)), defaultdict[int, list[str]](list)
    with contextlib.closing(_open(env, env_args, "train")) as real:

        def choose(randomness: float, turn: int, legal: tuple[str, ...]) -> str:
            pools = [pool for pool in (legal, expert_took[turn]) if pool]
            if rng.random() < randomness and pools:
                return rng.choice(rng.choice(pools))
            if not hasattr(real.unwrapped, "expert_action"):
                at_random = "use noise=1, or " if legal else ""
                raise InputError(f"This environment has no expert, so {at_random}record a model's episodes.")
            expert_took[turn].append(real.unwrapped.expert_action())
            return expert_took[turn][-1]

        count, played = task_count(real), []
        order = rng.sample(range(count), min(count, episodes)) if count else []
        for number in range(episodes):
            episode = Episode(str(number), task=order[number % len(order)] if order else None)
            episode.seed, episode.split = rng.getrandbits(31), (env_args or {}).get("split")
            policy = functools.partial(choose, (1 + noise) / 2 if rng.random() < noise else 0.0)
            played.append(_play(real, episode, _reset(real, episode.seed, episode.task), policy))
    return played


def replay(
    env: EnvSource, episodes: Iterable[Episode], *, env_args: Mapping[str, Any] | None = None
) -> list[Episode | None]:
    """What each dreamed episode's actions really earn. None if its task is not real, or it failed."""
    with contextlib.closing(_open(env, env_args, "train")) as real:
        return [_replayed(real, episode) for episode in episodes]


def prompts_of(env: EnvSource, *, env_args: Mapping[str, Any] | None = None) -> list[str]:
    """The first observation of each test task, or of the first 1,000 if they have no end."""
    with contextlib.closing(_open(env, env_args, "test")) as real:
        count = task_count(real)
        return [_reset(real, task, task if count else None) for task in range(count or _PROMPTS_IF_ENDLESS)]


def open_plain_task(real: Env, task: int) -> str:
    """A plain environment's generator cannot be set, so in a dream the task's number is also its seed."""
    return _reset(real, task, task if task_count(real) else None)


def _open(env: EnvSource, arguments: Mapping[str, Any] | None, split: str) -> Env:
    factory = EnvFactory(env, arguments)
    return factory.given(split=factory.arguments.get("split", split))()


def _reset(real: Env, seed: int | None, task: int | None) -> str:
    return text_start(
        real.reset(seed=seed) if task is None else real.reset(seed=seed, options={"task": task})
    )[0]


def _replayed(real: Env, dreamed: Episode) -> Episode | None:
    count, task = task_count(real), dreamed.task
    if dreamed.error is not None or not dreamed.turns or task is None or (count and task >= count):
        return None
    if isinstance(real.unwrapped, TextEnv):
        prompt = _reset(real, dreamed.seed, task if count else None)
    else:
        prompt = open_plain_task(real, task)
    if prompt != dreamed.turns[0].observation:
        return None
    episode = Episode(dreamed.group, task=task, seed=dreamed.seed, split=dreamed.split)
    return _play(real, episode, prompt, lambda turn, _: dreamed.turns[turn].action, len(dreamed.turns))


def _play(
    real: Env,
    episode: Episode,
    page: str,
    choose: Callable[[int, tuple[str, ...]], str],
    turns: int | None = None,
) -> Episode:
    terminated = truncated = False
    episode.split = split_of(real) or episode.split
    while not (terminated or truncated) and len(episode.turns) < (turns or turn_limit(real)):
        legal = legal_actions_of(real)
        action = choose(len(episode.turns), legal)
        following, reward, terminated, truncated, info = real.step(action)
        episode.turns.append(Turn(page, action, float(reward), legal_actions=legal))
        page, episode.info = following, dict(info)
    if isinstance(real.unwrapped, TextEnv):
        episode.turns[-1].reward += real.unwrapped.pay_out()
    episode.last_observation, episode.truncated = page, not terminated
    episode.info.setdefault("success", terminated and episode.reward >= 1)
    return episode
