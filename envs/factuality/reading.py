"""What two small models make of a claim: whether its evidence bears it out, and whether it is taken back."""

import re
from statistics import fmean

from spicegym.corpus.splitter import sentences
from spicegym.envs.factuality.claims import figures_in
from spicegym.envs.spice.english import stem, stems, words
from spicegym.llm.entailment import EntailmentSource, load_entailment
from spicegym.llm.hub import require_torch
from spicegym.llm.surprisal import LanguageModel, spaced_words
from spicegym.tasks.sharing import Source

_SURE, _DOUBT = 0.9, 0.2
_MOST_SURPRISAL = 4.5
"""In nats a word, after the evidence. A paraphrase takes about 3, and the same words shuffled about 8."""
_SHORTEST_WORD_LIST = 6
_QUESTION = re.compile(r"[?？][\W_]*$")
_ALTERNATIVE = re.compile(r"(?i)(?:\band/)?\bor\b")
_STANDING = "The statements are true."


class Reader:
    def __init__(self, entailment: EntailmentSource, language_model: Source, instead: str) -> None:
        """`instead` is what a user without torch can pass."""
        require_torch("Checking claims", instead)
        self._entailment, self._language_model = load_entailment(entailment), LanguageModel(language_model)

    async def supports(self, claim: str, evidence: str) -> bool:
        if _is_quoted(claim, evidence):
            return True
        if _QUESTION.search(claim) or _is_word_list(claim) or not stems(claim) & stems(evidence):
            return False
        if not figures_in(claim) <= figures_in(evidence):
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
