"""Autodata (arXiv:2606.25996): episodes of Autodata-v0, after an outer loop that improves their prompt."""

import functools
from typing import Literal

from pydantic import Field

from spicegym.agents.curation import inputs
from spicegym.agents.curation.evolution import Evolution, EvolutionSettings
from spicegym.agents.curation.pipeline import Pipeline
from spicegym.agents.curation.settings import Role
from spicegym.agents.curation.work import Record, Rejected, Work
from spicegym.corpus import Passage
from spicegym.envs.autodata.env import AutodataEnv
from spicegym.envs.autodata.prompts import ADVICE

_FURTHEST_FIRST = ("too_hard", "too_easy", "flawed")


class Settings(EvolutionSettings):
    challenger: Role = None
    weak: Role = None
    strong: Role = None
    judge: Role = None
    examiner: Role = None
    passage_words: int = Field(120, ge=1)
    rule: Literal["majority", "rubric-a", "rubric-b"] = "majority"
    open_book: bool | None = None
    attempts: int | None = Field(None, ge=1)
    rounds: int = Field(15, ge=1)
    advice: str = ADVICE


def run(pipeline: Pipeline, settings: Settings) -> None:
    records, advice = pipeline.read(inputs.passages(pipeline.source, settings)), settings.advice
    if settings.meta_steps:
        advice = Evolution(pipeline, records, _challenge, settings).improve(advice)
    pipeline.each("challenge", records, functools.partial(_challenge, advice))
    pipeline.clean(records, "question")
    pipeline.finish(records)


async def _challenge(advice: str, record: Record, work: Work, settings: Settings) -> None:
    record["source_text"] = record.pop("text")
    arguments = {key: getattr(settings, key) for key in ("rule", "open_book", "attempts")}
    arguments |= {role: work.roles[role] for role in ("weak", "strong", "judge")}
    arguments["examiner"] = settings.examiner and work.roles["examiner"]
    passage = Passage(record["source_text"], record["document"])
    env = AutodataEnv(corpus=[passage], advice=advice, max_turns=settings.rounds, **arguments)
    episode = await work.play("challenger", env)
    record |= {"rounds": len(episode.turns), "refused": env.refused}
    if env.accepted is None:
        verdicts = {attempt["verdict"] for attempt in env.refused}
        furthest = next((verdict for verdict in _FURTHEST_FIRST if verdict in verdicts), "malformed")
        cause = episode.last_observation.partition("\n")[0]
        raise Rejected(furthest, f"No task was accepted. Of the last: {cause}")
    record |= env.accepted | {"weak_score": episode.info["weak"], "strong_score": episode.info["strong"]}
