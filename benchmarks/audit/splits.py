"""Whether a test task is also a training task, as it stands or in other words."""

import contextlib
import inspect
import re
from collections import Counter
from collections.abc import Collection
from itertools import islice

from spicegym.benchmarks.audit.player import Player
from spicegym.benchmarks.audit.results import Check, Finding, skipped, tried
from spicegym.benchmarks.audit.subject import Subject, Task, open_task
from spicegym.benchmarks.audit.transcript import Start
from spicegym.env import TextEnv, task_count
from spicegym.tasks.splits import NoSplitError

_FEWEST_OPENED = 200
_OPENED_PER_EPISODE = 20
_CLOSER_LOOK = 5
_BY_COINCIDENCE = 0.1
"""Different problems can share their numbers and their answer, as 2 + 2 and 2 * 2 do."""
_FEWEST_TWINS, _FEWEST_OPEN_ANSWERS = 3, 10
_NUMBER = re.compile(r"\d+(?:\.\d+)?")
_LETTER = re.compile(r"(?<![A-Za-z\\])[a-z](?![A-Za-z])")
_NAME = re.compile(r"\b[A-Z][a-z]+")


def splits(subject: Subject) -> Check:
    if not subject.factory.accepts("split"):
        return skipped("the environment takes no split argument")
    try:
        train, test = _side(subject, "train"), _side(subject, "test")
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
        train = _side(subject, "train", _CLOSER_LOOK)
        twins = _twins(train.values(), test.values())
        if len(twins) >= max(_FEWEST_TWINS, _BY_COINCIDENCE * len(test)):
            message = (
                f"{len(twins)} of {len(test)} test tasks have the numbers and the answer of a training task. "
                "Choose a task's side by its content, and not by its letters, names or wording."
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
        numbers for numbers, count in uses.items() if numbers and count <= _BY_COINCIDENCE * len(train)
    }
    return [(known[key], task) for task in test if (key := content(task)) in known and key[0] in telling]


def _side(subject: Subject, split: str, times: int = 1) -> dict[tuple[str, str], Task]:
    most = _OPENED_PER_EPISODE * subject.episodes * times
    with contextlib.closing(Player(subject.factory.given(split=split), subject.timeout)) as player:
        if count := task_count(player.env):
            # Sides that are cut from one list overlap where they meet, so both ends are opened.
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
