"""Asking a model for a judgment."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import TypeVar

from spicegym.arguments import check_whole
from spicegym.concurrency import gather
from spicegym.errors import ContextOverflowError, InfrastructureError
from spicegym.llm.specs import ModelSource, load_shared
from spicegym.model import Request
from spicegym.rewards.judges.prompts import LABELS, Exchange, fills, is_silent, judge_prompt, shown_actions
from spicegym.rewards.judges.verdicts import TOP_SCORE, read_rightness, read_score, read_scores
from spicegym.seeds import derive_seed

T = TypeVar("T")


class UnreadableJudgeError(InfrastructureError):
    """The judge replied, but gave no verdict."""


class Judge:
    """Its results are from 0 to 1. One vote is greedy; several are sampled, and the readable ones count."""

    def __init__(self, model: ModelSource, votes: int = 1) -> None:
        self._votes = check_whole("votes", votes, least=1)
        self._model = load_shared(model)

    async def rightness(self, task: str, reply: Exchange, reference: str, seed: int) -> float:
        """1 if most votes find the reply right, and a half if they tie."""
        votes = await self._ask("right-wrong", task, [reply], reference, seed, read_rightness)
        return 0.5 if votes and 2 * sum(votes) == len(votes) else float(2 * sum(votes) > len(votes))

    async def score(self, task: str, reply: Exchange, reference: str, seed: int) -> float:
        return (
            fmean(await self._ask("pointwise", task, [reply], reference, seed, read_score) or [0]) / TOP_SCORE
        )

    async def scores(self, task: str, replies: Sequence[Exchange], reference: str, seed: int) -> list[float]:
        """Of several replies, which the judge sees together."""
        labels = LABELS[: len(replies)]
        votes = await self._ask(
            "scores", task, replies, reference, seed, lambda text: read_scores(text, labels)
        )
        return [
            0.0 if is_silent(reply) else fmean([vote[index] for vote in votes] or [0]) / TOP_SCORE
            for index, reply in enumerate(replies)
        ]

    async def _ask(
        self,
        mode: str,
        task: str,
        replies: Sequence[Exchange],
        reference: str,
        seed: int,
        read: Callable[[str], T | None],
    ) -> list[T]:
        """No votes, if the policy left nothing to judge or too much."""
        if all(map(is_silent, replies)):
            return []
        prompt, model = judge_prompt(mode, task, replies, reference), self._model
        sampling = model.sampling.at(0.0 if self._votes == 1 else 1.0)
        messages = [{"role": "user", "content": prompt}]
        try:
            judgments = await gather(
                model.reply(Request(messages, sampling, derive_seed(seed, vote)))
                for vote in range(self._votes)
            )
        except ContextOverflowError as error:
            if len(replies) == 1 and fills(shown_actions(replies[0]), prompt):
                return []
            raise UnreadableJudgeError(f"The judge {model.name} has too small a context: {error}") from error
        votes = [vote for each in judgments if not each.cut_off and (vote := read(each.text)) is not None]
        if not votes:
            cause = "was cut off" if judgments[0].cut_off else "did not give one verdict"
            raise UnreadableJudgeError(f"The judge {model.name} {cause}: {judgments[0].text[-120:]!r}")
        return votes
