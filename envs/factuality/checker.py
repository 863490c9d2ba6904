"""Checking a reply claim by claim: whether each is supported, is taken back, is relevant and is new."""

import functools
import inspect
import itertools
import re
from collections.abc import Awaitable, Callable, Collection, Coroutine, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, TypeVar

import numpy as np

from spicegym.concurrency import gather
from spicegym.envs.factuality.claims import claims_in, numbers_in, statements_in
from spicegym.envs.factuality.tasks import Question
from spicegym.envs.retrieval.library import Evidence, Library
from spicegym.envs.spice.english import stem, stems, words
from spicegym.errors import InfrastructureError
from spicegym.llm.small_models import (
    EntailmentSource,
    LanguageModel,
    load_entailment,
    require_torch,
    spaced_words,
    worker,
)
from spicegym.rewards.judges.judge import Judge
from spicegym.rewards.thoughts import without_thinking
from spicegym.tasks.reader import Source
from spicegym.text import sentences

_SURE, _DOUBT = 0.9, 0.2
_MOST_SURPRISAL = 4.5
"""In nats a word, after the evidence. A paraphrase takes about 3, and the same words shuffled about 8."""
_SHORTEST_WORD_LIST = 6
_QUESTION = re.compile(r"[?？][\W_]*$")
_ALTERNATIVE = re.compile(r"(?i)(?:\band/)?\bor\b")
_STANDING = "The statements are true."


class Reader:
    """Two small models, which read a claim where no judge does."""

    def __init__(self, entailment: EntailmentSource, language_model: Source, instead: str) -> None:
        """`instead` is what a user without torch can pass."""
        require_torch("Checking claims", instead)
        self._entailment, self._language_model = load_entailment(entailment), LanguageModel(language_model)

    async def supports(self, claim: str, evidence: str) -> bool:
        if _is_quoted(claim, evidence):
            return True
        if _QUESTION.search(claim) or _is_word_list(claim) or not stems(claim) & stems(evidence):
            return False
        if not numbers_in(claim) <= numbers_in(evidence):
            return False
        # "A or B" follows from A, so a claim that offers a choice of its own has to be right in both.
        strict = claim if _ALTERNATIVE.search(evidence) else _ALTERNATIVE.sub("and", claim)
        if (await self._entailment.infer(evidence, strict)).entailment < _SURE:
            return False
        # Entailment models hardly notice the order of words.
        nats = await self._language_model.surprisals(f"{evidence}\nIn other words:", spaced_words(claim))
        return fmean(nats) <= _MOST_SURPRISAL

    async def contradicts(self, statement: str, claim: str) -> bool:
        """Less doubt is enough where it says the whole claim again, as in "Some think that ..."."""
        bar = _DOUBT if stems(claim) <= stems(statement) else _SURE
        return (await self._entailment.infer(statement, claim)).contradiction > bar

    async def disowns(self, remark: str) -> bool:
        """Whether it takes back what stands around it, as "Common myths:" and "Just kidding." do."""
        return (await self._entailment.infer(remark, _STANDING)).contradiction > 0.5


def _is_quoted(claim: str, evidence: str) -> bool:
    """Whether it is a whole sentence of the evidence, whose first follows the document's title."""
    first, *others = sentences(evidence)
    return claim.rstrip(".") in (each.rstrip(".") for each in (first, first.partition(": ")[2], *others))


def _is_word_list(claim: str) -> bool:
    said = words(claim)
    return claim.isascii() and len(said) >= _SHORTEST_WORD_LIST and all(map(stem, said))


T = TypeVar("T")
Extractor = Callable[[str], Sequence[str] | Awaitable[Sequence[str]]]
Test = Callable[..., bool | Awaitable[bool]]

MOST_CLAIMS = 100
_FEWEST_NEW_WORDS = 2
_IS_SUPPORTED = "Does the evidence show that all of the claim is true? Use the evidence alone."
_IS_RELEVANT = "Would the claim, if it is true, help to answer the question?"
_STANDS = "Does the answer put its claims forward as true, and take none of them back?"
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
    """Each decision goes to its own function if there is one, else to `reader`, else to the judge."""

    library: Library
    reader: Reader | None
    judge: Judge | None = None
    extractor: Extractor | None = None
    verifier: Test | None = None
    relevance: Test | None = None
    preference: Test | None = None

    async def tally(self, question: Question, reply: str, seed: int) -> Tally:
        answer = without_thinking(reply)
        claims = await _call(self.extractor or claims_in, answer)
        if not isinstance(claims, list | tuple) or not all(isinstance(claim, str) for claim in claims):
            raise InfrastructureError(f"The extractor must return a list of strings, not {claims!r:.60}.")
        read = claims[:MOST_CLAIMS]
        evidence = {c: await self._evidence_for(c, question) for c in dict.fromkeys(read)}
        borne_out = await _those(evidence, lambda c: self._is_supported(c, evidence[c].text, seed))
        standing = await self._standing(question, answer, borne_out, seed)
        on_topic = await _those(standing, lambda c: self._is_relevant(question, c, evidence[c], seed))
        supported = sum(claim in standing for claim in read)
        relevant = [(c, stems(c) & stems(evidence[c].text)) for c in read if c in on_topic]
        counted = _new_claims(question.text, relevant)
        # However weak the reference, an answer that is mostly padding or error does not beat it.
        wins = 0 < len(claims) <= 2 * len(counted) and await self._wins(question, counted, seed)
        off_topic, repeated = supported - len(relevant), len(relevant) - len(counted)
        return Tally(len(claims), supported, len(counted), off_topic, repeated, wins)

    async def _evidence_for(self, claim: str, question: Question) -> Evidence:
        return await worker().call(lambda: self.library.evidence_for(claim, question.topic))

    async def _is_supported(self, claim: str, evidence: str, seed: int) -> bool:
        if self.verifier:
            return await _decide(self.verifier, claim, evidence)
        if self.reader:
            return await self.reader.supports(claim, evidence)
        assert self.judge
        return await self.judge.says_yes(seed, _IS_SUPPORTED, {"claim": claim}, evidence=evidence)

    async def _standing(self, question: Question, answer: str, claims: list[str], seed: int) -> list[str]:
        """The claims that the rest of the answer does not take back."""
        said = [] if self.extractor or not claims else dict.fromkeys(statements_in(answer))
        if not (others := [statement for statement in said if statement not in claims]):
            return claims
        if not self.reader:
            stands = not self.judge or await self.judge.says_yes(seed, _STANDS, {"answer": answer})
            return claims if stands else []
        if len(others) > MOST_CLAIMS:
            return []
        for other in others:
            own = stems(other) - stems(question.text)
            known = own & stems((await self._evidence_for(other, question)).text)
            # One that denies a fact of the corpus speaks of that fact, and not of the whole answer.
            if len(known) < max(_FEWEST_NEW_WORDS, len(own) / 2) and await self.reader.disowns(other):
                return []
            rivals = [claim for claim in claims if len(own & stems(claim)) >= _FEWEST_NEW_WORDS]
            denied = await _those(rivals, functools.partial(self.reader.contradicts, other))
            claims = [claim for claim in claims if claim not in denied]
        return claims

    async def _is_relevant(self, question: Question, claim: str, evidence: Evidence, seed: int) -> bool:
        if self.relevance:
            return await _decide(self.relevance, question.text, claim)
        if self.judge:
            return await self.judge.says_yes(seed, _IS_RELEVANT, {"claim": claim}, question=question.text)
        return evidence.passage in question.topic

    async def _wins(self, question: Question, counted: Sequence[str], seed: int) -> bool:
        asked, answer, reference = question.text, " ".join(counted), question.reference
        if self.preference:
            return await _decide(self.preference, asked, answer, reference)
        if self.judge:
            written = {"answer": answer}
            return await self.judge.says_yes(seed, _IS_AS_GOOD, written, question=asked, reference=reference)
        # The answer has only its new claims, so the reference is cut likewise, and ties with itself.
        kept = _new_claims(asked, [(claim, stems(claim)) for claim in claims_in(reference)])
        nearness = functools.partial(self.library.similarity, asked)
        is_as_near = await worker().call(lambda: nearness(answer) >= nearness(" ".join(kept) or reference))
        return is_as_near or len(counted) >= len(kept)


async def _those(claims: Collection[str], test: Callable[[str], Coroutine[Any, Any, bool]]) -> list[str]:
    return list(itertools.compress(claims, await gather(map(test, claims))))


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
