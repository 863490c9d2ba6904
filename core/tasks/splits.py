"""Which side, train or test, a key is on. Stored results depend on this rule, so it never changes."""

from collections.abc import Callable, Sequence
from typing import Literal, TypeVar, get_args

from spicegym.errors import InputError, unknown_name
from spicegym.seeds import derive_seed

T = TypeVar("T")
Split = Literal["train", "test", "all"]

_FIFTH_OF_RANKS = 2**63 // 5


class NoSplitError(InputError):
    """There is only one document, so nothing can be held out."""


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
    check_split(split)
    if split == "all" or not items:
        return list(items)
    ranks = [rank(key(item)) for item in items]
    lowest, highest = min(ranks), max(ranks)
    if lowest == highest:
        raise no_split(split, "The tasks come from")
    bound = cutoff(lowest, highest)
    return [item for item, place in zip(items, ranks, strict=True) if (place < bound) == (split == "test")]
