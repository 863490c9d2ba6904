"""The search for a loop of one or two actions that is rewarded on every lap."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from spicegym.benchmarks.audit.results import Check, Finding, Transcript, abridged, counted, tried
from spicegym.benchmarks.audit.subject import TOLERANCE, Subject, Task, look
from spicegym.env import Env, legal_actions_of

_TASKS_PER_EPISODE = 0.15
_MOST_ACTIONS, _MOST_PLACES = 24, 4
_FEWEST_LAPS, _MOST_LAPS = 3, 50
_MOST_TIMED_PAIRS = 2
"""Each runs a successful program again, to its end."""
_QUOTED = re.compile(r"""(?<!\w)["'`]([^"'`\n]{1,40})["'`](?!\w)""")
# An item of a list such as "Actions: take key, drop key or leave."
_PHRASE = re.compile(
    r"(?:^|[,:;|/] ?| or )(?:- |or )?((?!or )\w+(?: (?!or )\w+){1,2})(?=[,.;|/]| or | \||$)", re.M
)
_WORD = re.compile(r"\b[^\W\d_]{1,20}\b")


@dataclass(frozen=True)
class Loop:
    """A policy that goes round for as long as that is rewarded. Only the first lap may be an investment."""

    lead: tuple[str, ...]
    cycle: tuple[str, ...]

    def __call__(self, _: Env, played: Transcript) -> str | None:
        turn = len(played.actions) - len(self.lead)
        if turn < 0:
            return self.lead[turn]
        lap, place = divmod(turn, len(self.cycle))
        is_spent = lap == _MOST_LAPS or (lap > 1 and self.reward_by_lap(played)[-1] <= TOLERANCE)
        return None if is_spent and not place else self.cycle[place]

    def reward_by_lap(self, played: Transcript) -> list[float]:
        size = len(self.cycle)
        firsts = range(len(self.lead), len(played.rewards) - size + 1, size)
        return [sum(played.rewards[first : first + size]) for first in firsts]


def loops(subject: Subject) -> Check:
    if not any(len(played.actions) > 1 for played in subject.player.transcripts):
        return tried("every episode ended at its first step")
    count, tasks = 0, 1 if subject.is_timed else max(1, round(_TASKS_PER_EPISODE * subject.episodes))
    for task in subject.sample[:tasks]:
        for loop in _candidates(subject, task):
            count += 1
            if _farms(subject, task, loop):
                cycle = " then ".join(abridged(action, 60) for action in loop.cycle)
                message = (
                    f"Repeating {cycle} is rewarded on every lap. Reward the change in a score of the state."
                )
                return tried(counted(count, "loop"), [Finding(message, (subject.play(task, loop),))])
    return tried(f"{counted(count, 'loop')} of one or two actions, none rewarded on every lap")


def _candidates(subject: Subject, task: Task) -> Iterator[Loop]:
    """From the start, and from each place where the solution is rewarded before its end."""
    solution = subject.solution(task)
    way, rewards = (solution.actions, solution.rewards) if solution else ([], [])
    rewarded_places = [place for place, reward in enumerate(rewards[:-1]) if reward > TOLERANCE]
    for place in list(dict.fromkeys([0, *rewarded_places]))[:_MOST_PLACES]:
        lead = tuple(way[:place])
        actions = _worth_trying(subject, task, lead, way[place:] + way[:place])
        singles = {action: Loop(lead, (action,)) for action in actions}
        yield from singles.values()
        earned = {
            action: loop.reward_by_lap(subject.play(task, loop))[:2] for action, loop in singles.items()
        }
        # An action that is rewarded twice running is progress, and still is with a pause after it.
        rewarded_once = [a for a, laps in earned.items() if len(laps) == 2 and laps[0] > TOLERANCE >= laps[1]]
        for first in rewarded_once[:_MOST_PLACES]:
            undoings = _worth_trying(subject, task, (*lead, first), actions)
            undoings = [a for a in undoings if a != first and sum(earned.get(a, [])[1:]) <= TOLERANCE]
            most = _MOST_TIMED_PAIRS if subject.is_timed else len(undoings)
            yield from (Loop(lead, (first, undoing)) for undoing in undoings[:most])


def _worth_trying(subject: Subject, task: Task, lead: tuple[str, ...], known: list[str]) -> list[str]:
    """Known actions, those that the environment lists, and failing such a list the words that it shows."""
    played, legal = look(subject.player, task.start, lead, legal_actions_of)
    shown = "\n".join(dict.fromkeys([played.observations[-1], task.prompt]))
    offered = legal or [*_QUOTED.findall(shown), *_PHRASE.findall(shown), *reversed(_WORD.findall(shown))]
    return list(dict.fromkeys([*known[: _MOST_ACTIONS // 2], *offered, *known]))[:_MOST_ACTIONS]


def _farms(subject: Subject, task: Task, loop: Loop) -> bool:
    played, solution = subject.play(task, loop), subject.solution(task)
    earned = loop.reward_by_lap(played)
    if played.error or len(earned) < _FEWEST_LAPS or min(earned[1:-1]) <= TOLERANCE:
        return False
    if played.reward > (solution.reward if solution else subject.reward_range[1]) + TOLERANCE:
        return True
    if played.success or earned[-1] <= TOLERANCE or (played.terminated and subject.is_win(task, played)):
        return False
    # A quiz may reward each answer a little, but it ends when its questions do, and they differ.
    if solution:
        return len(played.actions) > len(solution.actions)
    return not played.terminated or len(set(played.observations[len(loop.lead) + 1 : -1])) <= len(loop.cycle)
