"""Opening tasks without playing them, to see what they are."""

from collections.abc import Sequence

from spicegym.agents.rollout.driver import Driver
from spicegym.concurrency import run_sync
from spicegym.env import task_key
from spicegym.episode import Episode, Turn
from spicegym.errors import InputError
from spicegym.factory import EnvFactory

_SECOND_LOOKS = 3
Place = tuple[int | None, int]
"""A task and a seed."""


def opened(factory: EnvFactory, places: Sequence[Place], timeout: float) -> list[Episode]:
    """For each place, an episode that has only its prompt. One that failed to open has no turn."""

    async def open_all() -> list[Episode]:
        episodes, env = [Episode(task=task, seed=seed) for task, seed in places], None
        try:
            for episode, (task, seed) in zip(episodes, places, strict=True):
                env = env or await Driver.open(factory, timeout)
                try:
                    prompt, _ = await env.reset(seed, task, {})
                except InputError:
                    raise
                except Exception:  # Playing it will retry, and report what lasts.
                    env.close()
                    env = None
                else:
                    episode.turns, episode.split = [Turn(prompt, "", 0.0)], env.split
                    episode.task_key = task_key(env.env, prompt)
        finally:
            if env:
                env.close(wait=5)
        return episodes

    return run_sync(open_all())


def have_changed(factory: EnvFactory, keys: dict[Place, int], timeout: float) -> bool:
    """Whether any place now opens another task. An environment that ignores its seed cannot be told."""

    def differing(places: Sequence[Place]) -> dict[Place, int]:
        now = zip(places, opened(factory, places, timeout), strict=True)
        return {place: e.task_key for place, e in now if e.task_key and e.task_key != keys[place]}

    found = differing(list(keys))
    return bool(found) and all(differing(list(found)) == found for _ in range(_SECOND_LOOKS))


def is_bundled(factory: EnvFactory) -> bool:
    """Its tasks follow from its arguments, and from the files that those name."""
    inner = factory.arguments.get("env")
    wraps_own = callable(inner) or ":" in str(inner)
    return getattr(factory.creator, "__module__", "").startswith("spicegym.") and not wraps_own
