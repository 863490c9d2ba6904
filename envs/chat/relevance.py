"""The default reward model for a user's log."""

import functools
from random import Random
from statistics import fmean

from spicegym.envs.continuation.reading import repeated_share
from spicegym.envs.spice.english import stems
from spicegym.llm.scorers import Scorer, load_scorer
from spicegym.llm.surprisal import LanguageModel, spaced_words

_WORTHLESS = -12.0
"""Below any score of the search model's."""
_FEWEST_WORDS, _MOST_WORDS = 8, 120
_LEAST_ORDER = 1.5
"""In nats a word: how much likelier prose is than its words shuffled. English gains about 5."""
_MOST_REPEATED = 0.8
_shared_scorer = functools.cache(load_scorer)


class Relevance(Scorer):
    """A search model pays most for the request's own words, so an echo or a heap of words is ruled out."""

    name = "cross-encoder/ms-marco-MiniLM-L6-v2"

    def __init__(self) -> None:
        self._language_model = LanguageModel(instead="reward_model= a function")
        self._search = _shared_scorer(self.name)

    async def _score(self, prompt: str, reply: str) -> float:
        is_echo = set() < stems(reply) <= stems(prompt.rpartition("\n\n")[2]) and "?" in reply
        if is_echo or repeated_share(prompt, reply) > _MOST_REPEATED or await self._is_jumbled(reply):
            return _WORTHLESS
        return await self._search.score(prompt, reply)

    async def _is_jumbled(self, reply: str) -> bool:
        if len(said := spaced_words(reply)[:_MOST_WORDS]) < _FEWEST_WORDS:
            return False
        orders = said, Random(0).sample(said, len(said))
        written, shuffled = [fmean(await self._language_model.surprisals("", each)) for each in orders]
        return shuffled - written < _LEAST_ORDER
