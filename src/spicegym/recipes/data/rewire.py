"""REWIRE (arXiv:2506.04689): rewrite what a quality filter drops, and mix that with the best raw text."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from spicegym.agents.curation import inputs, replies, selectors
from spicegym.agents.curation.pipeline import Pipeline
from spicegym.agents.curation.quality import invention, prose_quality
from spicegym.agents.curation.settings import DocumentSettings, Role, ScoringRole
from spicegym.agents.curation.work import Record, Rejected, Work
from spicegym.llm.entailment import DEFAULT, load_entailment
from spicegym.llm.surprisal import LanguageModel
from spicegym.runs.config import anchored

_REWRITE = """Draft: {}

Work out what this draft is for, then write it again as clear, complete prose. Keep its facts, add none, and \
leave out clutter. Reply with "Plan:" and one sentence, then "Rewrite:" and the text."""
_EXAMPLE = (
    _REWRITE.format("HOME | login >> sourdogh needs flour water salt + starter. rise 12 hrs!! bake hot"),
    "Plan: It explains how to make sourdough, so I will give the steps in order.\n"
    "Rewrite: Sourdough is made from flour, water, salt and a starter. The dough rises for 12 hours, and is "
    "then baked in a hot oven.",
)


class Settings(DocumentSettings):
    SELECTION = ("raw_share", "rewritten_share")

    rewriter: Role = None
    quality: ScoringRole = None
    raw_share: float = Field(0.1, ge=0, le=1)
    rewritten_share: float = Field(0.1, ge=0, le=1)
    faithful: bool = True
    entailment: Annotated[str, BeforeValidator(anchored)] = DEFAULT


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
    ids, size = records.ids(), len(records)
    best = selectors.top(
        [record["quality"] for record in records], selectors.share_of(size, settings.raw_share)
    )
    raw = {ids[place] for place in best}
    if settings.rewritten_share:
        pipeline.each("rewrite", records, _rewrite, only=(number for number in ids if number not in raw))
    pipeline.clean(records, "text")
    ids = [number for number in records.ids() if number not in raw]
    scores = [record["quality"] for record in records.read(ids)]
    recycled = set(selectors.top(scores, selectors.share_of(size, settings.rewritten_share)))
    for place, number in enumerate(ids):
        if place not in recycled:
            records.reject(number, "quality", "It is not among the best.")
    pipeline.finish(records)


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
    if settings.faithful and (invented := await invention(text, draft, load_entailment(settings.entailment))):
        raise Rejected("unfaithful", f"The draft does not bear out {invented!r}.")
    await _score(record, work, settings)
    if record["quality"] <= record["original_quality"]:
        raise Rejected("no_better", "The rewrite scores no higher than the draft, which the filter dropped.")
