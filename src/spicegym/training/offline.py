"""Episodes that one stage plays and later ones learn from."""

import itertools
import logging
import math
import os
from collections.abc import Sequence
from pathlib import Path
from random import Random
from typing import Any

from spicegym.agents.learners.learner import Learner
from spicegym.agents.rollout.runner import Runner
from spicegym.episode import Group, scored
from spicegym.errors import ContextOverflowError, InputError
from spicegym.runs.codec import pack_group, read_records, unpack_group
from spicegym.seeds import derive_seed
from spicegym.training.loop import Collect, Training

SAMPLED, COLLECTED, HELD_OUT = "sampled.jsonl", "collected.jsonl", "held_out.jsonl"
RECORDINGS = (COLLECTED, HELD_OUT)
_log = logging.getLogger("spicegym")


class EpisodeFile:
    """Groups of episodes in a file of the run. It holds exactly what the checkpoint knows of."""

    def __init__(self, training: Training, name: str) -> None:
        self._training, self._name, self._path = training, name, training.folder.path / name
        self._sizes = training.position.memory.setdefault("file_sizes", {})
        training.world.on_leader(self._cut_to_checkpoint)

    def append(self, groups: Sequence[Group]) -> Sequence[Group]:
        def write() -> int:
            self._training.folder.append(self._name, map(pack_group, filter(None, map(scored, groups))))
            return self._path.stat().st_size

        self._sizes[self._name] = self._training.world.on_leader(write)
        return groups

    def read(self, as_sampled: bool = False) -> list[Group]:
        return read_groups(self._training, self._path, as_sampled) if self._name in self._sizes else []

    def _cut_to_checkpoint(self) -> None:
        size, known = self._path.stat().st_size if self._path.exists() else 0, self._sizes.get(self._name, 0)
        if size < known:
            raise InputError(f"{self._path} has lost part of its episodes. Put it back, or start a new run.")
        if size:
            os.truncate(self._path, known)


def read_groups(training: Training, path: Path, as_sampled: bool = False) -> list[Group]:
    """A file that `gather` wrote, as if the run's model had just played it, or else with its own numbers."""
    sampler, version = training.model.identity, None if as_sampled else training.model.version
    groups = training.world.on_leader(
        lambda: [unpack_group(*line, sampler, version) for line in read_records(path, whole=True)]
    )
    for episode in itertools.chain.from_iterable(groups):
        episode.sampling = training.settings.sampling()
    return groups


def gather(
    training: Training, stage: str, file: str, steps: int, collect: Collect, *, logged: bool = True
) -> list[Group]:
    """A stage that learns nothing, and keeps what it plays in `file`. `logged` adds it to episodes.jsonl."""
    kept = EpisodeFile(training, file)
    training.stage(stage, steps, None, lambda step: kept.append(collect(step)), logged=logged)
    return kept.read()


def record(
    training: Training, tasks: int, test_tasks: int, attempts: int, player: str | None = None
) -> tuple[list[Group], list[Group]]:
    """A group of `attempts` at each of some tasks: to learn from, and on the test split."""
    at_once = tasks_at_once(training, attempts)

    def play(stage: str, file: str, runner: Runner, tasks: int) -> list[Group]:
        def batch(step: int) -> list[Group]:
            runner.groups_drawn, count = step * at_once, min(at_once, tasks - step * at_once)
            return runner.collect(count, attempts)[:count]

        return gather(training, stage, file, math.ceil(tasks / at_once), batch, logged=file == COLLECTED)

    groups = play("collect", COLLECTED, training.runner("collect", player), tasks)
    if training.test_env is None or not test_tasks:
        return groups, []
    with training.shared_runner(training.test_env, player or training.model, {}, seed=0) as runner:
        return groups, play("held-out", HELD_OUT, runner, test_tasks)


def tasks_at_once(training: Training, replies: int) -> int:
    """How many tasks or turns a step takes. A resumed run keeps its steps, whatever its `concurrency`."""
    concurrency: int = training.position.memory.setdefault("concurrency", training.settings.concurrency)
    return max(1, concurrency // replies)


def played_in_blocks(training: Training, collect: Collect, size: int, steps: int) -> Collect:
    """`collect`, but the weights that start a block of `size` steps play all of it. 0 is one block.

    The steps that are waiting are kept in a file, so a run resumes in the middle of a block.
    """
    if size == 1:
        return collect
    kept, memory = EpisodeFile(training, SAMPLED), training.position.memory
    waiting: dict[int, Sequence[Group]] = {}
    if block := memory.get("block"):
        groups = kept.read(as_sampled=True)
        for step, count in reversed(block):
            waiting[step] = [groups.pop() for _ in range(count)][::-1]

    def take(step: int) -> Sequence[Group]:
        if step not in waiting:
            end = min(steps, (step // size + 1) * size) if size else steps
            played = {later: _unless_too_long(collect, later, end - step) for later in range(step, end)}
            waiting.update({later: kept.append(groups) for later, groups in played.items()})
            memory["block"] = [(later, sum(map(bool, map(scored, played[later])))) for later in played]
        return waiting.pop(step)

    return take


def _unless_too_long(collect: Collect, step: int, steps: int) -> Sequence[Group]:
    """One step whose prompts are all past the context must not cost the rest of its block."""
    try:
        return collect(step)
    except ContextOverflowError as error:
        if steps == 1:
            raise
        _log.warning(f"A step was skipped. {error}")
        return []


def learn_from(
    training: Training,
    stage: str,
    steps: int,
    learner: Learner,
    groups: Sequence[Group],
    size: int,
    **options: Any,
) -> None:
    """A stage that takes `size` of `groups` a step, in a new order each epoch. `options` are the stage's."""
    size = min(size, len(groups))

    def replay(step: int) -> list[Group]:
        epoch, place = divmod(step * size, len(groups))
        seeds = (derive_seed(training.settings.seed, stage, later) for later in (epoch, epoch + 1))
        order = itertools.chain.from_iterable(Random(seed).sample(groups, len(groups)) for seed in seeds)
        return list(itertools.islice(order, place, place + size))

    training.stage(
        stage, steps, learner, replay, describe=lambda _: {"sampled_tokens": 0}, logged=False, **options
    )
