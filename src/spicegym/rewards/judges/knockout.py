"""The best of many replies, by a judge that sees a few at a time."""

from collections.abc import Sequence
from random import Random

from spicegym.concurrency import gather
from spicegym.model import Model
from spicegym.rewards.judges.judge import Judge, UnreadableJudgeError
from spicegym.seeds import derive_seed

_AT_ONCE, _TRIES = 3, 5


async def knockout(model: Model, task: str, replies: Sequence[str], reference: str, seed: int) -> int | None:
    """The winner's index. If a heat has no readable verdict there is none, or an unread reply could win."""

    async def heat(entrants: Sequence[int]) -> int | None:
        if len(entrants) == 1:
            return entrants[0]
        for judge in (Judge(model), Judge(model, votes=_TRIES - 1)):
            try:
                shown = [[replies[index]] for index in entrants]
                scores = await judge.scores(task, shown, reference, derive_seed(seed, *entrants))
            except UnreadableJudgeError:
                continue
            return entrants[scores.index(max(scores))]
        return None

    left = list(range(len(replies)))
    Random(seed).shuffle(left)
    while len(left) > 1:
        winners = await gather(heat(left[at : at + _AT_ONCE]) for at in range(0, len(left), _AT_ONCE))
        if None in winners:
            return None
        left = [winner for winner in winners if winner is not None]
    return left[0] if left else None
