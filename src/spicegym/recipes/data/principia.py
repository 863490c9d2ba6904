"""The Principia Collection (arXiv:2603.18886): from topics to problems about mathematical objects."""

import re
from typing import Annotated, Literal, NamedTuple

from pydantic import BeforeValidator, Field

from spicegym.agents.curation import inputs, replies, stages
from spicegym.agents.curation.pipeline import Pipeline
from spicegym.agents.curation.settings import DataSettings, Role, listed
from spicegym.agents.curation.solving import asking
from spicegym.agents.curation.work import Record, Rejected, Work
from spicegym.seeds import derive_seed


class _Kind(NamedTuple):
    name: str
    sign: str
    """A pattern that such an answer has."""
    problem: str
    solution: str


Type = Literal["equation", "inequality", "interval", "set", "matrix", "piecewise"]
_KINDS: dict[Type, _Kind] = {
    "equation": _Kind(
        "an equation", "=", "Find the equation of the line through (0, 1) and (2, 7).",
        r"The slope is 6 / 2 = 3 and the intercept is 1, so \boxed{y = 3x + 1}."),
    "inequality": _Kind(
        "an inequality", r"[<>≤≥]|\\[lg](?:e|eq|t)\b", "For which k has x^2 + 2x + k = 0 two real roots?",
        r"The discriminant 4 - 4k must be positive, so \boxed{k < 1}."),
    "interval": _Kind(
        "an interval", r"[(\[].+,.+[)\]]", "On which interval is the function x^2 - 9 negative?",
        r"It is negative between its roots -3 and 3, so \boxed{(-3, 3)}."),
    "set": _Kind(
        "a set", r"\\\{|^\{|∅|emptyset|varnothing", "Find the set of real roots of x^3 - 4x.",
        r"It factors as x(x - 2)(x + 2), so \boxed{\{-2, 0, 2\}}."),
    "matrix": _Kind(
        "a matrix", r"matrix\}|array\}|\[\s*\[", "Find the matrix of the map from (x, y) to (2y, x + y).",
        r"Each row holds one output's coefficients, so \boxed{[[0, 2], [1, 1]]}."),
    "piecewise": _Kind(
        "a piecewise function", r"cases\}|\b(?:if|for|when)\b", "Write |x - 2| without absolute values.",
        r"The sign changes at 2, so \boxed{\begin{cases} x - 2 & x \ge 2 \\ 2 - x & x < 2 \end{cases}}."),
}  # fmt: skip
_SKILL = 'Topic: {}\n\nName one specific skill that a problem on this topic could need. Reply with "Skill:".'
_SKILL_EXAMPLES = ((_SKILL.format("Optics"), "Skill: finding where a thin lens forms its image"),)
_WRITE = """Topic: {}
Skill: {}

Write one problem that needs this skill, and whose answer is {}. Reply with "Problem:" and no solution."""
# The problem comes last, since a small model that repeats it goes on to repeat whatever follows.
_REVISE = """If this problem only tests recall, rewrite it so that it needs a derivation. If not, repeat it. \
Its answer must stay {1}. Reply with "Problem:".

Problem: {0}"""
_VET = """Problem: {}

Is this one self-contained question, whose answer is {}, and which gives away neither the answer nor the \
method? Say yes or no."""


class Settings(DataSettings):
    writer: Role = None
    solver: Role = None
    judge: Role = None
    types: Annotated[tuple[Type, ...], BeforeValidator(listed)] = Field(tuple(_KINDS), min_length=1)
    samples: int = Field(8, ge=1)
    revise: bool = True


def run(pipeline: Pipeline, settings: Settings) -> None:
    records = pipeline.read(inputs.topics(pipeline.source, settings))
    pipeline.each("write", records, _write)
    pipeline.clean(records, "question")
    pipeline.finish(records)


async def _write(record: Record, work: Work, settings: Settings) -> None:
    kind = record["type"] = settings.types[derive_seed(settings.seed, record["id"]) % len(settings.types)]
    name, sign, shown, solution = _KINDS[kind]

    async def problem(prompt: str, example: str) -> str:
        reply = await work.write("writer", prompt, [(example, f"Problem: {shown}")])
        return replies.fields(reply, "problem", optional=("solution", "answer"))["problem"]

    skills = await work.write("writer", _SKILL.format(record["topic"]), _SKILL_EXAMPLES)
    record["skill"] = replies.fields(skills, "skill")["skill"].partition("\n")[0]
    example = _WRITE.format("Algebra", "working with functions", name)
    record["question"] = await problem(_WRITE.format(record["topic"], record["skill"], name), example)
    if settings.revise:
        record["question"] = await problem(
            _REVISE.format(record["question"], name), _REVISE.format(shown, name)
        )
    stages.refuse_copy(record, settings.similarity, shown)
    question = record["question"]
    examples = (_VET.format("Discuss the figure above.", name), "No"), (_VET.format(shown, name), "Yes")
    is_sound = replies.verdict(await work.ask("judge", _VET.format(question, name), examples, greedy=True))
    if is_sound is None:
        raise Rejected("malformed", "The judge said neither yes nor no.")
    if not is_sound:
        raise Rejected("vetting", "The judge refused it.")
    solved = await work.sample("solver", asking(question), [(asking(shown), solution)], settings.samples)
    record["votes"] = [replies.stated_answer(reply) for reply in solved]
    answer = record["answer"] = await stages.elect(record, work)
    if not re.search(sign, answer):
        raise Rejected("wrong_type", f"The elected answer is not {name}.")
    if "".join(answer.split()) in "".join(question.split()):
        raise Rejected("given_away", "The elected answer stands in the problem.")
