"""Scoring what a model has already said, by playing it to the environment."""

import contextlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from spicegym.agents.rollout.play import Assignment, Played
from spicegym.agents.rollout.runner import Runner, warn_of_errors
from spicegym.benchmarks.evaluation.plan import Plan, on_split
from spicegym.benchmarks.evaluation.playing import Out, claimed
from spicegym.benchmarks.evaluation.summary import Evaluation, summarise
from spicegym.benchmarks.transcripts import AGENT, Transcript, read_transcripts
from spicegym.envs.protocols import Recording
from spicegym.episode import Episode
from spicegym.errors import ContextOverflowError, InfrastructureError, InputError
from spicegym.factory import EnvFactory, EnvSource
from spicegym.model import Message
from spicegym.progress import progress
from spicegym.runs.config import anchored
from spicegym.runs.folder import SUMMARY
from spicegym.seeds import short_seed
from spicegym.tasks.reader import Source, source_name

_left = ContextVar[tuple[str, Mapping[str, Iterator[str | Message]]]]("left")
"""Of the transcript at hand: its failure, and what each side has yet to say."""


def score(
    env: EnvSource,
    file: Source,
    *,
    env_args: Mapping[str, Any] | None = None,
    column: str | None = None,
    out: Out = None,
) -> Evaluation:
    """Score a file of replies, tau2's results or ColBench's trajectories. No agent or user is called.

    `column` names that of the replies, if its name is not a usual one. A `task` column, with any `seed`,
    names tasks as `reset` takes them.
    """
    name, given = source_name(file), EnvFactory(env, env_args)
    transcripts = read_transcripts(name, given, column)
    if not transcripts.each:
        raise InputError(f"No reply of {name} answers a task that {given.name} keeps.")
    roles = {role: _recording(role) for each in transcripts.each for role in each.said if role != AGENT}
    factory = on_split(EnvFactory(env, roles | given.arguments | dict(transcripts.env_args)), None)
    work = _assignments(transcripts.each)
    tries = Counter(assignment.group for assignment in work)
    plan = Plan.checked(factory, len(tries), min(tries.values()), {})
    config = {"model": anchored(name)} | plan.as_config()
    with contextlib.nullcontext() if out is None else claimed(out, False, config) as folder:
        episodes = _play(factory, dict(zip(work, transcripts.each, strict=True)))
        result = summarise(episodes)
        if folder:
            for assignment, episode in zip(work, episodes, strict=True):
                folder.append_episodes([episode], {"sample": assignment.member})
            folder.write_json(SUMMARY, result.as_dict())
    return result


def _assignments(transcripts: Sequence[Transcript]) -> list[Assignment]:
    """With the seeds that an evaluation of every task has, so that the two can be compared."""
    work, tries = [], Counter[str]()
    for each in transcripts:
        usual = Assignment(f"eval-{each.task}", each.task, short_seed(0, "eval", each.task))
        own = usual if each.seed is None else Assignment(f"{usual.group}-{each.seed}", each.task, each.seed)
        work.append(replace(own, member=tries[own.group]))
        tries[own.group] += 1
    return work


def _play(factory: EnvFactory, work: Mapping[Assignment, Transcript]) -> list[Episode]:
    played: dict[int, Played] = {}

    def rewind(assignment: Assignment) -> None:
        transcript = work[assignment]
        _left.set((transcript.failure, {role: iter(said) for role, said in transcript.said.items()}))

    # A retry would find the transcript used up.
    runner = Runner(factory.source, _recording(AGENT), env_args=factory.arguments, retries=0, concurrency=8)
    with runner, progress("scoring", len(work)) as advance:

        def keep(index: int, result: Played) -> None:
            played[index], info = result, result[0].info
            if info.pop("context_overflow", False):
                info["out_of_replies"] = True
            advance()

        runner.stream(work, len(work), len(work), keep, rewind)
    warn_of_errors([cause for _, cause in played.values() if cause], len(work))
    return [played[index][0] for index in range(len(work))]


def _recording(role: str) -> Recording:
    async def recorded(messages: object) -> str | Message:
        failure, left = _left.get()
        if failure:
            raise InfrastructureError(f"It was never played, and ended with {failure}.")
        if (said := next(left[role], None)) is not None:
            return said
        if role == AGENT:  # The episode ends as one that filled its context does, with the score that it has.
            raise ContextOverflowError("The transcript has no more replies.")
        raise InfrastructureError(f"The transcript has no more replies of the {role}.")

    return Recording(recorded)
