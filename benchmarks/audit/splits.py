"""Whether a test task is also a training task."""

import contextlib
import inspect
from itertools import islice

from spicegym.benchmarks.audit.player import Player
from spicegym.benchmarks.audit.results import Check, Finding, skipped, tried
from spicegym.benchmarks.audit.subject import Subject, Task, open_task
from spicegym.benchmarks.audit.transcript import Start
from spicegym.env import TextEnv
from spicegym.factory import task_count
from spicegym.tasks.splits import NoSplitError

_FEWEST_OPENED = 200
_OPENED_PER_EPISODE = 20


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
    return tried(f"{len(train)} training and {len(test)} test tasks compared", findings)


def _side(subject: Subject, split: str) -> dict[tuple[str, str], Task]:
    most = _OPENED_PER_EPISODE * subject.episodes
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
