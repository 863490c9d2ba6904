"""The replay buffer's speed: `python -m experiments.replay`."""

import random
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median, quantiles

from experiments.measuring import timed
from spicegym.episode import Episode, Turn
from spicegym.world_models import ReplayBuffer
from spicegym.world_models.real import record
from spicegym.world_models.transitions import transitions_of

_TRANSITIONS = 100_000
_QUERY_EPISODES = 40


def shop_episodes(count: int, split: str) -> list[Episode]:
    return record("Shop-v0", count, env_args={"level": 3, "split": split})


def distinct_episodes(count: int, seed: int) -> list[Episode]:
    """A hard case for the index: no text recurs, and a page's 40 words follow Zipf's law."""
    dice, vocabulary = random.Random(seed), [f"w{rank}" for rank in range(1, 5001)]
    stream = iter(dice.choices(vocabulary, [1 / rank for rank in range(1, 5001)], k=count * 5 * 46))

    def text(length: int) -> str:
        return " ".join(next(stream) for _ in range(length))

    return [Episode(turns=[Turn(text(40), text(6), 0.0) for _ in range(5)]) for _ in range(count)]


def time_search(name: str, stored: Sequence[Episode], asked: Sequence[Episode]) -> ReplayBuffer:
    queries = [step.situation for episode in asked for step in transitions_of(episode)]
    started = time.perf_counter()
    buffer = ReplayBuffer(stored)
    buffer.search(queries[0])
    built = time.perf_counter() - started
    times = [1000 * timed(buffer.search, query)[0] for query in queries]
    slow = quantiles(times, n=100, method="inclusive")[-1]
    print(
        f"{name}: {len(buffer):,} transitions indexed in {built:.1f} s; {len(times)} searches, "
        f"median {median(times):.1f} ms, 99th percentile {slow:.1f} ms"
    )
    return buffer


def check_reopening(buffer: ReplayBuffer) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "replay.jsonl.gz"
        buffer.save(path)
        whole = list(ReplayBuffer.load(path)) == list(buffer)
        print(f"  saved in {path.stat().st_size / 1e6:.1f} MB; reopened {'whole' if whole else 'CHANGED'}")


def main() -> None:
    episodes, steps = [], 0
    for episode in shop_episodes(_TRANSITIONS // 5, "train"):
        if steps < _TRANSITIONS:
            episodes.append(episode)
            steps += len(episode.turns)
    check_reopening(time_search("Shop-v0, level 3", episodes, shop_episodes(_QUERY_EPISODES, "test")))
    time_search(
        "no text recurs", distinct_episodes(_TRANSITIONS // 5, 0), distinct_episodes(_QUERY_EPISODES, 1)
    )


if __name__ == "__main__":
    main()
