"""Text environments for stable-baselines3, or any library that wants numbers. It imports none of them."""

import functools
import zlib
from collections import Counter
from collections.abc import Sequence
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from spicegym.arguments import check_whole
from spicegym.env import lists_actions, text_start
from spicegym.errors import InputError
from spicegym.text import words

__all__ = ["SB3Wrapper"]

Vector = NDArray[np.float32]

_PAGE_BUCKETS, _ACTION_BUCKETS = 32, 16
_RELATIONS = 6
ACTION_FEATURES = _RELATIONS + _ACTION_BUCKETS
PAGE_FEATURES = _PAGE_BUCKETS + 1


class SB3Wrapper(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Gives an environment that has `legal_actions()` a discrete action space and numeric observations.

    Action i plays the i-th legal action, counting round again past the last, so every number is legal.
    An observation is made from text that the agent has seen: the page's hashed words, the turns so far, and
    for each action its own words and how well they match the task's. `info` gains `text`, `action` and
    `is_success`. A page with more than `max_actions` is an error.
    """

    def __init__(self, env: gym.Env[str, str], max_actions: int = 16) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, max_actions=max_actions)
        gym.Wrapper.__init__(self, env)
        if not lists_actions(env):
            raise InputError(
                f"{type(env.unwrapped).__name__} lists no legal actions. "
                "Give it a legal_actions() method that returns strings."
            )
        self._slots = check_whole("max_actions", max_actions, least=1)
        self.action_space = gym.spaces.Discrete(self._slots)
        size = PAGE_FEATURES + self._slots * ACTION_FEATURES
        self.observation_space = gym.spaces.Box(0.0, 1.0, (size,), np.float32)
        self._task = ""
        self._taken: list[str] = []
        self._legal: list[str] = []

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Vector, dict[str, Any]]:
        """Start an episode, and give its first page as features."""
        self._task, info = text_start(self.env.reset(seed=seed, options=options))
        self._taken = []
        return self._observe(self._task), {**info, "text": self._task}

    def step(self, action: np.int64) -> tuple[Vector, SupportsFloat, bool, bool, dict[str, Any]]:
        """Play the legal action that has this number."""
        if not self._legal:
            raise gym.error.ResetNeeded("No episode is running. Call reset() first.")
        number = action.item() if isinstance(action, np.ndarray) and action.size == 1 else action
        text = self._legal[check_whole("action", number, least=0, most=self._slots - 1) % len(self._legal)]
        page, reward, terminated, truncated, info = self.env.step(text)
        self._taken.append(text)
        # A truncated episode's last page keeps its actions, since learners estimate its value.
        observation = self._observe(page, ended=terminated, may_be_empty=terminated or truncated)
        info = {**info, "text": page, "action": text}
        if "success" in info:
            info["is_success"] = info["success"]
        return observation, float(reward), bool(terminated), bool(truncated), info

    def action_masks(self) -> NDArray[np.bool_]:
        """Which numbers are distinct actions now, under the name that MaskablePPO looks for."""
        return np.arange(self._slots) < len(self._legal)

    def _observe(self, page: str, *, ended: bool = False, may_be_empty: bool = False) -> Vector:
        legal = [] if ended else list(self.env.get_wrapper_attr("legal_actions")())
        if not (legal or may_be_empty) or not all(isinstance(action, str) for action in legal):
            raise InputError(f"legal_actions() must return one or more strings, but gave {legal!r:.100}.")
        if len(legal) > self._slots:
            raise InputError(f"A page has {len(legal)} legal actions. Raise max_actions from {self._slots}.")
        self._legal = legal
        return describe(self._task, page, legal, self._taken, self._slots)


def describe(task: str, page: str, actions: Sequence[str], taken: Sequence[str], slots: int) -> Vector:
    """Features of the text seen so far: the page's, then a row for each slot."""
    rows = np.zeros((slots, ACTION_FEATURES), np.float32)
    wanted, lines = _words(task), [_words(line) for line in page.splitlines()]
    uses = Counter(word for action in actions for word in _words(action))
    for row, action in zip(rows, actions, strict=False):
        # A verb that all the actions have tells none of them apart.
        own = frozenset(word for word in _words(action) if uses[word] < len(actions)) or _words(action)
        line = max(lines, key=lambda line: (len(line & own), -len(line)), default=frozenset[str]())
        row[:4] = 1, action in taken, _share(own, wanted), _share(line - own, wanted) if line & own else 0
        row[_RELATIONS:] = _hashed(own, _ACTION_BUCKETS)
    shares = rows[:, 2:4]
    rows[:, 4:_RELATIONS] = (shares == shares.max(axis=0)) & (shares > 0)
    progress = np.array([len(taken) / (len(taken) + 5)], np.float32)
    return np.concatenate([_hashed(_words(page), _PAGE_BUCKETS), progress, rows.ravel()])


def _share(found: frozenset[str], wanted: frozenset[str]) -> float:
    return len(found & wanted) / max(len(found), 1)


@functools.lru_cache(maxsize=4096)
def _words(text: str) -> frozenset[str]:
    return frozenset(words(text))


@functools.lru_cache(maxsize=4096)
def _hashed(found: frozenset[str], buckets: int) -> Vector:
    counts = np.zeros(buckets, np.float32)
    for word in found:
        counts[zlib.crc32(word.encode()) % buckets] += 1
    counts /= max(float(np.linalg.norm(counts)), 1)
    return counts
