"""A text cut in two: from a corpus's passage, or from a user's file."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from spicegym.corpus import Passage
from spicegym.errors import InputError
from spicegym.tasks import pick_split, read_tasks
from spicegym.tasks.sharing import ColumnNames, Source, shared_until_changed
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
