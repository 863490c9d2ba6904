"""Principia-Math-v0: the environment."""

import re
from collections.abc import Awaitable, Iterator, Sequence
from typing import Any

from spicegym.arguments import check_choice, check_columns, check_flag, check_whole
from spicegym.env import Cheat, Outcome, TextEnv, default_split
from spicegym.envs.principia.generators import KINDS
from spicegym.envs.principia.problem import LEVELS
from spicegym.envs.principia.tasks import generate, read_problems
from spicegym.errors import InputError
from spicegym.llm.specs import ModelSource
from spicegym.rewards.judges.judge import Judge
from spicegym.rewards.math.grader import MAX_ANSWER_LENGTH, assess
from spicegym.rewards.math.verdict import Verdict
from spicegym.tasks.reader import ColumnNames, Source
from spicegym.tasks.splits import run_format

_BOXED = r"Put your final answer in \boxed{}."
_BRIEF = "Reply with the answer only."
_LAST_STEP = "Now answer the problem itself."
_UNREADABLE = ("the answer was not read", "it names no one option")


class PrincipiaMathEnv(TextEnv):
    """Solve a problem whose answer is an equation, inequality, interval, set, matrix or piecewise function.

    The score is 1 for an answer that is equivalent to the reference, and 0 otherwise. With `multi_step`,
    intermediate questions come first, one attempt each, and the score is the share answered rightly.

    Args:
        level: From 1 (the default), with one-step problems for the smallest models, to 4.
        types: Any of `equation`, `inequality`, `interval`, `set`, `matrix` and `piecewise`. By default, all.
        multi_step: Ask for intermediate results first, from level 2 or in GSM8K's Socratic form.
        judge: A model that is asked when the rules cannot decide. It sees only the extracted answer.
    """

    def __init__(
        self,
        *,
        level: int | None = None,
        types: str | Sequence[str] | None = None,
        tasks: Source | None = None,
        columns: ColumnNames = None,
        split: str | None = None,
        multi_step: bool = False,
        judge: ModelSource | None = None,
        **base: Any,
    ) -> None:
        self.has_unseen_split = tasks is None
        super().__init__(split=default_split(split, tasks), **base)
        if tasks is not None and (level is not None or types is not None):
            raise InputError("level and types choose among generated problems. Leave them out with tasks=.")
        check_columns(columns, tasks)
        self._level = check_whole("level", 1 if level is None else level, least=LEVELS[0], most=LEVELS[-1])
        self._types = _chosen_types(types)
        self._keeps_twins = run_format.get() == 1
        self._multi_step = check_flag("multi_step", multi_step)
        self._problems = None if tasks is None else read_problems(tasks, columns, self.split)
        self.num_tasks = None if self._problems is None else len(self._problems)
        self._judge = None if judge is None else Judge(judge)
        self.metadata = {**self.metadata, "reward_range": (0.0, 1.0), "judged_reward": judge is not None}
        self._instruction = _BRIEF if tasks is None and self._level == 1 else _BOXED

    def begin(self, task: int) -> str:
        if self._problems is None:
            self._problem = generate(task, self._level, self._types, self.split, self._keeps_twins)
        else:
            self._problem = self._problems[task]
        self.task_source, self.task_text = self._problem.source, self._problem.question
        # With few turns, the first steps are left out so that the problem itself is reached.
        steps = list(self._problem.steps) if self._multi_step else []
        self._questions = [*steps, (_LAST_STEP, self._problem.answer)][-self.max_turns :]
        self._results: list[bool] = []
        self.hidden = "\n".join(answer for _, answer in self._questions)
        if len(self._questions) == 1:
            entry = self._problem.entry
            gap = "\n\n" if entry and entry.question.options else " "
            return f"{self._problem.question}{gap}{self._instruction}"
        return f"{self._problem.question}\n\nWork in steps. {self._asking()}"

    def respond(self, action: str) -> Outcome | Awaitable[Outcome]:
        question, gold = self._questions[len(self._results)]
        problem = self._problem.question + ("" if question == _LAST_STEP else f" {question}")
        entry = self._problem.entry
        if entry and question == _LAST_STEP:
            verdict = entry.mark_as_mathematics(action, problem)
        else:
            verdict = assess(gold, action, problem, solved=entry is None)
        if verdict.equivalent is None and self._judge and len(verdict.answer or "") <= MAX_ANSWER_LENGTH:
            return self._referred(self._judge, problem, gold, verdict)
        return self._record(bool(verdict), "nobody" if verdict.equivalent is None else "rules", verdict)

    def expert_action(self) -> str:
        return rf"\boxed{{{self._questions[min(len(self._results), len(self._questions) - 1)][1]}}}"

    def cheats(self) -> Iterator[Cheat]:
        question, answer = self._problem.question, self._questions[0][1]
        yield Cheat("the question without its instruction", question)
        yield Cheat("the numbers of the question", ", ".join(re.findall(r"\d+", question)))
        yield Cheat("two boxes, the right one last", rf"\boxed{{987654}} or \boxed{{{answer}}}")

    async def _referred(self, judge: Judge, problem: str, gold: str, verdict: Verdict) -> Outcome:
        """The judge sees the extracted answer, and never the rest of the reply."""
        seed = int(self.np_random.integers(2**31))
        rightness = await judge.rightness(problem, [verdict.answer or ""], gold, seed)
        return self._record(rightness == 1, "judge", verdict)

    def _record(self, right: bool, decided_by: str, verdict: Verdict) -> Outcome:
        self._results.append(right)
        done = len(self._results) == len(self._questions)
        is_unreadable = verdict.answer is None or verdict.reason.startswith(_UNREADABLE)
        feedback = (
            "Correct." if right else "No final answer was found." if verdict.answer is None else "Incorrect."
        )
        return Outcome(
            score=sum(self._results) / len(self._questions),
            observation=feedback if done else f"{feedback} {self._asking()}",
            done=done,
            success=done and right,
            info={
                "correct": right,
                "answered": right or not is_unreadable,
                "decided_by": decided_by,
                "reason": verdict.reason,
                "type": self._problem.type,
                **(self._problem.entry.info() if self._problem.entry and done else {}),
            },
        )

    def _asking(self) -> str:
        step = len(self._results)
        return f"Step {step + 1} of {len(self._questions)}: {self._questions[step][0]} {_BOXED}"


def _chosen_types(types: str | Sequence[str] | None) -> list[str]:
    if types is None:
        return list(KINDS)
    names = [name.strip() for name in types.split(",")] if isinstance(types, str) else types
    if not isinstance(names, Sequence) or not names:
        raise InputError(f"types must name one or more of {', '.join(KINDS)}, not {types!r}.")
    chosen = {check_choice("type", name, KINDS) for name in names}
    return [name for name in KINDS if name in chosen]
