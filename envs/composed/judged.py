"""Judged-v0: any environment, with a judge model's score as its reward."""

from collections.abc import Awaitable
from dataclasses import replace
from typing import Any

from spicegym.arguments import check_choice, check_flag
from spicegym.env import Env, Outcome
from spicegym.envs.composed.inner import Arguments, Inner, Questions, Relay
from spicegym.errors import InputError
from spicegym.factory import EnvSource
from spicegym.llm.specs import ModelSource
from spicegym.rewards.judges.judge import Judge
from spicegym.tasks.reader import ColumnNames, Source

TRUE_REWARD = "true_reward"


class Judged(Relay):
    """Play any environment, or a file of questions, for the score that a judge model gives.

    Args:
        env: Any text environment: an id, a class, or one that is already made.
        judge: The model that scores each finished episode.
        tasks: A task file for `env`. Without `env`, a file of questions, whose answers are optional.
        mode: `right-wrong` pays 1 or 0. `pointwise` pays a tenth of a score out of 10.
        reference: Show the judge the task's hidden answer.
        votes: One is greedy. More are sampled: verdicts vote, and scores are averaged.
    """

    def __init__(
        self,
        env: EnvSource | Env | None = None,
        *,
        judge: ModelSource,
        env_args: Arguments = None,
        tasks: Source | None = None,
        columns: ColumnNames = None,
        mode: str = "right-wrong",
        reference: bool = False,
        votes: int = 1,
        split: str | None = None,
        **base: Any,
    ) -> None:
        if env is None and tasks is None:
            raise InputError("Give the judge something to score: env=ID, or tasks= with a file of questions.")
        self._mode = check_choice("mode", mode, ("right-wrong", "pointwise"))
        self._shows_reference, self._has_rules = check_flag("reference", reference), env is not None
        super().__init__([Inner(env or Questions, env_args, split, tasks, columns)], split=split, **base)
        self._judge, self.num_tasks = Judge(judge, votes), self._inner.num_tasks
        self.metadata = {**self.metadata, "judged_reward": True, "reward_range": (0.0, 1.0)}

    def begin(self, task: int) -> str:
        self._prompt = self._enter(self._inner, *self._inner.place(task, self._seed()))
        if self._shows_reference and not self.hidden:
            raise InputError(f"Task {task} has no answer to show the judge. Add one, or set reference=false.")
        self._judge_seed = self._seed()
        self._ending: tuple[str, Outcome] | None = None
        return self._prompt

    def respond(self, action: str) -> Outcome | Awaitable[Outcome]:
        if self._ending is None:
            outcome = self._pass_on(action)
            if not (outcome.done or outcome.truncated or len(self._inner.exchange[::2]) >= self.max_turns):
                return replace(outcome, score=0.0, info=self._parts(outcome))
            self._ending = action, outcome
        elif action != self._ending[0]:  # After a judge's failure, only the same step can be tried again.
            raise InputError("That episode has ended and awaits its judge. Repeat the last action, or reset.")
        return self._judged(self._ending[1])

    async def _judged(self, outcome: Outcome) -> Outcome:
        ask = self._judge.rightness if self._mode == "right-wrong" else self._judge.score
        reference = self.hidden if self._shows_reference else ""
        earlier = (f"{message['role']}: {message['content']}" for message in self.conversation_so_far)
        score = await ask(
            "\n\n".join([*earlier, self._prompt]), self._inner.exchange, reference, self._judge_seed
        )
        success = outcome.success if self._has_rules else score > 0.5
        return replace(outcome, score=score, success=success, info=self._parts(outcome))

    def _parts(self, outcome: Outcome) -> dict[str, Any]:
        return {**outcome.info, TRUE_REWARD: outcome.score} if self._has_rules else {}
