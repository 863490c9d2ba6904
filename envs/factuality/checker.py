"""From a reply to counts of its claims."""

import functools
import inspect
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from spicegym.concurrency import gather
from spicegym.envs.factuality.rules import claims_in, words_support
from spicegym.envs.factuality.tasks import Question
from spicegym.envs.retrieval.library import Library
from spicegym.envs.spice.english import stems
from spicegym.errors import InfrastructureError
from spicegym.llm.hub import worker
from spicegym.model import Model
from spicegym.rewards.judges.asking import says_yes
from spicegym.rewards.thoughts import without_thinking

T = TypeVar("T")
Extractor = Callable[[str], Sequence[str] | Awaitable[Sequence[str]]]
Test = Callable[..., bool | Awaitable[bool]]

MOST_CLAIMS = 100
_FEWEST_NEW_WORDS = 2
_IS_SUPPORTED = "Does the evidence show that all of the claim is true? Use the evidence alone."
_IS_RELEVANT = "Would the claim, if it is true, help to answer the question?"
_IS_AS_GOOD = "Does the answer address the question at least as well as the reference does?"


@dataclass(frozen=True)
class Tally:
    """`supported` is `counted + off_topic + repeated`."""

    claims: int
    supported: int
    counted: int
    off_topic: int
    repeated: int
    wins: bool


@dataclass(frozen=True)
class Checker:
    """Each decision goes to its own function if there is one, else to the judge, else to the rules."""

    library: Library
    judge: Model | None
    extractor: Extractor | None
    verifier: Test | None
    relevance: Test | None
    preference: Test | None

    async def tally(self, question: Question, reply: str, seed: int) -> Tally:
        claims = await _call(self.extractor or claims_in, without_thinking(reply))
        if not isinstance(claims, list | tuple) or not all(isinstance(claim, str) for claim in claims):
            raise InfrastructureError(f"The extractor must return a list of strings, not {claims!r:.60}.")
        read = claims[:MOST_CLAIMS]
        distinct = list(dict.fromkeys(read))
        checked = dict(
            zip(distinct, await gather(self._check(question, c, seed) for c in distinct), strict=True)
        )
        supported = [(claim, *found) for claim in read if (found := checked[claim])]
        relevant = [(claim, confirmed) for claim, confirmed, is_relevant in supported if is_relevant]
        counted = _new_claims(question.text, relevant)
        # However weak the reference, an answer that is mostly padding or error does not beat it.
        wins = 0 < len(claims) <= 2 * len(counted) and await self._wins(question, " ".join(counted), seed)
        off_topic, repeated = len(supported) - len(relevant), len(relevant) - len(counted)
        return Tally(len(claims), len(supported), len(counted), off_topic, repeated, wins)

    async def _check(self, question: Question, claim: str, seed: int) -> tuple[set[str], bool] | None:
        """For a supported claim, the words that it shares with its evidence, and whether it is relevant."""
        evidence = await _call(self.library.evidence_for, claim, question.topic)
        if self.judge and not self.verifier:
            supported = await says_yes(
                self.judge, seed, _IS_SUPPORTED, {"claim": claim}, evidence=evidence.text
            )
        else:
            supported = await _decide(self.verifier or words_support, claim, evidence.text)
        if not supported:
            return None
        if self.relevance:
            relevant = await _decide(self.relevance, question.text, claim)
        elif self.judge:
            relevant = await says_yes(
                self.judge, seed, _IS_RELEVANT, {"claim": claim}, question=question.text
            )
        else:
            relevant = evidence.passage in question.topic
        return stems(claim) & stems(evidence.text), relevant

    async def _wins(self, question: Question, answer: str, seed: int) -> bool:
        asked, reference = question.text, question.reference
        if self.judge and not self.preference:
            written = {"answer": answer}
            return await says_yes(self.judge, seed, _IS_AS_GOOD, written, question=asked, reference=reference)
        return await _decide(self.preference or self._is_as_near, asked, answer, reference)

    def _is_as_near(self, question: str, answer: str, reference: str) -> bool:
        # The answer has only its new claims, so the reference is cut likewise, and ties with itself.
        kept = " ".join(_new_claims(question, [(claim, stems(claim)) for claim in claims_in(reference)]))
        return self.library.similarity(question, answer) >= self.library.similarity(
            question, kept or reference
        )


def _new_claims(question: str, claims: Sequence[tuple[str, set[str]]]) -> list[str]:
    """Each claim comes with the words that its evidence has, so no synonym or filler can refresh it."""
    new, said = [], stems(question)
    for claim, confirmed in claims:
        if len(confirmed - said) >= _FEWEST_NEW_WORDS:
            new.append(claim)
            said |= confirmed
    return new


async def _call(function: Callable[..., Any], *arguments: object) -> Any:
    result = await worker().call(functools.partial(function, *arguments))
    return await result if inspect.isawaitable(result) else result


async def _decide(test: Test, *texts: str) -> bool:
    if not isinstance(verdict := await _call(test, *texts), bool | np.bool_):
        name = getattr(test, "__name__", type(test).__name__)
        raise InfrastructureError(f"{name} must return True or False, not {verdict!r:.60}.")
    return bool(verdict)
