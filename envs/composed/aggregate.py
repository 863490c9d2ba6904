"""Reviewing candidate solutions and giving one answer, as in AggLM (arXiv:2509.06870)."""

from collections.abc import Sequence
from dataclasses import replace
from random import Random
from typing import Any

from spicegym.arguments import check_flag, check_number, check_whole
from spicegym.env import Outcome
from spicegym.envs.composed.attempts import (
    RECORD,
    Episodes,
    Recording,
    check_reopened,
    inner_of,
    open_recording,
)
from spicegym.envs.composed.inner import DEFAULT_ENV, Arguments, Inner, Relay
from spicegym.envs.composed.pools import Pool, aggregation_prompt, listing, mixed, pools_of
from spicegym.envs.composed.scripted import ScriptedAttempts, scripted_pool, spoiled_pool
from spicegym.episode import HELD_OUT
from spicegym.errors import InputError
from spicegym.factory import EnvSource
from spicegym.seeds import derive_seed
from spicegym.tasks.reader import ColumnNames, Source
from spicegym.tasks.splits import run_format

_ANSWERS = 3
"""In a scripted pool. With one easy pool for two hard ones, the commonest is as often right as any other."""


class AggregateEnv(Relay):
    """Review several attempts at a task, and give one answer. The task's own environment grades it.

    Args:
        env: The environment that sets and grades tasks. By default that of `episodes`, or Principia-Math-v0.
        tasks: A task file for `env`.
        episodes: Make pools from the folder of `eval --split train --samples 8`, or a list of `Episode`s.
        candidates: The attempts in a pool.
        easy_per_hard: Keep every hard pool, and this many easy ones for each. None keeps all.
        masked: Hide the pool, as a control.
    """

    role = "aggregator"

    def __init__(
        self,
        *,
        env: EnvSource | None = None,
        env_args: Arguments = None,
        tasks: Source | None = None,
        columns: ColumnNames = None,
        episodes: Episodes | None = None,
        candidates: int = 8,
        easy_per_hard: float | None = 0.5,
        masked: bool = False,
        split: str | None = None,
        **base: Any,
    ) -> None:
        self._size = check_whole("candidates", candidates, least=2)
        self._is_masked = check_flag("masked", masked)
        if episodes is not None and (tasks or columns):
            raise InputError("episodes= brings its own tasks. Leave tasks= and columns= out.")
        self._easy_per_hard = None if easy_per_hard is None else check_number("easy_per_hard", easy_per_hard)
        inner = (
            Inner(env or DEFAULT_ENV, env_args, split, tasks, columns)
            if episodes is None
            else inner_of(episodes, env, env_args)
        )
        super().__init__([inner], split=split, **base)
        self._script, self._format = ScriptedAttempts(inner, _ANSWERS), run_format.get()
        self._pools: Sequence[Pool] = ()
        if episodes is not None:
            recording = open_recording(episodes)
            self._pools, self.task_split = self._recorded_pools(recording), recording.held_out
            self.has_unseen_split = False
        self.num_tasks = len(self._pools) or inner.num_tasks
        self.metadata = {**inner.env.metadata, **self.metadata, "answer_in_prompt": True}

    def begin(self, task: int) -> str:
        self.pool = self._live_pool() or (self._pools[task] if self._pools else self._scripted_pool(task))
        problem = self.pool.problem
        check_reopened(self._inner, problem, self._enter(self._inner, problem.task, problem.seed))
        self.task_source = self.task_source or problem.prompt  # A problem may have several pools.
        if problem.split in HELD_OUT:
            self.task_split = problem.split
        shown = 0 if self._is_masked else len(problem.attempts)
        shuffled = Random(self._seed()).sample(problem.attempts, shown)
        self._listed = listing([attempt.exchange[::2] for attempt in shuffled])
        return aggregation_prompt(problem.prompt, self._listed)

    def respond(self, action: str) -> Outcome:
        # A copy of the pool is no answer, though a grader would find its last candidate there.
        outcome, pool = self._pass_on(action.replace(self._listed, "")), self.pool
        parts = {"is_hard": pool.is_hard, "vote_correct": pool.vote, "pool_has_gold": pool.has_gold}
        # They would tell an agent with turns left whether to trust the vote.
        has_ended = outcome.done or outcome.truncated or len(self._actions) + 1 >= self.max_turns
        return replace(outcome, info={**outcome.info, **parts}) if has_ended else outcome

    def _live_pool(self) -> Pool | None:
        if "episodes" not in self._options:
            return None
        problems = open_recording(self._options["episodes"]).problems
        if len(problems) != 1:
            raise InputError(f"A pool is scored episodes of one task and seed, not of {len(problems)}.")
        return pools_of(problems[0], self._size)[0]

    def _scripted_pool(self, task: int) -> Pool:
        if self._format == 1:
            return spoiled_pool(self._inner, task, self._seed(), self._size, self._easy_per_hard)
        rng = Random(derive_seed("pool", task))
        odds = 1 / (_ANSWERS - 1) if self._easy_per_hard is None else self._easy_per_hard
        is_hard = rng.random() * (1 + odds) < 1
        return scripted_pool(self._script.problem(task), self._size, is_hard, rng)

    def _recorded_pools(self, recording: Recording) -> Sequence[Pool]:
        if (key := ("pools", self.split, self._size, self._easy_per_hard)) not in recording.derived:
            by_problem = [pools_of(problem, self._size) for problem in recording.in_split(self.split)]
            every = [pool for pools in by_problem for pool in pools]
            recording.derived[key] = (
                every if self._easy_per_hard is None else mixed(by_problem, self._easy_per_hard)
            )
        pools: list[Pool] = recording.derived[key]
        if not any(len(pool.problem.attempts) > 1 for pool in pools):
            raise InputError(f"A pool takes several attempts at one problem. Record them with: {RECORD}")
        return pools
