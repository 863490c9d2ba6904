"""The weak and the strong solver, and how their attempts are marked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from random import Random

from spicegym.concurrency import gather
from spicegym.corpus.splitter import sentences
from spicegym.envs.autodata.prompts import solver_prompt
from spicegym.envs.autodata.rubrics import Criterion, mark
from spicegym.envs.spice import flaws, reader
from spicegym.envs.spice.gaps import with_gap
from spicegym.episode import Episode, Turn
from spicegym.model import Model, Reply
from spicegym.rewards.answers.finding import exact_answer
from spicegym.rewards.answers.question import Question
from spicegym.seeds import derive_seed
from spicegym.text import mentions

_ONE_SENTENCE = 40


@dataclass(frozen=True)
class Solvers:
    models: Mapping[str, Model]
    """Those of "weak", "strong" and "judge" that are not rule-based."""
    open_book: bool
    """Whether the weak solver sees the passage. The strong one always does."""

    async def attempt(
        self,
        role: str,
        passage: str,
        question: Question,
        rubric: Sequence[Criterion],
        seed: int,
        numbers: range,
    ) -> list[Episode]:
        """Rewording a question's filler does not change the seeds, so it is no new throw of the dice."""
        passage = with_gap(passage, question) * (self.open_book or role == "strong")
        prompt, seed = solver_prompt(passage, question, bool(rubric)), derive_seed(seed, role)
        seeds = [derive_seed(seed, flaws.repeat_key(question), number) for number in numbers]
        if role in self.models:
            replies = await gather(self.models[role].ask(prompt, own) for own in seeds)
        else:
            replies = [Reply(_by_rule(role, passage, question, Random(own))) for own in seeds]
        texts = dict.fromkeys(reply.text for reply in replies)
        marks = await gather(self.score(question, rubric, text, seed) for text in texts)
        scores = [marks[list(texts).index(reply.text)] for reply in replies]
        if role == "weak":  # A reply that ran out of tokens shows no difficulty.
            scores = [1.0 if reply.cut_off else score for reply, score in zip(replies, scores, strict=True)]
        return [
            Episode(role, role, turns=[Turn.of(prompt, r, s)], info={"success": s >= 1, "cut_off": r.cut_off})
            for r, s in zip(replies, scores, strict=True)
        ]

    async def score(self, question: Question, rubric: Sequence[Criterion], reply: str, seed: int) -> float:
        if rubric:
            return await mark(self.models["judge"], question.text, rubric, reply, seed)
        return float(await _is_right(question, reply))


def _by_rule(role: str, passage: str, question: Question, rng: Random) -> str:
    """The strong solver reads the passage. The weak one skims: it stops after half of the sentences."""
    if role == "weak":
        parts = sentences(passage)
        passage = " ".join(parts[: len(parts) // 2])
    return reader.read(passage, question, 1, rng)[0]


async def _is_right(question: Question, reply: str) -> bool:
    """A right answer inside a sentence counts. Otherwise a solver's wordiness would pass for difficulty."""
    answer = exact_answer(reply)
    if await question.is_answered_by(reply) or flaws.is_nearly(question, answer):
        return True
    opening = " ".join(answer.split()[:_ONE_SENTENCE])
    return question.type in ("text", "number") and mentions(opening, question.answer)
