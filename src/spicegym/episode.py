"""What was played: turns, episodes and groups of them."""

import logging
import math
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from statistics import fmean
from typing import Any, Self

import numpy as np

from spicegym.errors import InfrastructureError, InputError
from spicegym.model import Message, Reply, Sampling, Schema, Tokens, ToolCall, Usage
from spicegym.seeds import text_key

HELD_OUT = ("test", "unseen")

Files = dict[str, bytes | None]
"""Contents by name. None stands for a file that was past a limit."""
MAX_FILES_A_TURN, MAX_BYTES_A_TURN = 16, 8 * 2**20
AGENT_FAILED = "agent_failed"
"""In `info`, whether an agent program crashed or passed a limit before its episode was over."""
_OF_A_REPLY = ("text", "thinking", "tool_calls", "cut_off", "tokens", "usage")
_log = logging.getLogger("spicegym")


@dataclass
class Turn:
    """One observation, the action that answered it, and that step's reward."""

    observation: str
    action: str
    reward: float
    cut_off: bool = False
    """Whether the reply ran into the token limit."""
    tokens: Tokens | None = field(default=None, repr=False)
    """The ids that were sampled, if the model gives them. They are not recorded."""
    files: Files = field(default_factory=dict, repr=False)
    """What the environment attached during the step, and for the first turn during the reset too."""
    legal_actions: tuple[str, ...] = field(default=(), repr=False)
    """What the environment listed with the observation, if it lists actions."""
    usage: Usage | None = field(default=None, repr=False)
    """None if the model counts no tokens. Unlike `tokens`, it is recorded."""
    text: str | None = field(default=None, repr=False)
    """What the reply said, apart from its thinking and its calls. By default it is the action."""
    thinking: str = field(default="", repr=False)
    """The reply's thoughts, which are never graded."""
    tool_calls: tuple[ToolCall, ...] = field(default=(), repr=False)
    """Those that the model made natively. The action has a line of JSON for each."""
    tool_results: tuple[str, ...] = field(default=(), repr=False)
    """The answer to each of them."""

    @classmethod
    def of(cls, observation: str, reply: Reply, reward: float, **more: Any) -> Self:
        """The turn that a model's reply makes."""
        parts = {key: getattr(reply, key) for key in _OF_A_REPLY}
        return cls(observation, **{"action": reply.action, "reward": reward, **parts, **more})

    @property
    def reply(self) -> Reply:
        """The model's reply, in its parts."""
        reply = Reply(**{key: getattr(self, key) for key in _OF_A_REPLY})
        if reply.action == self.action:
            return reply
        # The environment reads thinking. The lines of any calls come last.
        return replace(reply, written=self.action.rsplit("\n", len(self.tool_calls))[0])

    def __post_init__(self) -> None:
        self.text = self.action if self.text is None else self.text
        if self.tokens:
            self.usage = Usage(len(self.tokens.prompt), len(self.tokens.reply))

    def record(self) -> dict[str, Any]:
        """Its entry in episodes.jsonl."""
        entry = {key: getattr(self, key) for key in ("observation", "action", "reward", "cut_off")}
        if self.text != self.action:
            entry["text"] = self.text
        if self.thinking:
            entry["thinking"] = self.thinking
        if self.tool_calls:
            entry["tool_calls"] = [vars(call) for call in self.tool_calls]
            entry["tool_results"] = list(self.tool_results)
        if self.legal_actions:
            entry["legal_actions"] = list(self.legal_actions)
        if self.usage:
            entry["prompt_tokens"], entry["sampled_tokens"] = self.usage
        return entry


@dataclass
class ModelCall:
    """What an agent program asked of the model, and the reply."""

    turn: int | None
    """The place of the next action. None once the episode was over, when a reply can change nothing."""
    follows: int | None
    """The place of the call whose conversation this one goes on with."""
    messages: list[Message]
    """Those that it adds to that conversation."""
    text: str
    thinking: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    cut_off: bool = False
    prompt_tokens: int | None = None
    sampled_tokens: int | None = None
    started: float = 0.0
    """In seconds since the program's start."""
    seconds: float = 0.0
    tokens: Tokens | None = field(default=None, repr=False)
    """They are not recorded."""

    @property
    def usage(self) -> Usage | None:
        prompt, sampled = self.prompt_tokens, self.sampled_tokens
        return None if prompt is None or sampled is None else Usage(prompt, sampled)

    def record(self) -> dict[str, Any]:
        entry = {key: value for key, value in vars(self).items() if key != "tokens"}
        return entry | {"tool_calls": [vars(call) for call in self.tool_calls]}


@dataclass
class ProgramRun:
    """What an agent program did in an episode, beside its actions."""

    calls: list[ModelCall] = field(default_factory=list)
    step_seconds: list[float] = field(default_factory=list)
    """The environment's time for each turn."""
    seconds: float = 0.0
    failure: str | None = None
    """How it crashed, or which limit it passed."""
    stderr: str = ""
    """The end of it."""
    stdout: str = ""
    """The end of it, unless it was the last action."""

    def record(self) -> dict[str, Any]:
        return vars(self) | {"calls": [call.record() for call in self.calls]}


@dataclass
class Episode:
    """One attempt at one task. Episodes with the same `group` share a baseline."""

    group: str = ""
    role: str = "agent"
    task: int | None = None
    seed: int | None = None
    turns: list[Turn] = field(default_factory=list)
    last_observation: str = ""
    truncated: bool = False
    """Whether it ran out of turns or context."""
    info: dict[str, Any] = field(default_factory=dict)
    """That of the last step."""
    error: str | None = None
    """Why the episode could not be scored. Such an episode has no reward."""
    children: list["Episode"] = field(default_factory=list, repr=False)
    """What other roles played inside this episode's steps."""
    hidden: str = field(default="", repr=False)
    """The environment's text for critics. It is never recorded."""
    tools: list[Schema] = field(default_factory=list, repr=False)
    sampling: Sampling | None = field(default=None, repr=False)
    tool_manual: str = field(default="", repr=False)
    split: str | None = field(default=None, repr=False)
    """Its task's, if the environment has splits. No learner takes one of "test" or "unseen"."""
    source: str = field(default="", repr=False)
    """Its task's document or template, if the environment names one."""
    task_key: int | None = field(default=None, repr=False)
    """A digest of its task's content."""
    program: ProgramRun | None = field(default=None, repr=False)
    """Set if an agent program played. The model's replies are then there, and not in the turns."""

    @property
    def replies(self) -> Sequence[tuple[int, Turn | ModelCall]]:
        """The model's replies that bore on the reward, each with the place of the turn that it led to."""
        if self.program is None:
            return list(enumerate(self.turns))
        return [(call.turn, call) for call in self.program.calls if call.turn is not None]

    @property
    def samples(self) -> list[Tokens]:
        """The ids of those replies, where the model gave them."""
        return [reply.tokens for _, reply in self.replies if reply.tokens]

    @property
    def reward(self) -> float:
        """The sum of its steps' rewards. Asking an episode with an `error` raises."""
        if self.error is not None:
            raise InfrastructureError(f"An episode that failed has no reward: {self.error}")
        return sum((turn.reward for turn in self.turns), 0.0)

    @property
    def success(self) -> bool:
        """As the last `info` says. False after an error."""
        return self.error is None and bool(self.info.get("success", False))

    @property
    def cut_off(self) -> bool:
        """Whether any reply ran into the token limit."""
        return any(reply.cut_off for _, reply in self.replies)

    @property
    def version(self) -> int | None:
        """The oldest weight version that played, if the model has weights."""
        return min((tokens.version for tokens in self.samples), default=None)

    @property
    def sampled_tokens(self) -> int:
        """How many ids its `samples` hold."""
        return sum(len(tokens.reply) for tokens in self.samples)

    @property
    def usage(self) -> Usage | None:
        """That of all replies, if each was counted."""
        replies = self.program.calls if self.program else self.turns
        counts = [reply.usage for reply in replies if reply.usage]
        # A program that crashed before its first call has a cost, which is 0.
        if len(counts) < len(replies) or not (counts or self.program):
            return None
        return Usage(sum(count.prompt for count in counts), sum(count.sampled for count in counts))

    def record(self) -> dict[str, Any]:
        """A line of episodes.jsonl. Children get lines of their own."""
        return {
            "group": self.group,
            "role": self.role,
            "task": self.task,
            "seed": self.seed,
            "split": self.split,
            "source": self.source,
            "task_key": self.task_key,
            "version": self.version,
            "reward": self.reward if self.error is None else None,
            "success": self.success if self.error is None else None,
            "truncated": self.truncated,
            "error": self.error,
            "turns": [turn.record() for turn in self.turns],
            "last_observation": self.last_observation,
            "info": self.info,
            **({"program": self.program.record()} if self.program else {}),
        }


Group = list[Episode]


def scored(group: Group) -> Group:
    """The episodes that have a reward."""
    return [episode for episode in group if episode.error is None]


def task_of(episode: Episode) -> Hashable:
    return episode.group if episode.task is None else episode.task


def clusters_of(episodes: Sequence[Episode]) -> list[Hashable]:
    """For an interval, each one's source, or else its task. Within a single source, it is the task."""
    by_source = len({episode.source for episode in episodes}) > 1
    return [("source", e.source) if by_source and e.source else task_of(e) for e in episodes]


def keys_of(episodes: Iterable[Episode]) -> set[int]:
    """An episode that no runner played is known by its prompt alone."""
    return {e.task_key or text_key("prompt", e.turns[0].observation) for e in episodes if e.turns}


def held_out_among(splits: Iterable[str | None]) -> str | None:
    """The one of these that is never trained on, if any is."""
    return next(filter(set(splits).__contains__, HELD_OUT), None)


def refuse_held_out(splits: Iterable[str | None], what: str, *, allow_all: bool = False) -> None:
    """Call this before episodes of these `splits` become training data. `what` names them, in the plural.

    Those of "all" hold the test tasks among the rest. `allow_all` is for a user who asked to train on all.
    """
    found = set(splits)
    if split := held_out_among(found):
        raise InputError(
            f"{what} are of the {split} split, which is never trained on. Use those of split=train."
        )
    if "all" in found and not allow_all:
        raise InputError(
            f"{what} are of split=all, so held-out tasks are among them. Use those of split=train."
        )


def within_a_turns_limits(files: object) -> Files:
    """A policy may cause a huge file, so that is no error: the file is only named."""
    if not isinstance(files, Mapping) or not all(
        isinstance(name, str) and isinstance(content, bytes) for name, content in files.items()
    ):
        raise InputError("An attached file needs a name that is a string, and content that is bytes.")
    kept: Files = {}
    room = MAX_BYTES_A_TURN
    for name, content in files.items():
        fits = len(kept) < MAX_FILES_A_TURN and len(content) <= room
        kept[name] = content if fits else None
        room -= len(content) if fits else 0
    return kept


def grouped_by(episodes: Sequence[Episode], key: str) -> dict[str, Group]:
    """The episodes for each string that `info` has under `key`, in the strings' order."""
    groups: dict[str, Group] = {}
    for episode in episodes:
        if isinstance(name := episode.info.get(key), str):
            groups.setdefault(name, []).append(episode)
    return dict(sorted(groups.items()))


def mean_parts(episodes: Sequence[Episode], labels: Collection[str] = ()) -> dict[str, float]:
    """The mean of each number in the last `info`, but for `labels`, whose mean says nothing."""
    parts: dict[str, list[float]] = {}
    left_out = {"success", *labels}
    for episode in episodes:
        for key, value in episode.info.items():
            if key not in left_out and isinstance(value, Real | np.bool_) and math.isfinite(value):
                parts.setdefault(str(key), []).append(float(value))
    return {key: fmean(values) for key, values in parts.items()}


def warn_if_cut_off(episodes: Sequence[Episode], max_new_tokens: int) -> bool:
    cut = sum(episode.cut_off for episode in episodes)
    if dominates := 2 * cut > len(episodes):
        usages = [turn.usage for episode in episodes for turn in episode.turns if turn.cut_off]
        filled_context = usages and all(usage and usage.sampled < max_new_tokens for usage in usages)
        limit = "the end of the model's context" if filled_context else f"max_new_tokens={max_new_tokens}"
        _log.warning(
            f"{cut} of {len(episodes)} episodes had a reply cut off at {limit}. "
            f"{'Lengthen' if filled_context else 'Raise'} it if the model needs room to finish."
        )
    return dominates


def by_group(episodes: Sequence[Episode]) -> list[Group]:
    groups: dict[str, Group] = {}
    for episode in [*episodes, *(child for parent in episodes for child in parent.children)]:
        groups.setdefault(episode.group, []).append(episode)
    return list(groups.values())
