"""A space of any Unicode text, which also crosses the shared memory of async vector environments."""

import multiprocessing
import string
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Text
from gymnasium.vector.utils import create_shared_memory, read_from_shared_memory, write_to_shared_memory

from spicegym.errors import InputError

__all__ = ["UnicodeText"]

MAX_TEXT_LENGTH = 1_000_000
_SAMPLE_ALPHABET = string.ascii_letters + string.digits + string.punctuation + " \néß≤λ漢🙂"
_SAMPLE_LENGTH = 64


class UnicodeText(Text):
    """Every string of at most `max_length` characters. The stock `Text` takes only letters and digits."""

    def __init__(self, max_length: int = MAX_TEXT_LENGTH, seed: int | None = None) -> None:
        super().__init__(max_length, min_length=0, charset=_SAMPLE_ALPHABET, seed=seed)

    def contains(self, x: Any) -> bool:
        """Whether `x` is a string that is short enough."""
        return isinstance(x, str) and len(x) <= self.max_length

    def sample(self, mask: Any = None, probability: Any = None) -> str:
        """A short random string."""
        if mask is None and probability is None:
            mask = (int(self.np_random.integers(min(_SAMPLE_LENGTH, self.max_length) + 1)), None)
        return super().sample(mask, probability)

    @property
    def is_np_flattenable(self) -> bool:
        """Never, since any character may occur."""
        return False

    def __repr__(self) -> str:
        return f"UnicodeText({self.max_length})"


def _slots(space: UnicodeText, memory: Any) -> np.ndarray:
    """A row for each environment: a length, then that many code points."""
    return np.frombuffer(memory.get_obj(), dtype="<u4").reshape(-1, space.max_length + 1)


class _SharedTexts(Sequence[str]):
    """Gymnasium reads shared memory once and copies the result each step, so this must be a live view."""

    def __init__(self, slots: np.ndarray) -> None:
        self._slots = slots

    def __len__(self) -> int:
        return len(self._slots)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return tuple(self)[index]
        slot = self._slots[index]
        return slot[1 : 1 + slot[0]].tobytes().decode("utf-32-le", "surrogatepass")

    def __deepcopy__(self, memo: object) -> tuple[str, ...]:
        return tuple(self)


@create_shared_memory.register(UnicodeText)
def _create(space: UnicodeText, n: int = 1, ctx: Any = multiprocessing) -> Any:
    return ctx.Array("I", n * (space.max_length + 1))


@read_from_shared_memory.register(UnicodeText)
def _read(space: UnicodeText, shared_memory: Any, n: int = 1) -> Any:
    return _SharedTexts(_slots(space, shared_memory))


@write_to_shared_memory.register(UnicodeText)
def _write(space: UnicodeText, index: int, value: str, shared_memory: Any) -> None:
    if len(value) > space.max_length:
        raise InputError(f"An observation has {len(value):,} characters; the limit is {space.max_length:,}.")
    slot = _slots(space, shared_memory)[index]
    slot[0] = len(value)
    slot[1 : 1 + len(value)] = np.frombuffer(value.encode("utf-32-le", "surrogatepass"), dtype="<u4")
