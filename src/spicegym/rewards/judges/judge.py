"""The one client of judge models: it sends a prompt, takes votes and parses the verdicts.

A reply with no verdict is an error, never a score. The runner then retries the episode.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from random import Random
from statistics import fmean
from typing import TypeVar

from spicegym.arguments import check_whole
from spicegym.concurrency import gather
from spicegym.errors import ContextOverflowError, InfrastructureError
from spicegym.llm.specs import ModelSource, load_shared
from spicegym.model import Model, Reply, Request, in_turns
from spicegym.rewards.judges import prompts
from spicegym.rewards.judges.prompts import TOP_SCORE, Exchange, is_silent
from spicegym.seeds import derive_seed

T = TypeVar("T")
Parser = Callable[[str], T | None]
"""From a judge's reply to its verdict, or to None if it has none."""


class UnreadableJudgeError(InfrastructureError):
    """The judge replied, but gave no verdict."""


class Judge:
    """Its scores are from 0 to 1. One vote is greedy; several are sampled, and the readable ones count."""

    def __init__(self, model: ModelSource, votes: int = 1) -> None:
        self._votes = check_whole("votes", votes, least=1)
        self._model = load_shared(model)

    async def ask(self, prompt: str, parse: Parser[T], *seeds: int) -> list[T]:
        """A vote for each seed. There is at least one verdict."""
        sampling = self._model.sampling.at(0.0 if len(seeds) == 1 else 1.0)
        replies = await gather(self._model.reply(Request(in_turns(prompt), sampling, seed)) for seed in seeds)
        parsed = (parse(reply.text) for reply in replies if not reply.cut_off)
        if verdicts := [verdict for verdict in parsed if verdict is not None]:
            return verdicts
        if replies[0].cut_off:
            cause = "was cut off, so there is no verdict"
        else:
            cause = "did not give one verdict. It wrote no verdict in the form asked for, or several"
        raise UnreadableJudgeError(f"The judge {self._model.name} {cause}: {replies[0].text[-120:]!r}")

    async def yes_or_no(
        self, seed: int, asked: str, written: Mapping[str, str], /, **given: str
    ) -> bool | None:
        """One greedy vote. `written` is the policy's text and `given` is ours, by name.

        None if the policy's text overflows the judge's context.
        """
        written = {name: prompts.without_verdicts(text) for name, text in written.items()}
        prompt = prompts.yes_or_no_prompt(asked, given | written)
        verdicts = await self._ask_about(written.values(), prompt, prompts.read_yes_or_no, [seed])
        return verdicts[0] if verdicts else None

    async def says_yes(self, seed: int, asked: str, written: Mapping[str, str], /, **given: str) -> bool:
        return bool(await self.yes_or_no(seed, asked, written, **given))

    async def rightness(self, task: str, reply: Exchange, reference: str, seed: int) -> float:
        """1 if most votes find the reply right, and a half if they tie."""
        votes = await self._grade("right-wrong", task, [reply], reference, seed, prompts.read_rightness)
        return 0.5 if votes and 2 * sum(votes) == len(votes) else float(2 * sum(votes) > len(votes))

    async def score(self, task: str, reply: Exchange, reference: str, seed: int) -> float:
        votes = await self._grade("pointwise", task, [reply], reference, seed, prompts.read_score)
        return fmean(votes or [0]) / TOP_SCORE

    async def scores(self, task: str, replies: Sequence[Exchange], reference: str, seed: int) -> list[float]:
        """Of several replies, which the judge sees together."""
        parse = partial(prompts.read_scores, labels=prompts.LABELS[: len(replies)])
        votes = await self._grade("scores", task, replies, reference, seed, parse)
        return [
            0.0 if is_silent(reply) else fmean([vote[index] for vote in votes] or [0]) / TOP_SCORE
            for index, reply in enumerate(replies)
        ]

    async def _grade(
        self, mode: str, task: str, replies: Sequence[Exchange], reference: str, seed: int, parse: Parser[T]
    ) -> list[T]:
        """No votes, if the policy left nothing to judge or too much."""
        if all(map(is_silent, replies)):
            return []
        # Of several replies, no single one can be blamed for an overflow.
        written = prompts.shown_actions(replies[0]) if len(replies) == 1 else []
        seeds = [derive_seed(seed, vote) for vote in range(self._votes)]
        return await self._ask_about(
            written, prompts.judge_prompt(mode, task, replies, reference), parse, seeds
        )

    async def _ask_about(
        self, written: Iterable[str], prompt: str, parse: Parser[T], seeds: Sequence[int]
    ) -> list[T]:
        """No votes, if the prompt overflows and most of it is what the policy has `written`."""
        try:
            return await self.ask(prompt, parse, *seeds)
        except ContextOverflowError as error:
            if 2 * sum(len(prompts.quoted(text)) for text in written) > len(prompt):
                return []
            message = f"The judge {self._model.name} has too small a context: {error}"
            raise UnreadableJudgeError(message) from error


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


async def greedy_reply(model: Model, prompt: str, seed: int) -> Reply:
    return await model.reply(Request(in_turns(prompt), model.sampling.at(0.0), seed))
