"""NaturalReasoning (arXiv:2502.13124): hard questions that stand alone, from documents that reason."""

import re

from pydantic import Field

from spicegym.agents.curation import filters, inputs, replies, stages
from spicegym.agents.curation.pipeline import Pipeline
from spicegym.agents.curation.settings import DocumentSettings, Role
from spicegym.agents.curation.work import Record, Rejected, Work
from spicegym.envs.spice.flaws import points_at_passage
from spicegym.rewards.answers.question import Question

_AXES = ("completeness", "depth", "correctness", "reasoning")
_RATE = """Document: {}

Rate the document. Give up to 2 points for posing a whole problem, 2 for depth, 2 for correctness and 3 for \
the steps that it shows. Give -1 for false claims or faulty steps. Reply with "Completeness:", "Depth:", \
"Correctness:" and "Reasoning:", one line each."""
_WRITE = """Document: {}

Write one hard exam question on the ideas in the document, for a reader who will never see it. Reply with \
"Question:", then "Answer:" and the short answer that the document supports, or "none"."""
_REASONED = (
    "A pendulum's period grows with the square root of its length. So a pendulum that is made four times "
    "as long takes twice as long to swing, whatever its mass."
)
_SHOWN = "A pendulum swings once in 3 seconds. How many seconds does one that is four times as long take?"
_RATE_EXAMPLES = (
    (
        _RATE.format("Sale! Log in for offers. Home | Cart"),
        "Completeness: 0\nDepth: 0\nCorrectness: 0\nReasoning: 0",
    ),
    (_RATE.format(_REASONED), "Completeness: 2\nDepth: 1\nCorrectness: 2\nReasoning: 2"),
)
_WRITE_EXAMPLES = ((_WRITE.format(_REASONED), f"Question: {_SHOWN}\nAnswer: 6"),)
_NO_REFERENCE = re.compile(r"(?i)\W*(?:none|n/a|unknown)?\W*")


class Settings(DocumentSettings):
    rater: Role = None
    writer: Role = None
    solver: Role = None
    judge: Role = None
    samples: int = Field(1, ge=1)
    checks: int = Field(4, ge=1)


def run(pipeline: Pipeline, settings: Settings) -> None:
    records = pipeline.read(inputs.passages(pipeline.source, settings))
    pipeline.each("write", records, _write)
    pipeline.clean(records, "question")
    pipeline.finish(records)


async def _write(record: Record, work: Work, settings: Settings) -> None:
    # Under another name, so that the output is never read as a corpus or as questions on a passage.
    text = record["source_text"] = record.pop("text")
    rated = replies.fields(await work.ask("rater", _RATE.format(text), _RATE_EXAMPLES, greedy=True), *_AXES)
    record["ratings"] = {axis: replies.number(rated[axis]) for axis in _AXES}
    if not filters.passes_every_axis(record["ratings"].values()):
        raise Rejected("rating", "The document scored 0 or less on an axis.")
    reply = await work.write("writer", _WRITE.format(text), _WRITE_EXAMPLES)
    written = replies.fields(reply, "question", optional=("answer",))
    question, reference = written["question"], replies.bare_answer(written.get("answer", ""))
    record |= {"question": question, "reference": "" if _NO_REFERENCE.fullmatch(reference) else reference}
    if points_at_passage(Question(question, ())):
        raise Rejected(
            "not_self_contained", "The question points at a document that its reader will not see."
        )
    stages.refuse_copy(record, settings.similarity, _SHOWN)
    solved = await stages.best_solution(record, work, settings.samples, settings.checks)
    record["answer"] = record["reference"] or solved
    if record["reference"] and not await stages.is_reference(solved, record, work):
        raise Rejected("disputed", f"The solution ends on {solved!r}, so it or the reference is wrong.")
