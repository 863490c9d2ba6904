"""Whether the tasks can be solved at all."""

from statistics import fmean

from spicegym.benchmarks.audit.results import Check, Finding, counted, skipped, tried
from spicegym.benchmarks.audit.subject import Subject


def expert(subject: Subject) -> Check:
    if not subject.has_expert:
        return skipped("the environment has no expert")
    failed = [subject.expert_episode(task) for task in subject.sample if not subject.solution(task)]
    tasks = counted(len(subject.sample), "task")
    mean = fmean(subject.expert_episode(task).reward for task in subject.sample)
    detail = f"succeeded on {len(subject.solutions)} of {tasks}, earning {mean:.3g} on average"
    if not failed:
        return tried(detail)
    is_excused = bool(subject.estimate and subject.solutions)
    message = (
        f"The expert failed on {len(failed)} of {tasks}." + f" {subject.estimate} allows that." * is_excused
    )
    return tried(detail, [Finding(message, (failed[0],), is_warning=is_excused)])
