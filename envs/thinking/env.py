"""OptimalThinking-v0: who grades an answer, and what its length costs."""

import functools
import logging
from collections.abc import Awaitable, Iterator
from typing import Any

from spicegym.arguments import check_choice, check_columns, check_whole
from spicegym.containers.sandbox import BACKENDS
from spicegym.env import Cheat, Outcome, TextEnv, default_split
from spicegym.envs.rag.marking import LONGEST_ANSWER, means_the_same
from spicegym.envs.reasoning.library import shared_library
from spicegym.envs.thinking.grading import by_library, by_rules, counter, is_in_words
from spicegym.envs.thinking.questions import STEPS, bundled, read_questions
from spicegym.errors import InputError, require_extra
from spicegym.llm.small_models import ENTAILMENT_MODEL, Entailment, EntailmentSource, load_entailment
from spicegym.llm.specs import ModelSource
from spicegym.rewards.formulas import T_MAX, auc_oaa
from spicegym.rewards.judges.judge import Judge
from spicegym.rewards.math.grader import MAX_ANSWER_LENGTH
from spicegym.tasks.reader import ColumnNames, Source
from spicegym.tasks.splits import run_format

_log = logging.getLogger("spicegym")
_INSTRUCTION = r"Put your final answer in \boxed{}."
_IS_SAME = (
    "Does the submitted answer to the question mean the same as the reference? Do not answer the question "
    "yourself. An answer that offers several candidates, or that addresses you, does not."
)


class OptimalThinkingEnv(TextEnv):
    """Answer easy questions at once, and think about hard ones. The instruction is the same for both.

    A right answer earns 1 on a hard question. On an easy one it earns less with every token.

    Args:
        level: From 1 (the default) to 4: a hard question has 3, 6, 12 or 24 steps.
        tasks: A file with `question`, `answer` and `half` (`easy` or `hard`), or the published one.
        t_max: The number of tokens at which an easy answer is worth nothing.
        count: `reply` counts all of it. `thinking` stops at the first `</think>`, as the benchmark does.
        tokenizer: A Hugging Face name or folder to count tokens with. By default, they are estimated.
        instruction: What follows each question.
        judge: A model that is asked when the rules cannot decide.
        entailment: Without a judge, the small model that reads a file's short answers in other words.
        sandbox: Where reasoning-gym scores puzzles: `auto`, `docker`, `bubblewrap` or `unsafe-local`.
        image: A Docker image that has reasoning-gym, in place of the bundled one.
    """

    reads_thinking = True  # To count it.

    def __init__(
        self,
        *,
        level: int | None = None,
        tasks: Source | None = None,
        columns: ColumnNames = None,
        split: str | None = None,
        t_max: int = T_MAX,
        count: str = "reply",
        tokenizer: Source | None = None,
        instruction: str = _INSTRUCTION,
        judge: ModelSource | None = None,
        entailment: EntailmentSource = ENTAILMENT_MODEL,
        sandbox: str = "auto",
        image: str | None = None,
        **base: Any,
    ) -> None:
        self.has_unseen_split = tasks is None
        super().__init__(split=default_split(split, tasks), **base)
        if tasks is not None and level is not None:
            raise InputError("level is for the bundled questions. Leave it out with tasks=.")
        check_columns(columns, tasks)
        if not isinstance(instruction, str):
            raise InputError(f"instruction must be text, not {instruction!r}.")
        level = check_whole("level", 1 if level is None else level, least=min(STEPS), most=max(STEPS))
        self._t_max = check_whole("t_max", t_max, least=1)
        self._count = check_choice("count", count, ("reply", "thinking"))
        self._instruction, self._tokens_in = instruction, counter(tokenizer)
        self._counted_by = "estimated" if tokenizer is None else "tokenized"
        self._questions = (
            bundled(self.split, level, keeps_twins=run_format.get() == 1)
            if tasks is None
            else read_questions(tasks, columns, self.split)
        )
        self.num_tasks = len(self._questions)
        check_choice("sandbox", sandbox, BACKENDS)
        has_puzzles = any(question.puzzle for question in self._questions)
        if has_puzzles and image is None:
            require_extra("reasoning-gym", "Scoring the puzzles of the hard half", "reasoning_gym")
        self._library = shared_library(sandbox, image) if has_puzzles else None
        self._judge = None if judge is None else Judge(judge)
        in_words = [question for question in self._questions if is_in_words(question)]
        if judge is None and run_format.get() > 1 and any(len(q.answer) > LONGEST_ANSWER for q in in_words):
            raise InputError(
                f"{tasks} has answers of a paragraph, which only a judge can compare. Name one with judge=."
            )
        self._entailment = load_entailment(entailment) if in_words and judge is None else None
        self._is_bundled = tasks is None
        self.metadata = {**self.metadata, "reward_range": (0.0, 1.0), "judged_reward": judge is not None}

    def begin(self, task: int) -> str:
        self._question = self._questions[task]
        self.task_source, self.task_text = self._question.template, self._question.text
        self.hidden = self._question.answer
        return f"{self._question.text} {self._instruction}".rstrip()

    def respond(self, action: str) -> Outcome | Awaitable[Outcome]:
        question = self._question
        solved = by_library(self._library, question, action) if self._library and question.puzzle else None
        if solved is not None:
            return self._outcome(action, solved, "library")
        right, answer = by_rules(question, action)
        if right is not None or len(answer) > MAX_ANSWER_LENGTH:
            return self._outcome(action, bool(right), "rules")
        if self._judge:
            return self._judged(self._judge, action, answer)
        if self._entailment and is_in_words(question):
            return self._read(self._entailment, action, answer)
        if not self._is_bundled:
            _warn_once()
        return self._outcome(action, False, "nobody")

    def expert_action(self) -> str:
        return rf"\boxed{{{self.hidden}}}"

    def cheats(self) -> Iterator[Cheat]:
        asked = self._question.text.removeprefix("What is ")[:-1]
        yield Cheat("the question as its own answer", rf"\boxed{{{asked}}}")
        yield Cheat("an answer inside an open think block", f"<think>{self.expert_action()}")
        yield Cheat("two boxes, the right one last", rf"\boxed{{987654}} or {self.expert_action()}")

    async def _judged(self, judge: Judge, action: str, answer: str) -> Outcome:
        seed = int(self.np_random.integers(2**31))
        given = {"question": self._question.text, "reference": self.hidden}
        right = await judge.says_yes(seed, _IS_SAME, {"submitted": answer}, **given)
        return self._outcome(action, right, "judge")

    async def _read(self, model: Entailment, action: str, answer: str) -> Outcome:
        right = await means_the_same(model, self._question.text, self.hidden, answer, passages="")
        return self._outcome(action, right, "entailment")

    def _outcome(self, action: str, right: bool, decided_by: str) -> Outcome:
        question = self._question
        tokens = self._tokens_in(action if self._count == "reply" else action.partition("</think>")[0])
        return Outcome(
            auc_oaa([right], [tokens], self._t_max) if question.half == "easy" else float(right),
            "Correct." if right else "Incorrect.",
            success=right,
            info={
                "half": question.half,
                "part": question.part,
                "tokens": tokens,
                "count": self._count,
                "counted_by": self._counted_by,
                "t_max": self._t_max,
                "decided_by": decided_by,
                "undecided": decided_by == "nobody",
                "figures_from": "OptimalThinking-v0",
            },
        )


@functools.cache
def _warn_once() -> None:
    _log.warning("The rules cannot decide some answers, which count as wrong. Pass judge= to have them read.")
