"""For recipes that curate their own training data: drawing candidates, and counting those rejected."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from random import Random
from typing import Any

from pydantic import Field

from spicegym.agents import DPO
from spicegym.agents.curation.pipeline import DATA, FUNNEL, REJECTED, write_results
from spicegym.agents.curation.work import Record, Rejected
from spicegym.agents.learners.learner import Learner
from spicegym.agents.learners.turns import encoded
from spicegym.agents.rollout.play import Assignment
from spicegym.episode import Episode, Group, Turn, by_group
from spicegym.errors import ContextOverflowError
from spicegym.intervals import share_of
from spicegym.llm.specs import ModelSource
from spicegym.model import Message, Request
from spicegym.seeds import derive_seed
from spicegym.training import offline
from spicegym.training.loop import SCHEDULES, Training
from spicegym.training.premises import check_premise
from spicegym.training.settings import TrainSettings

FILES = (offline.COLLECTED, DATA, REJECTED, FUNNEL)
_FORMAT = 1
_log = logging.getLogger("spicegym")

Select = Callable[[Group, Record], Group]
"""From a task's candidates to the episodes to learn from. It adds what it chose to the record."""


class CuratingSettings(TrainSettings):
    limit: int = Field(96, ge=1)
    """The most tasks to draw candidates for."""
    tasks_per_step: int = Field(8, ge=1)
    beta: float = Field(0.1, gt=0)
    """DPO's."""
    nll_weight: float = Field(0.0, ge=0)
    """Of the chosen reply's likelihood, in DPO's loss."""


class Funnel:
    def __init__(self, training: Training, settings: CuratingSettings) -> None:
        self._training, self._settings = training, settings
        with training.train_env() as env:
            self.env: Any = env.unwrapped
        dice, count = Random(derive_seed(settings.seed, "funnel")), self.env.num_tasks
        withheld = training.validation.numbers if training.validation else frozenset()
        drawn = dice.sample(range(count), min(settings.limit + len(withheld), count))
        self._tasks = [task for task in drawn if task not in withheld][: settings.limit]

    def draw(
        self,
        options: Sequence[Mapping[str, Any]],
        player: ModelSource | None = None,
        review: Callable[[list[Group]], list[Group]] = lambda groups: groups,
    ) -> list[Group]:
        """For each task, a candidate for each of `reset`'s `options`. `review` may add to their `info`.

        Any failure that outlasts the retries stops the run, so that resuming loses no task.
        """
        training, at_once = self._training, offline.tasks_at_once(self._training, len(options))

        def batch(step: int) -> list[Group]:
            work = [
                Assignment(str(task), task, runner.seed_for("candidates", task), member, own)
                for task in self._tasks[step * at_once : (step + 1) * at_once]
                for member, own in enumerate(options)
            ]
            try:
                groups = by_group(runner.play(work))
            except ContextOverflowError:
                return []
            whole = [group for group in groups if not any(episode.error for episode in group)]
            return training.world.on_leader(lambda: review(whole))

        with training.shared_runner(
            training.train_env, player or training.model, {}, max_error_rate=0
        ) as runner:
            steps = math.ceil(len(self._tasks) / at_once)
            return offline.gather(training, "collect", offline.COLLECTED, steps, batch)

    def sift(self, groups: Sequence[Group], select: Select) -> list[Group]:
        """What `select` keeps. Every task ends as a kept or a rejected record."""
        by_task, examples, kept, rejected = {group[0].task: group for group in groups}, [], [], []
        for task in self._tasks:
            record: Record = {"format": _FORMAT, "task": task, "source": self.env.source_of(task)}
            try:
                if task not in by_task:
                    raise ContextOverflowError("Its prompt does not fit the context. Raise max_context.")
                record["candidates"] = [
                    {"reply": e.turns[0].reply.with_thinking, "reward": e.reward} for e in by_task[task]
                ]
                examples.append(select(by_task[task], record))
                kept.append(record)
            except Rejected as rejection:
                rejected.append(record | {"stage": rejection.stage, "reason": rejection.reason})
            except ContextOverflowError as error:
                rejected.append(record | {"stage": "too_long", "reason": str(error)})
        self._training.world.on_leader(lambda: write_results(self._training.folder, kept, rejected))
        _log.info(f"Kept {len(kept)} of {len(self._tasks)} records to learn from.")
        return examples

    def example(self, messages: Sequence[Message], turn: Turn) -> Episode:
        """`turn` as the reply to `messages`. One that the model drew after another prompt keeps its ids."""
        model, sampling = self._training.model, self._settings.sampling()
        tokens = encoded(model, Request(messages, sampling, 0), turn.reply)
        reply = (turn.tokens or tokens).reply
        reply = reply[: model.chat.room(tokens.prompt, sampling.max_context, sampling.max_new_tokens)]
        tokens = replace(tokens, reply=reply, sampler=model.identity)
        return Episode(turns=[replace(turn, observation=messages[-1]["content"], tokens=tokens)])

    def dpo(self) -> DPO:
        """For examples that are a chosen episode and then a rejected one."""
        options = self._settings.for_learner(beta=self._settings.beta, nll_weight=self._settings.nll_weight)
        return DPO(self._training.model, pairs=lambda pair: [(pair[0], pair[1])], **options)

    def learn(self, stage: str, learner: Callable[[], Learner], examples: Sequence[Group]) -> None:
        training, settings = self._training, self._settings
        check_premise(
            training,
            stage,
            "the share of records that are kept",
            lambda: share_of(len(examples), len(self._tasks)),
            above=0,
            advice=f"{REJECTED} says why each fell. Raise max_new_tokens, or take a larger model.",
        )
        if examples:
            size = settings.tasks_per_step
            offline.learn_from(
                training, stage, settings.steps, learner(), examples, size, schedule=SCHEDULES["linear"]
            )
            training.evaluate("after")
