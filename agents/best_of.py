"""Several replies to one request, rated by a critic."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from spicegym.agents.aggregation import candidate_requests
from spicegym.arguments import check_whole
from spicegym.concurrency import Batcher, gather
from spicegym.llm.specs import ModelSource, load
from spicegym.model import Model, Reply, Request

if TYPE_CHECKING:  # It needs torch.
    from spicegym.agents.learners.critic import Critic

Rated = list[tuple[Reply, float]]


class BestOfN(Model):
    """At each turn `model` draws `count` replies, and the one that `critic` rates highest is played.

    The critic reads the hidden text, so a score reached this way is not the model's alone.
    """

    reads_hidden = True

    def __init__(self, model: ModelSource, critic: "Critic", count: int) -> None:
        self._count = check_whole("count", count, least=1)
        self._model, self._critic = load(model), critic
        self._batcher = Batcher(self._rate)
        self.name, self.trained_on = self._model.name, self._model.trained_on

    async def reply(self, request: Request) -> Reply:
        return max(await self.candidates(request), key=lambda rated: rated[1])[0]

    async def candidates(self, request: Request) -> Rated:
        """The model's own reply, then others."""
        replies = await gather(
            map(self._model.reply, candidate_requests(replace(request, hidden=""), self._count))
        )
        return await self._batcher.submit((request, replies))

    def close(self) -> None:
        self._model.close()

    def _rate(self, jobs: list[tuple[Request, list[Reply]]]) -> Iterator[list[tuple[int, Rated]]]:
        ratings = iter(self._critic.score_replies([(asked, r) for asked, replies in jobs for r in replies]))
        yield [(index, [(r, next(ratings)) for r in replies]) for index, (_, replies) in enumerate(jobs)]
