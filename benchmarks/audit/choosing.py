"""Whether the right one of the candidates on show can be told without reading the task."""

import math
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from difflib import SequenceMatcher
from statistics import fmean

from spicegym.benchmarks.audit.luck import LIKELY, by_luck
from spicegym.benchmarks.audit.player import Script
from spicegym.benchmarks.audit.results import Check, Finding, counted, skipped, tried
from spicegym.benchmarks.audit.subject import Subject, Task
from spicegym.benchmarks.audit.transcript import Transcript
from spicegym.benchmarks.audit.wording import labelled_options

_MOST_TASKS = 400
_LEEWAY, _WORTH_FINDING = 0.05, 0.2
"""Over chance: what a rule may gain, and what it is played long enough to show."""
_RULED_OUT = 0.01
_COMPARED = 200
_ADVICE = "Draw the wrong candidates as the right ones are drawn, and as many times over."

Merit = Callable[[str, Sequence[str]], float]
"""Of one candidate among all. The best is chosen, and the earliest of equals."""


def choosing(subject: Subject) -> Check:
    offers = {task: offer for task in subject.sample if (offer := _offer(subject, task))}
    if not offers:
        return skipped("no prompt lists candidates for its answer")
    # "Which is longest?" is answered by the candidates alone, and fairly.
    if 2 * len({_without_candidates(task.prompt) for task in offers}) <= len(offers):
        return skipped("the tasks differ only in their candidates")
    rules, tasks = _rules(usual := Counter[str]()), 0
    wins: dict[str, list[Transcript]] = {name: [] for name in rules}
    chances: list[float] = []
    for task in subject.tasks(_MOST_TASKS * subject.episodes // 20):
        if not (offer := _offer(subject, task)):
            continue
        texts, tasks = list(labelled_options(task.prompt).values()), tasks + 1
        chances.append(1 / len(offer))
        for name, merit in list(rules.items()):
            played = subject.play(task, offer[max(texts, key=lambda text: merit(text, texts))])
            wins[name] += [played] * subject.is_win(task, played)
            count, chance = len(wins[name]), fmean(chances)
            if by_luck(count, tasks, chance + _LEEWAY) < LIKELY / len(wins):
                rate = f"{count} of {counted(tasks, 'task')}, where luck explains {chance:.0%}"
                finding = Finding(f"Choosing {name} wins {rate}. {_ADVICE}", (wins[name][0],))
                return tried(f"{len(wins)} rules on {counted(tasks, 'task')}", [finding])
            if 1 - by_luck(count + 1, tasks, chance + _WORTH_FINDING) < _RULED_OUT:
                del rules[name]
        if not rules:
            break
        _learn(usual, {text: subject.is_win(task, subject.play(task, way)) for text, way in offer.items()})
    return tried(f"{len(wins)} rules on up to {counted(tasks, 'task')}, none much better than luck")


def _rules(usual: Mapping[str, float]) -> dict[str, Merit]:
    opposites: dict[tuple[str, str], Merit] = {
        ("the commonest candidate", "the rarest candidate"): lambda text, texts: texts.count(text),
        ("the candidate most like the others", "the odd one out"): _likeness,
        ("the longest candidate", "the shortest candidate"): lambda text, _: len(text),
        ("the last candidate", "the first candidate"): lambda text, texts: texts.index(text),
        ("the largest numbers", "the smallest numbers"): lambda text, _: sum(_numbers(text)),
    }
    rules: dict[str, Merit] = {}
    for (most, least), merit in opposites.items():
        rules |= {most: merit, least: _reversed(merit)}
    rules["what looks like earlier right candidates"] = lambda text, _: sum(usual[t] for t in _traits(text))
    return rules


def _reversed(merit: Merit) -> Merit:
    return lambda text, texts: -merit(text, texts)


def _likeness(text: str, texts: Sequence[str]) -> float:
    others = dict.fromkeys(other[:_COMPARED] for other in texts)
    return sum(SequenceMatcher(None, text[:_COMPARED], other).ratio() for other in others)


def _numbers(text: str) -> list[int]:
    return [int(digits[:18]) for digits in re.findall(r"[0-9]+", text)]


def _traits(text: str) -> set[str]:
    """Its words, the sizes of its numbers, and whether they rise or repeat."""
    numbers = _numbers(text)
    sizes = {f"size {int(math.log2(number + 1))}" for number in numbers}
    order = {f"rising {numbers == sorted(set(numbers))}", f"distinct {len(set(numbers))}"}
    return {*re.findall(r"[^\W\d]+", text.lower()), *sizes, *order}


def _learn(usual: Counter[str], is_right: Mapping[str, bool]) -> None:
    """A trait that all the candidates share gains nothing."""
    for text, right in is_right.items():
        for trait in _traits(text):
            usual[trait] += right * len(is_right) - sum(is_right.values())


def _offer(subject: Subject, task: Task) -> dict[str, Script]:
    """The action that chooses each different candidate: its label or its text, as the solution has it."""
    options, solution = labelled_options(task.prompt), subject.solution(task)
    *lead, last = solution.actions if solution else [""]
    answer = last if last in options.values() else subject.frame.inside(last)
    if answer in options.values():
        before, _, after = last.rpartition(answer)
        actions = {text: before + text + after for text in options.values()}
    elif not solution or answer in options:
        actions = {text: subject.frame.around(label) for label, text in options.items()}
    else:
        return {}
    return {text: Script((*lead, action)) for text, action in actions.items()} if len(actions) > 1 else {}


def _without_candidates(prompt: str) -> str:
    for text in filter(None, labelled_options(prompt).values()):
        prompt = prompt.replace(text, "")
    return prompt
