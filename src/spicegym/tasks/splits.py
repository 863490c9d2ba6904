"""Which side, train or test, a key is on. Stored results depend on this rule, so it never changes."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Literal, TypeVar, get_args

import numpy as np

from spicegym.errors import InputError, unknown_name
from spicegym.seeds import derive_seed
from spicegym.tasks.near_copies import Sketch, united

T = TypeVar("T")
Split = Literal["train", "test", "all"]

_FIFTH_OF_RANKS = 2**63 // 5

RUN_FORMAT = 2
run_format = ContextVar("run_format", default=RUN_FORMAT)
"""That of the run at hand, which goes on reading and grouping documents as it did when it began."""


class NoSplitError(InputError):
    """There is only one document, so nothing can be held out."""


@contextlib.contextmanager
def as_in_format(number: int) -> Iterator[None]:
    token = run_format.set(number)
    try:
        yield
    finally:
        run_format.reset(token)


def check_split(split: str) -> None:
    if split not in get_args(Split):
        raise unknown_name("split", split, get_args(Split))


def rank(key: str) -> int:
    return derive_seed("split", key)


def cutoff(lowest: int, highest: int) -> int:
    """Ranks below this are test. It moves only as far as it must to leave neither side empty."""
    return min(max(_FIFTH_OF_RANKS, lowest + 1), highest)


def no_split(split: str, subject: str, hint: str = "") -> NoSplitError:
    return NoSplitError(
        f"{subject} only one distinct document, so there is no {split!r} side. "
        f'Use split="all", or add documents.{hint}'
    )


def pick_split(items: Sequence[T], split: str, key: Callable[[T], str] = str) -> list[T]:
    """The items on one side, in their order. Items with one key stay together; a fifth of keys are test."""
    return _pick(items, split, lambda: [rank(key(item)) for item in items])


def pick_documents(
    items: Sequence[T], split: str, key: Callable[[T], str], text: Callable[[T], str]
) -> list[T]:
    """As `pick_split`, but keys whose texts are near copies stay together too. An item may have no text."""

    def ranks() -> list[int]:
        own = [rank(key(item)) for item in items]
        parts = list(dict.fromkeys(part for part in zip(own, map(text, items), strict=True) if part[1]))
        if not parts or run_format.get() == 1:
            return own
        before = [place for place, _ in parts]
        sketches = np.array([Sketch().add(passage).values() for _, passage in parts])
        moved = dict(zip(before, united(np.array(before), lambda: [sketches]).tolist(), strict=True))
        return [moved.get(place, place) for place in own]

    return _pick(items, split, ranks)


def _pick(items: Sequence[T], split: str, ranked: Callable[[], list[int]]) -> list[T]:
    check_split(split)
    if split == "all" or not items:
        return list(items)
    ranks = ranked()
    lowest, highest = min(ranks), max(ranks)
    if lowest == highest:
        raise no_split(split, "The tasks come from")
    bound = cutoff(lowest, highest)
    return [item for item, place in zip(items, ranks, strict=True) if (place < bound) == (split == "test")]
