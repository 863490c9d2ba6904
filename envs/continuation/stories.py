"""Short stories in which a count changes, so that the last sentence can be worked out from the rest."""

import itertools
import re
from random import Random

from spicegym.envs.continuation.tasks import Cut
from spicegym.seeds import derive_seed

COUNTS = {"train": 32_000, "test": 2_000, "all": 34_000}
_NAMES = ("Ada", "Ben", "Cai", "Dev", "Eva", "Femi", "Gus", "Hana")
_THINGS = ("pens", "eggs", "coins", "shells", "stamps", "keys")
_DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday")
_VERBS = {"+": ("found", "bought"), "-": ("lost", "sold")}
_AMOUNTS, _HELD = range(1, 8), range(2, 16)
_START = re.compile(r"had (\d+)")
_CHANGE = re.compile(r"On (\w+) \w+ (\w+) (\d+)\.")


def story(split: str, number: int) -> Cut:
    """A story's split follows from its numbers, so no held-out sum is trained on under other names."""
    if split == "all":
        return story("train", number) if number < COUNTS["train"] else story("test", number - COUNTS["train"])
    rng = Random(derive_seed("story", split, number))
    counts = next(own for own in iter(lambda: _counts(rng), None) if _split_of(own) == split)
    name, things = rng.choice(_NAMES), rng.choice(_THINGS)
    prefix = f"{name} had {counts[0]} {things}."
    for day, (before, after) in zip(_DAYS, itertools.pairwise(counts), strict=False):
        verb = rng.choice(_VERBS["+" if after > before else "-"])
        prefix += f" On {day} {name} {verb} {abs(after - before)}."
    prefix += " That was all."
    suffix = f" Now {name} has {counts[-1]} {things}."
    return Cut(prefix, suffix, prefix + suffix)


def running_counts(prefix: str) -> str:
    """A scripted thought that leads to a story's last sentence."""
    count = int(_START.findall(prefix)[0])
    steps = [f" {count}"]
    for day, verb, amount in _CHANGE.findall(prefix):
        sign = "+" if verb in _VERBS["+"] else "-"
        count += int(sign + amount)
        steps.append(f" {day} {sign} {amount} = {count}")
    return "".join(steps)


def _counts(rng: Random) -> list[int]:
    counts = [rng.choice(_HELD)]
    for _ in range(rng.randint(3, len(_DAYS))):
        counts.append(rng.choice([count for count in _HELD if abs(count - counts[-1]) in _AMOUNTS]))
    return counts


def _split_of(counts: list[int]) -> str:
    return "test" if derive_seed(*counts) % 5 == 0 else "train"
