"""The Principia Collection (arXiv:2603.18886): turn topics into problems about mathematical objects."""

import itertools
import re
from collections.abc import Collection
from typing import Annotated, Literal, NamedTuple

from pydantic import BeforeValidator, Field

from spicegym.agents.curation import inputs, replies
from spicegym.agents.curation.copies import refuse_copy
from spicegym.agents.curation.pipeline import Pipeline
from spicegym.agents.curation.settings import DataSettings, Role, listed
from spicegym.agents.curation.solving import asking, compare
from spicegym.agents.curation.work import Record, Rejected, Work
from spicegym.concurrency import Worker, gather
from spicegym.rewards.judges.judge import Judge, UnreadableJudgeError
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
    """The model that names a skill within a topic, and writes a problem that needs it."""
    solver: Role = None
    """The model whose answers vote on each problem's label."""
    judge: Role = None
    """The model that vets each problem, and compares the answers that the grader cannot."""
    types: Annotated[tuple[Type, ...], BeforeValidator(listed)] = Field(tuple(_KINDS), min_length=1)
    """The kinds of answer to ask for. Each problem draws one of them."""
    samples: int = Field(8, ge=1)
    """How many answers the solver gives to each problem."""
    revise: bool = True
    """Have the writer rewrite a problem that tests only recall."""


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
    question = record["question"]
    refuse_copy(question, settings.similarity, shown)
    examples = (_VET.format("Discuss the figure above.", name), "No"), (_VET.format(shown, name), "Yes")
    is_sound = replies.verdict(await work.ask("judge", _VET.format(question, name), examples, greedy=True))
    if is_sound is None:
        raise Rejected("malformed", "The judge said neither yes nor no.")
    if not is_sound:
        raise Rejected("vetting", "The judge refused it.")
    solved = await work.sample("solver", asking(question), [(asking(shown), solution)], settings.samples)
    record["votes"] = [replies.stated_answer(reply) for reply in solved]
    answer = record["answer"] = await _elect(record, work)
    if not re.search(sign, answer):
        raise Rejected("wrong_type", f"The elected answer is not {name}.")
    if "".join(answer.split()) in "".join(question.split()):
        raise Rejected("given_away", "The elected answer stands in the problem.")


async def _elect(record: Record, work: Work) -> str:
    """The winner of its `votes`. The rules compare each pair, and the judge those that they cannot decide."""

    async def agree(first: str, second: str) -> bool:
        if (found := await Worker().call(lambda: compare(first, second))) is not None:
            return found
        seed = derive_seed(pairs_seed, first, second)  # The grader's threads end in any order.
        try:
            return await Judge(work.roles["judge"]).rightness(record["question"], [second], first, seed) == 1
        except UnreadableJudgeError:
            return False  # The other votes may still have a majority.

    votes: list[str | None] = record["votes"]
    pairs_seed = work.next_seed()
    distinct = list(itertools.combinations(sorted(set(filter(None, votes))), 2))
    agreed = set(itertools.compress(distinct, await gather(agree(*pair) for pair in distinct)))
    equivalent = [
        (i, j)
        for (i, first), (j, second) in itertools.combinations(enumerate(votes), 2)
        if first and (first == second or (first, second) in agreed or (second, first) in agreed)
    ]
    winners = [answer for i in transitive_majority(len(votes), equivalent) if (answer := votes[i])]
    if not winners:
        raise Rejected("vote", "No answer has more than half of the votes.")
    return max(winners, key=winners.count)


def transitive_majority(count: int, equivalent: Collection[tuple[int, int]]) -> list[int]:
    """The answers that a vote over pairwise verdicts elects, or none without an outright majority.

    Each third answer is a witness to a pair, and is consistent if it equals both or neither. A pair is cut
    unless most of its witnesses are consistent.
    """
    linked = {*equivalent, *((second, first) for first, second in equivalent)}
    groups = [{answer} for answer in range(count)]
    for first, second in equivalent:
        witnesses = [other for other in range(count) if other not in (first, second)]
        consistent = sum(((first, other) in linked) == ((second, other) in linked) for other in witnesses)
        if 2 * consistent > len(witnesses) or not witnesses:
            joined = groups[first] | groups[second]
            groups = [joined if answer in joined else group for answer, group in enumerate(groups)]
    largest = max(groups, key=len, default=set())
    return sorted(largest) if 2 * len(largest) > count else []
