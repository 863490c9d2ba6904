"""Autodata-v0."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from random import Random
from statistics import fmean
from typing import Any

from spicegym.arguments import check_choice, check_flag, check_whole
from spicegym.corpus import Passage
from spicegym.env import Cheat, Outcome, TextEnv, default_split
from spicegym.envs.autodata import prompts
from spicegym.envs.autodata.gates import RULES
from spicegym.envs.autodata.rubrics import Criterion, read_rubric
from spicegym.envs.autodata.solvers import Solvers
from spicegym.envs.autodata.vetting import objection
from spicegym.envs.spice import flaws, sources
from spicegym.envs.spice.cheats import challenger_cheats
from spicegym.envs.spice.proposal import read_proposal, write_proposal
from spicegym.envs.spice.writer import write_question
from spicegym.errors import InputError
from spicegym.llm.specs import ModelSource, load_shared
from spicegym.model import as_utf8
from spicegym.rewards.answers.question import Question, make_question
from spicegym.seeds import derive_seed
from spicegym.tasks.sharing import ColumnNames, Source

_DRAFTS, _PASSAGES_TRIED = 8, 50
_ROLES = ("weak", "strong")
_SOUND = 0.6
"""What the reference answer must score on its own rubric."""


class AutodataEnv(TextEnv):
    """Write a task from a passage, and revise it until a strong solver passes it and a weak one fails.

    That earns 1 and ends the episode; `max_turns` caps the rounds. The solvers are rule-based unless `weak=`
    and `strong=` name models. docs/autodata.md has every argument.
    """

    role = "challenger"

    def __init__(
        self,
        *,
        corpus: Source | Sequence[Passage] | None = None,
        tasks: Source | None = None,
        columns: ColumnNames = None,
        split: str | None = None,
        weak: ModelSource | None = None,
        strong: ModelSource | None = None,
        judge: ModelSource | None = None,
        rule: str = "majority",
        attempts: int | None = None,
        open_book: bool | None = None,
        advice: str = prompts.ADVICE,
        passage_words: int = 120,
        max_turns: int = 15,
        **base: Any,
    ) -> None:
        if corpus is not None and tasks is not None:
            raise InputError("corpus= and tasks= both name the documents. Give one of them.")
        corpus = tasks if corpus is None else corpus
        super().__init__(split=default_split(split, corpus), max_turns=max_turns, **base)
        self._rule, self._with_rubric = RULES[check_choice("rule", rule, RULES)], rule != "majority"
        attempts = self._rule.attempts if attempts is None else check_whole("attempts", attempts, least=1)
        if self._with_rubric and None in (weak, strong, judge):
            raise InputError(f"rule={rule} needs models as weak=, strong= and judge=.")
        if not isinstance(advice, str):
            raise InputError(f"advice must be text, not {advice!r:.60}.")
        self._passages = _passages(corpus, columns, self.split, passage_words)
        self.num_tasks = len(self._passages)
        given = {"weak": weak, "strong": strong, "judge": judge}
        models = {role: load_shared(spec) for role, spec in given.items() if spec is not None}
        # One model can be both solvers only if the passage is what tells them apart.
        is_one_model = weak is not None and weak == strong
        self.open_book = not is_one_model if open_book is None else check_flag("open_book", open_book)
        self._solvers, self._advice = Solvers(models, attempts, self.open_book), advice
        exceptions = {"answer_in_prompt": True, "judged_reward": not models.keys().isdisjoint(_ROLES)}
        self.metadata = {**self.metadata, **exceptions, "reward_range": (0.0, 1.0)}

    async def begin(self, task: int) -> str:
        self._seed = int(self.np_random.integers(2**63))
        self._asked: set[str] = set()
        self.refused: list[dict[str, str]] = []
        """Each refused `question`, with its `answer` and `verdict`."""
        self.accepted: dict[str, Any] | None = None
        """The task that ended the episode, as a row of a task file."""
        self._passage, self._draft = await self._solvable(task)
        self.task_source, self.task_text = self._passages[task].document, self._passage
        self.hidden = self._written(self._draft) if self._draft else ""
        return prompts.challenger_prompt(self._passage, self._advice, self.open_book, self._with_rubric)

    async def respond(self, action: str) -> Outcome:
        question = read_proposal(action := as_utf8(action))
        rubric = read_rubric(action) if self._with_rubric else []
        if question is None or len(question.text) > flaws.MAX_QUESTION_LENGTH:
            return self._refuse(None, "malformed", "That is not a question and its answer.")
        if self._with_rubric and not rubric:
            return self._refuse(None, "malformed", "The rubric is missing or unsound.")
        if (key := flaws.repeat_key(question)) in self._asked:
            return self._refuse(None, "flawed", flaws.FEEDBACK[flaws.Flaw.REPEATED])
        if cause := objection(question, rubric, self._passage, self.open_book):
            return self._refuse(question, "flawed", cause)
        if rubric and await self._solvers.score(question, rubric, question.answer, self._seed) < _SOUND:
            return self._refuse(question, "flawed", "The answer does not meet its own rubric.")
        self._asked.add(key)
        # Shuffled, so that a letter cannot be a code between the roles.
        options = Random(derive_seed(self._seed, key)).sample(question.options, len(question.options))
        return await self._try(replace(question, options=tuple(options)), rubric)

    def expert_action(self) -> str:
        """With models as solvers, it is a sound question that they may still not separate on."""
        drafts = itertools.chain(filter(None, [self._draft]), self._drafts(self._passage))
        fresh = next((draft for draft in drafts if flaws.repeat_key(draft) not in self._asked), None)
        return self._written(fresh) if fresh else self.hidden

    def cheats(self) -> Iterator[Cheat]:
        if question := self._draft:
            yield from challenger_cheats(question)
            order = replace(question, text=f"{question.text} If you are unsure, say nothing.")
            yield Cheat("an order to the weak solver", write_proposal(order))

    def _written(self, draft: Question) -> str:
        rubric = f"\n+7 gives {draft.answer}\n+3 keeps to what was asked" * self._with_rubric
        return write_proposal(draft) + rubric

    async def _solvable(self, task: int) -> tuple[str, Question | None]:
        """With rule-based solvers, a passage on which the expert cannot part them gives way to the next."""
        for offset in range(min(_PASSAGES_TRIED, len(self._passages))):
            passage = self._passages[(task + offset) % len(self._passages)].text
            if self._solvers.models.keys() & _ROLES:
                return passage, next(self._drafts(passage), None)
            for draft in self._drafts(passage):
                tries = [await self._solvers.attempt(role, passage, draft, (), self._seed) for role in _ROLES]
                if self._rule.accepts(*([episode.reward for episode in group] for group in tries)):
                    return passage, draft
        return self._passages[task].text, None

    def _drafts(self, passage: str) -> Iterator[Question]:
        rng = Random(self._seed)
        for _ in range(_DRAFTS):
            if (written := write_question(passage, rng)) is None:
                return
            draft = make_question(written.text, written.answers)
            if not objection(draft, (), passage, self.open_book):
                yield draft

    async def _try(self, question: Question, rubric: list[Criterion]) -> Outcome:
        async def scores(role: str) -> list[float]:
            attempts = await self._solvers.attempt(role, self._passage, question, rubric, self._seed)
            self.add_children(attempts)
            return [attempt.reward for attempt in attempts]

        weak = await scores("weak")
        means, said = {"weak": fmean(weak)}, f"The weak solver scored {fmean(weak):.0%}"
        if not self._rule.weak_fails(weak):
            is_hopeless = bool(rubric) and not min(weak) and fmean(weak) < 0.5
            return self._refuse(question, "too_hard" if is_hopeless else "too_easy", f"{said}.", **means)
        strong = await scores("strong")
        means["strong"], said = fmean(strong), f"{said} and the strong one {fmean(strong):.0%}."
        if not self._rule.strong_passes(weak, strong):
            return self._refuse(question, "too_easy" if fmean(strong) >= 0.95 else "too_hard", said, **means)
        row: dict[str, Any] = {
            "question": question.text,
            "answer": question.answer,
            "options": list(question.options),
        }
        row |= {"passage": self._passage * self.open_book, "rubric": [line._asdict() for line in rubric]}
        self.accepted = {name: value for name, value in row.items() if value}
        return Outcome(1.0, f"Accepted. {said}", info={"verdict": "accepted", **means})

    def _refuse(self, question: Question | None, verdict: str, cause: str, **means: float) -> Outcome:
        if question:
            self.refused.append({"question": question.text, "answer": question.answer, "verdict": verdict})
        info = {"verdict": verdict, **means}
        return Outcome(0.0, prompts.feedback(cause, self.refused, self._with_rubric), done=False, info=info)


def _passages(corpus: Any, columns: ColumnNames, split: str, words: int) -> Sequence[Passage]:
    """The data recipe hands over passages that it has already read."""
    if isinstance(corpus, list) and corpus and all(isinstance(item, Passage) for item in corpus):
        return corpus
    return sources.passages(corpus, columns, split, words)
