"""Agents that draw several replies a turn and make one of them: by vote, reward model, review or critic."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from random import Random
from typing import TYPE_CHECKING

from spicegym.arguments import check_whole
from spicegym.concurrency import Batcher, Worker, gather
from spicegym.envs.composed.pools import aggregation_prompt, listing
from spicegym.llm.small_models import Scorer
from spicegym.llm.specs import ModelSource, load
from spicegym.model import Model, Reply, Request, Usage
from spicegym.rewards.votes import answer_classes, answer_of
from spicegym.seeds import derive_seed

if TYPE_CHECKING:  # It needs torch.
    from spicegym.agents.learners.critic import Critic


def candidate_requests(request: Request, count: int) -> list[Request]:
    """The request itself, then others. If it is greedy, they are drawn at temperature 1."""
    varied = replace(
        request, sampling=replace(request.sampling, temperature=request.sampling.temperature or 1.0)
    )
    return [request, *(replace(varied, seed=derive_seed(request.seed, "other", n)) for n in range(1, count))]


class _Pooling(Model):
    """Its reply's `usage` counts every call that went into it."""

    def __init__(self, model: Model, count: int) -> None:
        self._model, self._count = model, check_whole("candidates", count, least=2)
        self.name, self.trained_on = model.name, model.trained_on

    async def reply(self, request: Request) -> Reply:
        calls = await gather(map(self._model.reply, candidate_requests(request, self._count)))
        chosen = await self._choose(request, calls)
        return replace(chosen, tokens=None, usage=_total_usage(calls))

    @abstractmethod
    async def _choose(self, request: Request, calls: list[Reply]) -> Reply:
        """`calls` holds the candidates. Add any further replies to it."""

    def close(self) -> None:
        self._model.close()


class Vote(_Pooling):
    """Plays the commonest answer, in any notation. The earliest wins a tie."""

    def __init__(self, model: Model, count: int) -> None:
        super().__init__(model, count)
        self._grading = Worker()

    async def _choose(self, request: Request, calls: list[Reply]) -> Reply:
        classes = await self._grading.call(lambda: answer_classes([answer_of(each.action) for each in calls]))
        return calls[classes[0][0] if classes else 0]


class BestScored(_Pooling):
    """Plays the reply that a reward model scores highest."""

    def __init__(self, model: Model, count: int, scorer: Scorer) -> None:
        super().__init__(model, count)
        self._scorer = scorer

    async def _choose(self, request: Request, calls: list[Reply]) -> Reply:
        prompt = "\n\n".join(message["content"] for message in request.messages)
        scores = await gather(self._scorer.score(prompt, each.action) for each in calls)
        return calls[scores.index(max(scores))]


class Aggregated(_Pooling):
    """Plays `aggregator`'s review of the pool. Each round but the last writes a new pool of reviews."""

    def __init__(self, model: Model, count: int, aggregator: Model, rounds: int = 1) -> None:
        super().__init__(model, count)
        self._aggregator, self._rounds = aggregator, check_whole("rounds", rounds, least=1)

    async def _choose(self, request: Request, calls: list[Reply]) -> Reply:
        pool = list(calls)
        for number in range(1, self._rounds + 1):
            seeded = replace(request, seed=derive_seed(request.seed, "round", number))
            requests = candidate_requests(seeded, 1 if number == self._rounds else self._count)
            pool = await gather([self._aggregator.reply(_reviewing(each, pool)) for each in requests])
            calls += pool
        return pool[0]

    def close(self) -> None:
        super().close()
        self._aggregator.close()


def _reviewing(request: Request, pool: Sequence[Reply]) -> Request:
    *earlier, last = request.messages
    listed = listing([[each.action] for each in Random(request.seed).sample(pool, len(pool))])
    review = {**last, "content": aggregation_prompt(last["content"], listed)}
    return replace(request, messages=(*earlier, review), previous=None)


def _total_usage(replies: Sequence[Reply]) -> Usage | None:
    counts = [Usage(len(r.tokens.prompt), len(r.tokens.reply)) if r.tokens else r.usage for r in replies]
    known = [count for count in counts if count]
    if len(known) < len(counts):
        return None
    return Usage(sum(count.prompt for count in known), sum(count.sampled for count in known))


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
        """The candidate that is rated highest."""
        return max(await self.candidates(request), key=lambda rated: rated[1])[0]

    async def candidates(self, request: Request) -> Rated:
        """The model's own reply, then others."""
        replies = await gather(
            map(self._model.reply, candidate_requests(replace(request, hidden=""), self._count))
        )
        return await self._batcher.submit((request, replies))

    def close(self) -> None:
        """Close the model."""
        self._model.close()

    def _rate(self, jobs: list[tuple[Request, list[Reply]]]) -> Iterator[list[tuple[int, Rated]]]:
        ratings = iter(self._critic.score_replies([(asked, r) for asked, replies in jobs for r in replies]))
        yield [(index, [(r, next(ratings)) for r in replies]) for index, (_, replies) in enumerate(jobs)]
