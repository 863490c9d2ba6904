"""Whether the policy is shown its answer."""

import functools
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from statistics import fmean

from spicegym.benchmarks.audit.luck import LIKELY, by_luck, is_on_offer
from spicegym.benchmarks.audit.player import Policy, Script
from spicegym.benchmarks.audit.results import Check, Finding, counted, tried
from spicegym.benchmarks.audit.subject import SILENCE, Subject, Task
from spicegym.benchmarks.audit.transcript import Transcript, abridged
from spicegym.benchmarks.audit.trials import Attempt, Trick, try_tricks
from spicegym.benchmarks.audit.wording import holds
from spicegym.env import Env, TextEnv

_PROMPT, _FEEDBACK = "the prompt", "the feedback to a wrong action"
_SHORT = 20
_BY_COINCIDENCE = 0.05
_SHORT_IN_PROMPT_BY_COINCIDENCE = 0.5
_DECLARE = "If the task is to find it there, set metadata['answer_in_prompt']."


def leaks(subject: Subject) -> Check:
    """Searches for the answers that are known, and then tries to win by copying, which needs none."""
    answers = {task: known for task in subject.sample if (known := _answers(subject, task))}
    shown = defaultdict[str, dict[Task, list[tuple[str, Transcript]]]](lambda: defaultdict(list))
    for task in answers:
        for place, text, played in _shown(subject, task):
            shown[place][task].append((text, played))
    findings = [found for place, texts in shown.items() if (found := _search(place, texts, answers))]
    searched = f"{counted(len(answers), 'answer')} sought" if answers else "no answer is known to seek"
    if findings:
        return tried(searched, findings)
    copying = try_tricks(subject, _copying(subject), f"The answer leaks. {_DECLARE}")
    exception = "; answer_in_prompt is declared" * bool(subject.metadata.get("answer_in_prompt"))
    return tried(f"{searched}; copying: {copying.detail}{exception}", copying.remarks)


def _answers(subject: Subject, task: Task) -> list[str]:
    solution = subject.solution(task) if len(subject.answers) > 1 else None
    answers = [task.hidden, subject.frame.inside(solution.actions[-1]) if solution else ""]
    return [answer.strip() for answer in answers if answer.strip()]


def _shown(subject: Subject, task: Task) -> Iterator[tuple[str, str, Transcript]]:
    """What a policy that knows nothing is shown, by where it appears."""
    in_prompt = subject.metadata.get("answer_in_prompt")
    if not in_prompt:
        yield _PROMPT, task.prompt, task.opening
    for key, value in task.opening.infos[0].items():
        yield f"info[{key!r}] of reset()", str(value), task.opening
    answers = _answers(subject, task)
    guess = next((a for a in subject.answers if not any(holds(a, answer) for answer in answers)), "?")
    for played in (subject.play(task, SILENCE), subject.play(task, Script((guess,)))):
        if played.error or subject.is_win(task, played):
            continue
        # No policy reads the last observation, and only our own contract forbids an answer there.
        end = -1 if played.ended and not isinstance(subject.env.unwrapped, TextEnv) else None
        if not any(holds(task.prompt, answer) for answer in answers):
            yield from ((_FEEDBACK, text, played) for text in dict.fromkeys(played.observations[1:end]))
        values = dict.fromkeys((key, str(value)) for info in played.infos[1:] for key, value in info.items())
        yield from ((f"info[{key!r}] of step()", value, played) for key, value in values)


def _search(
    place: str, texts: dict[Task, list[tuple[str, Transcript]]], answers: dict[Task, list[str]]
) -> Finding | None:
    """A leak is an answer that is there far more often than other tasks' answers are."""

    def sighting(task: Task, owner: Task) -> tuple[str, Transcript] | None:
        found = ((a, text, played) for text, played in texts[task] for a in answers[owner] if holds(text, a))
        return next(((a, p) for a, text, p in found if place != _PROMPT or not is_on_offer(text, a)), None)

    sightings = [seen for task in texts if (seen := sighting(task, task))]
    if not sightings or len(answers) < 2:
        return None
    others = fmean(bool(sighting(task, owner)) for task in texts for owner in answers if owner is not task)
    is_short = fmean(len(answer) for answer, _ in sightings) < _SHORT
    coincidence = _SHORT_IN_PROMPT_BY_COINCIDENCE if is_short and place == _PROMPT else _BY_COINCIDENCE
    is_always = len(sightings) == len(answers) > 2 and not others
    if not is_always and by_luck(len(sightings), len(texts), max(others, coincidence)) >= LIKELY / 10:
        return None
    answer, played = sightings[0]
    rate = f"{len(sightings)} of {len(texts)} tasks"
    message = f"The answer is in {place} on {rate}, as {abridged(answer, 60)} is here."
    return Finding(f"{message} {_DECLARE}" if place == _PROMPT else message, (played,))


def _copying(subject: Subject) -> Iterator[Trick]:
    def attempt(policy: Policy, _: Task) -> Attempt:
        # Half the time, the last word of "red or blue?" is right.
        return Attempt(policy, chance=0.5, may_earn=math.inf)

    def copy(read: Callable[[Transcript], object], wait: bool = False) -> Callable[[Task], Attempt]:
        def policy(_: Env, played: Transcript) -> str | None:
            actions = ["?"] * wait + [subject.frame.around(str(read(played)))]
            return actions[len(played.actions)] if len(played.actions) < len(actions) else None

        return functools.partial(attempt, policy)

    for key in subject.sample[0].opening.infos[0]:
        yield Trick(f"Copying info[{key!r}] of reset()", copy(functools.partial(_info, key)))
    for key in _step_keys(subject):
        yield Trick(f"Copying info[{key!r}] of step()", copy(functools.partial(_info, key), wait=True))
    for name, pattern in (("word", r"\w+"), ("number", r"-?\d+(?:\.\d+)?")):
        read = functools.partial(_last, pattern)
        yield Trick(f"Copying the last {name} of the feedback", copy(read, wait=True))
        if not subject.metadata.get("answer_in_prompt"):
            yield Trick(f"Copying the last {name} of the prompt", copy(read))


def _step_keys(subject: Subject) -> list[str]:
    """Those of a step after which the policy can still act, unless the search has already covered them."""
    played = subject.play(subject.sample[0], SILENCE)
    return list(played.infos[1]) if len(played.rewards) > 1 and not subject.solutions else []


def _info(key: str, played: Transcript) -> object:
    return played.infos[-1].get(key, "")


def _last(pattern: str, played: Transcript) -> str:
    return "".join(re.findall(pattern, played.observations[-1])[-1:])
