"""Episodes that one stage plays and later ones learn from."""

import itertools
import logging
from collections.abc import Callable, Sequence
from random import Random

from spicegym.agents.learners.learner import Learner
from spicegym.episode import Episode, Group, scored
from spicegym.errors import ContextOverflowError
from spicegym.recipes.collecting import Collect
from spicegym.recipes.episode_file import EpisodeFile
from spicegym.recipes.training import Training
from spicegym.seeds import derive_seed

SAMPLED = "sampled.jsonl"
_log = logging.getLogger("spicegym")


def gather(
    training: Training, stage: str, file: str, steps: int, collect: Collect, *, logged: bool = True
) -> list[Group]:
    """A stage that learns nothing, and keeps what it plays in `file`. `logged` adds it to episodes.jsonl."""
    kept = EpisodeFile(training, file)
    training.stage(stage, steps, None, lambda step: kept.append(collect(step)), logged=logged)
    return kept.read()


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
    keep: Callable[[Episode], bool] = lambda episode: True,
    *,
    size: int,
    anneal: bool = False,
) -> None:
    """A stage that takes `size` of `groups` a step, in a new order each time round.

    With `anneal` the rate falls evenly, so that the last few groups do not decide the result.
    """
    size, (rates,) = min(size, len(groups)), learner.optimizer.param_groups
    peak = rates["lr"]

    def replay(step: int) -> list[Group]:
        rates["lr"] = peak * (1 - anneal * step / steps)
        epoch, place = divmod(step * size, len(groups))
        seeds = (derive_seed(training.settings.seed, stage, later) for later in (epoch, epoch + 1))
        order = itertools.chain.from_iterable(Random(seed).sample(groups, len(groups)) for seed in seeds)
        return list(itertools.islice(order, place, place + size))

    training.stage(
        stage, steps, learner, replay, keep=keep, describe=lambda _: {"sampled_tokens": 0}, logged=False
    )
