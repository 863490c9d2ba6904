"""REWIRE (arXiv:2506.04689): rewrite what a quality filter drops, and mix that with the best raw text."""

import heapq
import math
import re
from collections.abc import Iterable
from typing import Annotated

from pydantic import BeforeValidator, Field

from spicegym.agents.curation import inputs, replies
from spicegym.agents.curation.pipeline import Pipeline
from spicegym.agents.curation.settings import DocumentSettings, Role, ScoringRole
from spicegym.agents.curation.work import Record, Rejected, Work
from spicegym.envs.spice.english import words
from spicegym.llm.small_models import ENTAILMENT_MODEL, Entailment, LanguageModel, load_entailment
from spicegym.runs.config import anchored
from spicegym.text import sentences

_REWRITE = """Draft: {}

Work out what this draft is for, then write it again as clear, complete prose. Keep its facts, add none, and \
leave out clutter. Reply with "Plan:" and one sentence, then "Rewrite:" and the text."""
_EXAMPLE = (
    _REWRITE.format("HOME | login >> sourdogh needs flour water salt + starter. rise 12 hrs!! bake hot"),
    "Plan: It explains how to make sourdough, so I will give the steps in order.\n"
    "Rewrite: Sourdough is made from flour, water, salt and a starter. The dough rises for 12 hours, and is "
    "then baked in a hot oven.",
)
_SHORTEST_SENTENCE, _FULL_LENGTH = 5, 60
_DOUBTFUL, _SHARPNESS = 0.95, 10
"""In nats a byte. English prose takes about 0.6, and its words shuffled 1.4."""
_BORNE_OUT = 0.95
"""A sentence in its draft's words often gets 0.8 or 0.9 though it changes a fact."""
_ENDS_WELL = re.compile(r"[.?!:][\"'”’)\]]*$")
_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")


class Settings(DocumentSettings):
    SELECTION = ("raw_share", "rewritten_share")

    rewriter: Role = None
    """The model that rewrites the passages that the filter drops."""
    quality: ScoringRole = None
    """Scores a text: a sequence classifier or a function. Without one, a small model and rules rate prose."""
    raw_share: float = Field(0.1, ge=0, le=1)
    """The share of the passages, the best by quality, that stay as they are."""
    rewritten_share: float = Field(0.1, ge=0, le=1)
    """The most rewrites to keep, as a share of the passages."""
    faithful: bool = True
    """Reject a rewrite with a number or a sentence that its draft does not bear out."""
    entailment: Annotated[str, BeforeValidator(anchored)] = ENTAILMENT_MODEL
    """What checks that a sentence follows from its draft: a model's name or folder, or file.py:function."""


def run(pipeline: Pipeline, settings: Settings) -> None:
    # A missing extra or a wrong name shows before any work is done.
    if not settings.quality:
        _reader()
    if settings.faithful:
        load_entailment(settings.entailment)
    records = pipeline.read(inputs.passages(pipeline.source, settings))
    if settings.per_input == 1:
        pipeline.clean(records, "text")
    pipeline.each("score", records, _score)
    size = len(records)
    raw = top(records, share_of(size, settings.raw_share))
    if settings.rewritten_share:
        pipeline.each("rewrite", records, _rewrite, only=[n for n in records.ids() if n not in raw])
    pipeline.clean(records, "text")
    others = (record for record in records if record["id"] not in raw)
    recycled = top(others, share_of(size, settings.rewritten_share))
    for number in set(records.ids()) - raw - recycled:
        records.reject(number, "quality", "It is not among the best.")
    pipeline.finish(records)


def top(records: Iterable[Record], count: int) -> set[int]:
    """The ids of those with the highest `quality`. Of equal ones, the earlier wins."""
    quality = {record["id"]: record["quality"] for record in records}
    return set(heapq.nlargest(count, quality, key=quality.__getitem__))


def share_of(total: int, share: float) -> int:
    """Rounded up, so that a small pool keeps something."""
    return math.ceil(round(total * share, 9))


def _reader() -> LanguageModel:
    return LanguageModel(instead="quality= a function")


async def _score(record: Record, work: Work, settings: Settings) -> None:
    text = record["text"]
    record["quality"] = await (
        work.score("quality", "", text) if settings.quality else prose_quality(text, _reader())
    )
    record.setdefault("origin", "raw")


async def _rewrite(record: Record, work: Work, settings: Settings) -> None:
    draft = record["text"]
    reply = await work.write("rewriter", _REWRITE.format(draft), [_EXAMPLE])
    text = replies.fields(reply, "rewrite", optional=("plan",))["rewrite"]
    record |= {"text": text, "origin": "rewritten", "original": draft, "original_quality": record["quality"]}
    if settings.faithful:
        invented = await _invention(text, draft, load_entailment(settings.entailment))
        if invented:
            raise Rejected("unfaithful", f"The draft does not bear out {invented!r}.")
    await _score(record, work, settings)
    if record["quality"] <= record["original_quality"]:
        raise Rejected("no_better", "The rewrite scores no higher than the draft, which the filter dropped.")


async def prose_quality(text: str, reader: LanguageModel) -> float:
    """From 0 to 1. The model says whether it makes sense, and rules count what a model finds easy to read."""
    if not (form := _form(text)):
        return 0.0
    surprisal = sum(await reader.surprisals("", [text])) / len(text.encode(errors="replace"))
    return form / (1 + math.exp(_SHARPNESS * (surprisal - _DOUBTFUL)))


def _form(text: str) -> float:
    """The share in whole sentences, of runs that are new, and of a full length."""
    said = words(text)
    if not (runs := list(zip(said, said[1:], said[2:], strict=False))):
        return 0.0
    in_sentences = sum(len(words(sentence)) for sentence in _sentences(text) if _is_whole(sentence))
    return in_sentences / len(said) * len(set(runs)) / len(runs) * min(1.0, len(said) / _FULL_LENGTH)


def _is_whole(sentence: str) -> bool:
    is_long_enough = len(words(sentence)) >= _SHORTEST_SENTENCE
    return is_long_enough and not sentence[0].islower() and bool(_ENDS_WELL.search(sentence))


async def _invention(rewrite: str, draft: str, entailment: Entailment) -> str | None:
    """The first number or sentence of `rewrite` that `draft` does not bear out."""
    if invented := _numbers(rewrite) - _numbers(draft):
        return min(invented)
    for sentence in _sentences(rewrite):
        if words(sentence) and (await entailment.infer(draft, sentence)).entailment < _BORNE_OUT:
            return sentence
    return None


def _sentences(text: str) -> list[str]:
    return [sentence for line in text.splitlines() for sentence in sentences(line)]


def _numbers(text: str) -> set[str]:
    return {number.replace(",", "") for number in _NUMBER.findall(text)}
