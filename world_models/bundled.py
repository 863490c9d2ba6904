"""The recording that `DreamGym-v0` uses by default. `python -m spicegym.world_models.bundled` remakes it.

It is a file because a dream may not step the real environment, even to make one.
"""

from spicegym.env import task_count
from spicegym.factory import EnvFactory
from spicegym.world_models.buffer import ReplayBuffer
from spicegym.world_models.env import BUNDLED_ENV, BUNDLED_EXPERIENCE
from spicegym.world_models.real import record


def make() -> ReplayBuffer:
    """Each training task twice: by the expert, and with mistakes."""
    with EnvFactory(BUNDLED_ENV)() as shop:
        tasks = task_count(shop)
    assert tasks
    return ReplayBuffer(
        [*record(BUNDLED_ENV, tasks, noise=0), *record(BUNDLED_ENV, tasks, noise=0.5, seed=1)]
    )


if __name__ == "__main__":
    make().save(BUNDLED_EXPERIENCE)
