"""NaturalReasoning (arXiv:2502.13124): write stand-alone questions from documents, and solve them."""

import math
import re
from collections.abc import Collection, Sequence

from pydantic import Field

from spicegym.agents.curation import inputs, replies
from spicegym.agents.curation.copies import refuse_copy
from spicegym.agents.curation.pipeline import Pipeline
from spicegym.agents.curation.settings import DocumentSettings, Role
from spicegym.agents.curation.solving import asking, is_reference, solutions
from spicegym.agents.curation.work import Record, Rejected, Work
from spicegym.concurrency import gather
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
_CHECK = "Question: {}\n\nReply: {}\n\nIs the reply a valid and correct answer? Say yes or no."
_CHECK_EXAMPLES = (
    (_CHECK.format("What is 3 times 4?", "3 * 4 = 12."), "Yes"),
    (_CHECK.format("Which planet is nearest the Sun?", "Jupiter is the largest."), "No"),
)
_NO_REFERENCE = re.compile(r"(?i)\W*(?:none|n/a|unknown)?\W*")


class Settings(DocumentSettings):
    rater: Role = None
    """The model that rates each passage. A score of 0 or less on any axis rejects it."""
    writer: Role = None
    """The model that writes a question from a passage, with a reference answer if it gives one."""
    solver: Role = None
    """The model that solves each question, without the passage or the reference."""
    judge: Role = None
    """The model that checks solutions, and compares an answer with the reference where rules cannot."""
    samples: int = Field(1, ge=1)
    """How many solutions to draw. Of several, the one with the best self-score is the response."""
    checks: int = Field(4, ge=1)
    """How many times the judge is asked whether each solution is valid, if samples is above 1."""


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
    if not passes_every_axis(record["ratings"].values()):
        raise Rejected("rating", "The document scored 0 or less on an axis.")
    reply = await work.write("writer", _WRITE.format(text), _WRITE_EXAMPLES)
    written = replies.fields(reply, "question", optional=("answer",))
    question, reference = written["question"], replies.bare_answer(written.get("answer", ""))
    record |= {"question": question, "reference": "" if _NO_REFERENCE.fullmatch(reference) else reference}
    if points_at_passage(Question(question, ())):
        raise Rejected(
            "not_self_contained", "The question points at a document that its reader will not see."
        )
    refuse_copy(question, settings.similarity, _SHOWN)
    solved = await _best_solution(record, work, settings.samples, settings.checks)
    record["answer"] = record["reference"] or solved
    if record["reference"] and not await is_reference(solved, record, work):
        raise Rejected("disputed", f"The solution ends on {solved!r}, so it or the reference is wrong.")


def passes_every_axis(scores: Collection[float]) -> bool:
    """A document's total does not count: one axis at 0 fails it."""
    return all(score > 0 for score in scores)


async def _best_solution(record: Record, work: Work, samples: int, checks: int) -> str:
    """Adds a solution, of several the one with the top self-score, and returns its answer."""
    drawn = await solutions(work, record["question"], samples)
    if not (solved := [reply for reply in drawn if replies.stated_answer(reply)]):
        raise Rejected("unsolved", "No solution ended on a final answer.")
    best = solved[0]
    if samples > 1:
        scores = await gather(
            _sampled_self_score(work, record["question"], reply.text, checks) for reply in solved
        )
        record |= {"solutions": [reply.with_thinking for reply in solved], "self_scores": scores}
        if (pair := preference_pair(scores)) is None:
            raise Rejected("self_score", "The judge doubts every solution.")
        best = solved[pair[0]]
        record["worst_response"] = solved[pair[1]].with_thinking
    record |= {"prompt": asking(record["question"]), "response": best.with_thinking}
    return str(replies.stated_answer(best))


async def _sampled_self_score(work: Work, question: str, reply: str, checks: int) -> float:
    """The chances come from sampled verdicts, as not every server gives a token's probability."""
    drawn = await work.sample("judge", _CHECK.format(question, reply), _CHECK_EXAMPLES, checks)
    verdicts = [replies.verdict(check) for check in drawn]
    if verdicts.count(None) == checks:
        raise Rejected("malformed", "The judge said neither yes nor no.")
    return self_score(verdicts.count(True) + 0.5, verdicts.count(False) + 0.5)


def self_score(yes: float, no: float) -> float:
    """From the chances that a model calls a reply valid, and not."""
    return math.log(yes) - math.log(no)


def preference_pair(scores: Sequence[float]) -> tuple[int, int] | None:
    """The best and the worst reply by self-score, unless the model doubts even the best."""
    best, worst = scores.index(max(scores)), scores.index(min(scores))
    return (best, worst) if scores[best] >= 0 else None
