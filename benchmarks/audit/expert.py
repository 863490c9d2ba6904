"""Whether the tasks can be solved at all."""

import contextlib
from statistics import fmean

from spicegym.benchmarks.audit.luck import ANY_GUESS, LIKELY, by_luck
from spicegym.benchmarks.audit.player import Player
from spicegym.benchmarks.audit.results import Check, Finding, counted, skipped, tried
from spicegym.benchmarks.audit.subject import Subject
from spicegym.tasks.splits import NoSplitError


def expert(subject: Subject) -> Check:
    if not subject.has_expert:
        return skipped("the environment has no expert")
    mean = fmean(subject.expert_episode(task).reward for task in subject.sample)
    tasks = counted(len(subject.sample), "task")
    detail = f"succeeded on {len(subject.solutions)} of {tasks}, earning {mean:.3g} on average"
    remarks = [_failures(subject, tasks)]
    # A model of the rewards may know the tasks that it learned from, and no others.
    if subject.estimate == "predicted_reward" and subject.factory.accepts("split"):
        with (
            contextlib.suppress(NoSplitError),
            contextlib.closing(Player(subject.factory.given(split="test"), subject.timeout)) as player,
        ):
            held_out = Subject(player, subject.episodes, subject.seed)
            remarks.append(_failures(held_out, counted(len(held_out.sample), "test task")))
    return tried(detail, remarks)


def _failures(subject: Subject, tasks: str) -> Finding | None:
    if not (failed := [subject.expert_episode(t) for t in subject.sample if not subject.solution(t)]):
        return None
    is_often = by_luck(len(failed), len(subject.sample), ANY_GUESS) < LIKELY
    is_excused = bool(subject.estimate and subject.solutions)
    is_excused &= not (is_often and subject.estimate == "predicted_reward")
    excuse = f" {subject.estimate} allows that." * is_excused
    return Finding(f"The expert failed on {len(failed)} of {tasks}.{excuse}", (failed[0],), is_excused)
