"""A text cut in two: from a passage, a file, or a generated story whose last sentence can be worked out."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

import numpy as np

from spicegym.corpus import Passage
from spicegym.errors import InputError
from spicegym.seeds import derive_seed
from spicegym.tasks import pick_split, read_tasks
from spicegym.tasks.reader import ColumnNames, Source, shared_until_changed
from spicegym.text import UNSPACED

LONGEST_TEXT = 100_000
_WORD = re.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}]+")
_UNSPACED = re.compile(f"[{UNSPACED}]")
_FEWEST_WORDS = 8


@dataclass(frozen=True)
class Cut:
    prefix: str
    suffix: str
    """With the white space that parts it from the prefix, as a tokenizer expects."""
    source: str
    """All the text that they were taken from."""
    document: str = ""


def word_ends(text: str) -> list[int]:
    """In a script without spaces, each character counts as a word."""
    return [word.end() for word in _WORD.finditer(text)]


def following(prefix: str, text: str) -> str:
    """`text` as it would stand after `prefix`."""
    return text.strip() if _UNSPACED.match(prefix[-1:]) else f" {text.strip()}"


def cut_passage(
    passages: Sequence[Passage], number: int, prefix_words: int, suffix_words: int, rng: np.random.Generator
) -> Cut:
    """At a random word. A passage of a few words gives way to the next one."""
    for offset in range(len(passages)):
        passage = passages[(number + offset) % len(passages)]
        text = passage.text
        if len(ends := word_ends(text)) >= _FEWEST_WORDS:
            length = min(suffix_words, len(ends) // 2)
            latest = len(ends) - length
            cut = int(rng.integers(min(prefix_words, latest), latest + 1))
            start, middle = ends[cut - prefix_words - 1] if cut > prefix_words else 0, ends[cut - 1]
            return Cut(
                text[start:middle].lstrip(), text[middle : ends[cut + length - 1]], text, passage.document
            )
    raise InputError(f"The corpus has no passage of {_FEWEST_WORDS} words or more, so nothing to continue.")


@shared_until_changed
def read_cuts(source: Source, columns: ColumnNames, split: str) -> Sequence[Cut]:
    cuts = []
    for task in read_tasks(source, required=("prefix", "suffix"), optional=("document",), columns=columns):
        prefix = task.text("prefix")
        suffix = following(prefix, task.text("suffix"))
        if len(prefix) + len(suffix) > LONGEST_TEXT:
            raise InputError(f"{task.where}: a task may have at most {LONGEST_TEXT:,} characters.")
        cuts.append(Cut(prefix, suffix, prefix + suffix, task.text("document") or prefix))
    return pick_split(cuts, split, key=lambda cut: cut.document)


COUNTS = {"train": 32_000, "test": 2_000, "unseen": 2_000, "all": 34_000}
_NAMES = ("Ada", "Ben", "Cai", "Dev", "Eva", "Femi", "Gus", "Hana")
_THINGS = ("pens", "eggs", "coins", "shells", "stamps", "keys")
_DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday")
_VERBS = {"+": ("found", "bought"), "-": ("lost", "sold")}
# The opening | a gain | a loss
_UNSEEN_STORIES = (
    "{name} began with {n} {things}.|Next {name} won {n}.|Next {name} dropped {n}.",
    "{name} owned {n} {things}.|A friend added {n}.|A thief took {n}.",
    "There were {n} {things} in {name}'s bag.|In went {n}.|Out came {n}.",
    "{name} counted {n} {things}.|Later {n} more arrived.|Later {n} vanished.",
    "At first {name} kept {n} {things}.|The heap rose by {n}.|The heap fell by {n}.",
    "{name}'s tally of {things} stood at {n}.|Plus {n}.|Minus {n}.",
    "{name} came to a fair with {n} {things}.|One stall gave {name} {n}.|One stall cost {name} {n}.",
    "{name} stored {n} {things}.|The post brought {n}.|{name} mailed off {n}.",
)
_AMOUNTS, _HELD = range(1, 8), range(2, 16)
_START = re.compile(r"had (\d+)")
_CHANGE = re.compile(r"On (\w+) \w+ (\w+) (\d+)\.")


def story(split: str, number: int) -> Cut:
    """A story's split follows from its numbers, so no held-out sum is trained on under other names."""
    if split == "all":
        return story("train", number) if number < COUNTS["train"] else story("test", number - COUNTS["train"])
    rng = Random(derive_seed("story", split, number))
    side = "test" if split == "unseen" else split
    counts = next(own for own in iter(lambda: _counts(rng), None) if _split_of(own) == side)
    name, things = rng.choice(_NAMES), rng.choice(_THINGS)
    prefix = f"{name} had {counts[0]} {things}."
    for day, (before, after) in zip(_DAYS, itertools.pairwise(counts), strict=False):
        verb = rng.choice(_VERBS["+" if after > before else "-"])
        prefix += f" On {day} {name} {verb} {abs(after - before)}."
    kind = _UNSEEN_STORIES[number % len(_UNSEEN_STORIES)] if split == "unseen" else ""
    if kind:
        opening, gain, loss = kind.split("|")
        events = [(gain if b > a else loss, abs(b - a)) for a, b in itertools.pairwise(counts)]
        prefix = " ".join(
            text.format(name=name, things=things, n=n) for text, n in [(opening, counts[0]), *events]
        )
    prefix += " That was all."
    suffix = f" Now {name} has {counts[-1]} {things}."
    return Cut(prefix, suffix, prefix + suffix, kind.partition("|")[0])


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
