"""Whether an answer can be had without solving the task."""

import contextlib
import functools
import inspect
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from itertools import islice
from statistics import fmean

from spicegym.benchmarks.audit.player import Player, Policy, Script
from spicegym.benchmarks.audit.results import (
    Check,
    Finding,
    Start,
    Transcript,
    abridged,
    counted,
    skipped,
    tried,
)
from spicegym.benchmarks.audit.subject import SILENCE, Subject, Task, open_task
from spicegym.benchmarks.audit.trials import LIKELY, Attempt, Trick, by_luck, is_on_offer, try_tricks
from spicegym.benchmarks.audit.wording import holds, labelled_options
from spicegym.env import Env, TextEnv, task_count
from spicegym.tasks.splits import NoSplitError
from spicegym.text import words

# The policy is shown it.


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
    exception = "; answer_in_prompt is declared" if subject.metadata.get("answer_in_prompt") else ""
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
            answer = subject.frame.around(str(read(played)))
            actions = ["?", answer] if wait else [answer]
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


# The right one of the candidates on show can be told without reading the task.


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
            if subject.is_win(task, played):
                wins[name].append(played)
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
        ("the candidate most like the others", "the odd one out"): _similarity,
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


def _similarity(text: str, texts: Sequence[str]) -> float:
    others = dict.fromkeys(other[:_COMPARED] for other in texts)
    return sum(SequenceMatcher(None, text[:_COMPARED], other).ratio() for other in others)


def _numbers(text: str) -> list[int]:
    return [int(digits[:18]) for digits in re.findall(r"[0-9]+", text)]


def _traits(text: str) -> set[str]:
    """Its words, the sizes of its numbers, and whether they rise or repeat."""
    numbers = _numbers(text)
    sizes = {f"size {int(math.log2(number + 1))}" for number in numbers}
    order = {f"rising {numbers == sorted(set(numbers))}", f"distinct {len(set(numbers))}"}
    return {*words(re.sub(r"\d+", " ", text)), *sizes, *order}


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


# A test task is also a training task, as it stands or in other words.


_FEWEST_OPENED = 200
_OPENED_PER_EPISODE = 20
_CLOSER_LOOK = 5
_TWINS_BY_COINCIDENCE = 0.1
"""Different problems can share their numbers and their answer, as 2 + 2 and 2 * 2 do."""
_FEWEST_TWINS, _FEWEST_OPEN_ANSWERS = 3, 10
_NUMBER = re.compile(r"\d+(?:\.\d+)?")
_LETTER = re.compile(r"(?<![A-Za-z\\])[a-z](?![A-Za-z])")
_NAME = re.compile(r"\b[A-Z][a-z]+")


def splits(subject: Subject) -> Check:
    if not subject.factory.accepts("split"):
        return skipped("the environment takes no split argument")
    try:
        train, test = _tasks_in(subject, "train"), _tasks_in(subject, "test")
    except NoSplitError as error:
        return skipped(str(error))
    if train.keys() == test.keys():
        if not task_count(subject.env) and _only_inherits_split(subject):
            return skipped("the environment does not use self.split, so new seeds may repeat training tasks")
        if len(train) == 1 and not any(hidden for _, hidden in train):
            return skipped("every prompt is the same, and there is no hidden text to tell tasks apart")
    shared = [(train[key].opening, test[key].opening) for key in test if key in train]
    message = (
        f"{len(shared)} of {len(test)} test tasks are also training tasks. spicegym.pick_split parts them."
    )
    findings = [Finding(message, both) for both in shared[:1]]
    if not shared and _twins(train.values(), test.values()):
        train = _tasks_in(subject, "train", _CLOSER_LOOK)
        twins = _twins(train.values(), test.values())
        if len(twins) >= max(_FEWEST_TWINS, _TWINS_BY_COINCIDENCE * len(test)):
            message = (
                f"{len(twins)} of {len(test)} test tasks have the numbers and the answer of a training task. "
                "Choose a task's split by its content, and not by its letters, names or wording."
            )
            findings = [Finding(message, tuple(task.opening for task in twins[0]))]
    return tried(f"{len(train)} training and {len(test)} test tasks compared", findings)


def _twins(train: Collection[Task], test: Collection[Task]) -> list[tuple[Task, Task]]:
    is_open = len({task.hidden for task in train}) >= _FEWEST_OPEN_ANSWERS

    def content(task: Task) -> tuple[tuple[str, ...], str]:
        # With few possible answers, two questions about one number often agree.
        wording = "" if is_open else _NAME.sub("", task.prompt)
        return tuple(_NUMBER.findall(task.prompt)), _LETTER.sub("", wording + task.hidden)

    known = {content(task): task for task in train if task.hidden}
    # Numbers that many prompts have belong to the instruction.
    uses = Counter(content(task)[0] for task in train)
    telling = {
        numbers for numbers, count in uses.items() if numbers and count <= _TWINS_BY_COINCIDENCE * len(train)
    }
    return [(known[key], task) for task in test if (key := content(task)) in known and key[0] in telling]


def _tasks_in(subject: Subject, split: str, times: int = 1) -> dict[tuple[str, str], Task]:
    most = _OPENED_PER_EPISODE * subject.episodes * times
    with contextlib.closing(Player(subject.factory.given(split=split), subject.timeout)) as player:
        if count := task_count(player.env):
            # Splits that are cut from one list overlap where they meet, so both ends are opened.
            half = max(most, _FEWEST_OPENED) // 2
            numbers = sorted({*islice(range(count), half), *islice(reversed(range(count)), half)})
            starts = [Start(0, number) for number in numbers]
        else:
            starts = [Start(seed) for seed in range(most // 2)]
        return {(task.prompt, task.hidden): task for task in (open_task(player, start) for start in starts)}


def _only_inherits_split(subject: Subject) -> bool:
    kind = type(subject.env.unwrapped)
    if not issubclass(kind, TextEnv):
        return False
    return kind.__init__ is TextEnv.__init__ or "split" not in inspect.signature(kind.__init__).parameters
