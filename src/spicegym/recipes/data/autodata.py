"""Autodata (arXiv:2606.25996): write questions that a strong solver passes and a weak one fails.

Each passage is one episode of Autodata-v0. An outer loop may first improve the advice in its prompt, without
gradients: a change stays only if it gains on held-out documents.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from random import Random
from statistics import fmean
from typing import Literal

from pydantic import Field

from spicegym.agents.curation import inputs, replies
from spicegym.agents.curation.pipeline import ERROR, PROMPTS, Pipeline, Records
from spicegym.agents.curation.settings import DocumentSettings, Role
from spicegym.agents.curation.work import UNJUDGED, Record, Rejected, Work
from spicegym.corpus import Passage
from spicegym.envs.autodata.env import ADVICE, AutodataEnv
from spicegym.errors import InputError
from spicegym.seeds import derive_seed
from spicegym.tasks.splits import rank

_FURTHEST_FIRST = ("too_hard", "too_easy", "flawed")
_EDIT = """A model writes questions that a strong solver should pass and a weak one fail. It had this advice:
{}

These questions of its were refused:
{}

Say what went wrong, then write better advice in a few sentences. Reply with "Diagnosis:" and "Advice:"."""
_EDIT_EXAMPLE = (
    _EDIT.format("Ask anything.", "- Is Paris in France? (flawed)\n- What is ice made of? (too_easy)"),
    "Diagnosis: They can be guessed.\nAdvice: Ask for a name or a figure that only the passage gives.",
)
_SPLITS = ("train", "validation", "test")
_FAILURES_SHOWN, _LONGEST_ADVICE = 12, 2000
_TEMPERATURE = 0.1


class Settings(DocumentSettings):
    challenger: Role = None
    """The model that writes a question on a passage, and revises it."""
    weak: Role = None
    """The solver that should fail the question."""
    strong: Role = None
    """The solver that should pass the question. It sees the passage."""
    judge: Role = None
    """The model that marks replies against a rubric, under the rubric rules."""
    examiner: Role = None
    """A chat model that checks each question, in place of the two small default models."""
    passage_words: int = Field(120, ge=1)
    rule: Literal["majority", "rubric-a", "rubric-b"] = "majority"
    """When a question is accepted: by how many attempts are right, or by their scores on a rubric."""
    open_book: bool | None = None
    """Whether the weak solver sees the passage. By default it does, unless one model is both solvers."""
    attempts: int | None = Field(None, ge=1)
    """Each solver's attempts that the rule goes by. By default 4, or 3 with a rubric."""
    rounds: int = Field(15, ge=1)
    """The most questions that the challenger may try on one passage."""
    advice: str = ADVICE
    """The part of the challenger's prompt that the outer loop edits."""
    editor: Role = None
    """The model that writes new advice from refused questions, in the outer loop."""
    meta_steps: int = Field(0, ge=0)
    """Steps of the outer loop, which improves the advice before any data is written."""
    meta_passages: int = Field(25, ge=1)
    """The most passages in each of the outer loop's train, validation and test splits."""
    meta_repeats: int = Field(2, ge=1)
    """Episodes on each passage, when the outer loop scores advice."""


def run(pipeline: Pipeline, settings: Settings) -> None:
    records, advice = pipeline.read(inputs.passages(pipeline.source, settings)), settings.advice
    if settings.meta_steps:
        advice = _Evolution(pipeline, records, settings).improve(advice)
    pipeline.each("challenge", records, functools.partial(_challenge, advice))
    pipeline.clean(records, "question")
    pipeline.finish(records)


async def _challenge(advice: str, record: Record, work: Work, settings: Settings) -> None:
    record["source_text"] = record.pop("text")
    arguments = {key: getattr(settings, key) for key in ("rule", "open_book", "attempts")}
    arguments |= {role: work.roles[role] for role in ("weak", "strong", "judge")}
    arguments["examiner"] = work.roles["examiner"] if settings.examiner else None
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


class _Evolution:
    """Edits come from the failures on train, and are judged on validation. Test measures the result.

    Every model call goes through the pipeline's logs, so a resumed run retraces the same search.
    """

    def __init__(self, pipeline: Pipeline, records: Records, settings: Settings) -> None:
        self._pipeline, self._records, self._settings = pipeline, records, settings
        self._splits = _splits(records, settings)
        self._scores: dict[str, list[float]] = {}

    def improve(self, start: str) -> str:
        """The advice with the best mean pass rate, of `start` and the children that beat their parents."""
        self._scores, log = {start: []}, []
        for number in range(1, self._settings.meta_steps + 1):
            log.append(self._generation(number))
            self._pipeline.save(PROMPTS, log)
        best = max(self._scores, key=self._mean)
        before, after = (self._pass_rate("test", 0, advice) for advice in (start, best))
        self._pipeline.save(PROMPTS, [*log, {"best": best, "start_score": before, "best_score": after}])
        return best

    def _generation(self, number: int) -> Record:
        population, rng = list(self._scores), Random(derive_seed(self._settings.seed, "parent", number))
        (parent,) = rng.choices(population, parent_chances(list(map(self._mean, population))))
        child = self._edit(number, parent)
        outcome = {"step": number, "parent": parent, "child": child, "kept": False}
        if child is None or child in self._scores:
            return outcome
        # The parent is measured afresh: the score that admitted it was lucky, on average.
        before, after = (self._pass_rate("validation", number, advice) for advice in (parent, child))
        self._scores[parent].append(before)
        if after > before:
            self._scores[child] = [after]
        return outcome | {"kept": after > before, "parent_score": before, "child_score": after}

    def _mean(self, advice: str) -> float:
        return fmean(self._scores[advice] or [0.0])

    def _edit(self, number: int, advice: str) -> str | None:
        failures = itertools.islice(_failures(self._play("train", number, advice)), _FAILURES_SHOWN)
        prompt = _EDIT.format(advice, "\n".join(failures) or "(None that could be read.)")
        pool = self._pipeline.pool(f"edit-{number}-{derive_seed(prompt):x}", [{"prompt": prompt}])
        self._pipeline.each("edit", pool, _write_advice)
        return next((record["advice"] for record in pool), None)

    def _pass_rate(self, split: str, number: int, advice: str) -> float:
        pool = self._play(split, number, advice)
        errors = sum(record["stage"] == ERROR or UNJUDGED in record for record in pool.rejected())
        return len(pool) / max(1, pool.total - errors)

    def _play(self, split: str, number: int, advice: str) -> Records:
        ids = self._splits[split] * (1 if split == "train" else self._settings.meta_repeats)
        pool = self._pipeline.pool(f"{split}-{number}-{derive_seed(advice):x}", self._records.read(ids))
        self._pipeline.each(split, pool, functools.partial(_challenge, advice))
        return pool


def parent_chances(scores: Sequence[float]) -> list[float]:
    weights = [math.exp((score - max(scores)) / _TEMPERATURE) for score in scores]
    return [weight / sum(weights) for weight in weights]


def _splits(records: Records, settings: Settings) -> dict[str, list[int]]:
    """The ids of up to `meta_passages` passages for each split. No document is in two."""
    document_of = {record["id"]: record["document"] for record in records}
    if len(documents := sorted(set(document_of.values()), key=rank)) < len(_SPLITS):
        raise InputError(f"meta_steps needs at least 3 documents, and the input has {len(documents)}.")
    split_of = dict(zip(documents, itertools.cycle(_SPLITS)))
    order = Random(derive_seed(settings.seed, "sides")).sample(list(document_of), len(document_of))
    ids = {split: [n for n in order if split_of[document_of[n]] == split] for split in _SPLITS}
    return {split: own[: settings.meta_passages] for split, own in ids.items()}


def _failures(played: Records) -> Iterator[str]:
    """The last of each episode, so that no one passage fills the list."""
    for record in itertools.chain(played.rejected(), played):
        for attempt in record.get("refused", [])[-1:]:
            yield f"- {attempt['question']} ({attempt['verdict']})"


async def _write_advice(record: Record, work: Work, settings: Settings) -> None:
    reply = await work.write("editor", record["prompt"], [_EDIT_EXAMPLE])
    record |= replies.fields(reply, "advice", optional=("diagnosis",))
    if len(record["advice"]) > _LONGEST_ADVICE:
        raise Rejected("malformed", f"The advice is over {_LONGEST_ADVICE:,} characters long.")
