"""A judge that sees a group's replies side by side, as in RLLM (arXiv:2603.18886)."""

from collections.abc import Sequence
from random import Random

from spicegym.concurrency import gather
from spicegym.envs.composed.attempts import Attempt
from spicegym.envs.composed.judged import TRUE_REWARD
from spicegym.episode import Group, scored
from spicegym.errors import InfrastructureError
from spicegym.rewards.formulas import Matching, matchups, mean_scores
from spicegym.rewards.judges.judge import Judge, UnreadableJudgeError
from spicegym.rewards.judges.prompts import Exchange
from spicegym.seeds import derive_seed


async def rejudge(group: Group, judge: Judge, matching: Matching, reference: bool) -> None:
    """Make each episode's reward the mean of its scores. One that got no readable score becomes an error."""
    if not (kept := scored(group)):
        return
    task, answer = kept[0].turns[0].observation, kept[0].hidden if reference else ""
    replies = [Attempt.of(episode).exchange for episode in kept]
    seed = derive_seed(kept[0].group, kept[0].seed)
    calls, causes = await side_by_side(judge, task, replies, answer, matching, seed)
    for episode, score in zip(kept, mean_scores(len(kept), calls), strict=True):
        if score is None:
            episode.error = causes[-1]
            continue
        episode.info[TRUE_REWARD] = episode.reward
        for turn in episode.turns:
            turn.reward = score if turn is episode.turns[-1] else 0.0


def stop_if_unranked(entrants: Group, max_error_rate: float) -> None:
    """The runner has applied its limit by the time that a judge's failures make errors of `entrants`."""
    causes = [episode.error for episode in entrants if episode.error]
    if len(causes) > max_error_rate * len(entrants):
        raise InfrastructureError(f"Stopped: {len(causes)} replies went unranked. {causes[-1]}")


async def side_by_side(
    judge: Judge, task: str, replies: Sequence[Exchange], reference: str, matching: Matching, seed: int
) -> tuple[dict[tuple[int, ...], list[float]], list[str]]:
    """The scores of each call that could be read, by the replies in it, and the cause for each other."""
    calls: dict[tuple[int, ...], list[float]] = {}
    causes: list[str] = []

    async def compare(members: tuple[int, ...]) -> None:
        try:
            calls[members] = await judge.scores(task, [replies[i] for i in members], reference, seed)
        except UnreadableJudgeError as error:
            causes.append(f"{type(error).__name__}: {error}")

    await gather(map(compare, dict.fromkeys(matchups(len(replies), matching, Random(seed)))))
    return dict(sorted(calls.items())), causes
