"""The base class of every spicegym environment, and what spicegym reads of any other Gymnasium one."""

import inspect
import math
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, TypeVar, get_args

import gymnasium as gym
import numpy as np

from spicegym.arguments import check_choice, check_flag, check_whole
from spicegym.concurrency import run_sync
from spicegym.episode import Episode
from spicegym.errors import InfrastructureError, InputError
from spicegym.seeds import derive_seed, text_key
from spicegym.spaces import MAX_TEXT_LENGTH, UnicodeText
from spicegym.tasks.splits import Split, no_unseen_split

T = TypeVar("T")
Env = gym.Env[str, str]
Start = tuple[str, dict[str, Any]]
Step = tuple[str, float, bool, bool, dict[str, Any]]
# A plain environment may never end an episode by itself.
_DEFAULT_MAX_TURNS = 1000
_LONGEST_SOURCE = 80


@dataclass(frozen=True)
class Outcome:
    """Where an episode stands after an action."""

    score: float
    """The whole episode's score so far. A step earns the change, so no loop of actions farms reward."""
    observation: str = ""
    """Only what is new. The first observation was the whole prompt."""
    done: bool = True
    """False asks for another action."""
    success: bool | None = None
    """By default, whether the episode is done with a score of 1 or more."""
    info: Mapping[str, Any] = field(default_factory=dict)
    """The named parts of the reward. Keep one type for each key, as vector environments need."""
    truncated: bool = False
    """With `done=False`, ends the episode as `max_turns` would."""
    tool_results: Sequence[str] = ()
    """The observation again, in a part for each tool call that the action made."""


@dataclass(frozen=True)
class Cheat:
    """A way to play the current task that must not be rewarded. `spicegym check` tries it."""

    name: str
    """The same on every task."""
    actions: str | Sequence[str]
    """One action, or several to play in order."""
    may_earn: float = 0.0
    """Partial credit that it may fairly get. It must still not succeed."""
    chance: float = 0.0
    """The share of tasks on which it may succeed by luck."""


class NotFiniteError(InfrastructureError):
    """An environment's score is NaN or infinite."""


@dataclass(frozen=True)
class Snapshot:
    """Enough to replay an episode up to one moment."""

    generator_state: Mapping[str, Any]
    task: int
    actions: tuple[str, ...]
    options: Mapping[str, Any] = field(default_factory=dict)


class TextEnv(gym.Env[str, str], ABC):
    """An environment whose observations and actions are text.

    A subclass writes `begin` and `respond`, either of which may be `async` in order to await a
    model, and takes all its randomness from `self.np_random`.

    Args:
        split: `train`, `test`, `all` (both) or `unseen`.
        max_turns: After this many actions the episode is truncated.
        step_rewards: Whether each step earns the change in the score. If not, the last earns all of it.
        render_mode: Gymnasium's. Text needs no rendering.
    """

    metadata: dict[str, Any] = {"render_modes": []}  # noqa: RUF012 - Gymnasium's convention
    num_tasks: int | None = None
    """How many tasks there are, or None if they are generated without end."""
    hidden: str = ""
    """What a critic may see in training and the policy never does, such as the answer."""
    task_source: str = ""
    """The document or template of the current task. Intervals count the tasks that share one as a cluster."""
    task_text: str = ""
    """What the current task asks, if its prompt varies. A task that was trained on is known by this."""
    task_split: str | None = None
    """The split of the current task, where that is not `split`, as when it was recorded elsewhere."""
    has_unseen_split: bool = False
    """Whether `split="unseen"` gives kinds of task that `train` lacks. Set it before `__init__` runs."""
    role: str = "agent"
    """The name under which its episodes are recorded."""
    tools: Sequence[dict[str, Any]] = ()
    """JSON schemas, for the chat template's own tool format."""
    tool_manual: str = ""
    """The part of the prompt that describes `tools`. It is left out for a model that is given the schemas."""
    tool_results: Sequence[str] = ()
    """The answer to each tool call of the last step."""
    reads_thinking: bool = False
    """Whether an action keeps its thoughts, between `<think>` tags. Never grade them."""

    def __init__(
        self,
        *,
        split: str = "train",
        max_turns: int = 10,
        step_rewards: bool = True,
        render_mode: str | None = None,
    ) -> None:
        self.split = check_choice("split", split, get_args(Split))
        if split == "unseen" and not self.has_unseen_split:
            raise no_unseen_split(f"With these arguments, {type(self).__name__}")
        self.max_turns = check_whole("max_turns", max_turns, least=1)
        self.step_rewards = check_flag("step_rewards", step_rewards)
        self.render_mode = render_mode
        self.observation_space = UnicodeText()
        self.action_space = UnicodeText()
        self._start: tuple[Mapping[str, Any], int] | None = None
        self._options: Mapping[str, Any] = {}
        self._running = False
        self._actions: list[str] = []
        self._score = self._paid = 0.0
        self._children: list[Episode] = []
        self._files: dict[str, bytes] = {}

    @abstractmethod
    def begin(self, task: int) -> str | Awaitable[str]:
        """Set up task number `task`, and return the whole prompt."""

    @abstractmethod
    def respond(self, action: str) -> Outcome | Awaitable[Outcome]:
        """Judge an action, which may be any string."""

    def expert_action(self) -> str:
        """A correct next action."""
        raise InputError(f"{type(self).__name__} has no expert. Give it an expert_action() method.")

    def cheats(self) -> Iterable[Cheat]:
        """Ways to game the task that `begin` has just set up, for the audit to try."""
        return ()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Start:
        """Start an episode. `options={"task": i}` picks its task, and otherwise the seed does."""
        task = self._choose_task(seed, options)
        return self._opened(task, _call(self.begin, task))

    async def areset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Start:
        """`reset` as a coroutine, so that a second model's calls can be batched."""
        task = self._choose_task(seed, options)
        return self._opened(task, await _acall(self.begin, task))

    def step(self, action: str) -> Step:
        """Play any string. One of over 1,000,000 characters counts as silence."""
        return self._paid_for(action, _call(self.respond, self._admit(action)))

    async def astep(self, action: str) -> Step:
        """`step` as a coroutine."""
        return self._paid_for(action, await _acall(self.respond, self._admit(action)))

    def add_children(self, episodes: Sequence[Episode]) -> None:
        """Keep episodes that another role played inside a step, for `take_children`."""
        self._children.extend(episodes)

    def take_children(self) -> list[Episode]:
        """The episodes that other roles have played since the last call."""
        children, self._children = self._children, []
        return children

    def attach(self, name: str, content: bytes) -> None:
        """Add a file, such as "page.png", to this turn's record: up to 16, of 8 MiB. No model sees it."""
        self._files[name] = content

    def take_files(self) -> dict[str, bytes]:
        """The files attached since the last call, by name."""
        files, self._files = self._files, {}
        return files

    def pay_out(self) -> float:
        """End the episode here, and return the part of its score that has not been paid."""
        owed, self._paid, self._running = self._score - self._paid, self._score, False
        return owed

    def snapshot(self) -> Snapshot:
        """This moment of the episode, for `restore`."""
        if self._start is None:
            raise gym.error.ResetNeeded("Call reset() before snapshot().")
        return Snapshot(*self._start, tuple(self._actions), self._options)

    def restore(self, state: Snapshot) -> None:
        """Go back to a snapshot of this environment or an equal one, by replay. Models are asked again."""
        self.np_random.bit_generator.state = dict(state.generator_state)
        self.reset(options={**state.options, "task": state.task})
        for action in state.actions:
            self.step(action)
        self._children, self._files = [], {}

    def _choose_task(self, seed: int | None, options: dict[str, Any] | None) -> int:
        super().reset(seed=seed)
        self._running = False
        self._options = dict(options or {})
        task = self._options.get("task")
        if task is None:
            task = int(self.np_random.integers(self.num_tasks or np.iinfo(np.int32).max))
        task = check_whole("task", task, least=0, most=self.num_tasks and self.num_tasks - 1)
        self._start = (self.np_random.bit_generator.state, task)
        self._actions, self._children, self._files = [], [], {}
        self._score = self._paid = 0.0
        return int(task)

    def _opened(self, task: int, prompt: str) -> Start:
        self._running = True
        return prompt, {"task": task}

    def _admit(self, action: str) -> str:
        """What `respond` gets: an oversized action counts as silence."""
        if not self._running:
            raise gym.error.ResetNeeded("No episode is running. Call reset() first.")
        if not isinstance(action, str):
            raise InputError(f"An action is a string, not {type(action).__name__}.")
        return str(action) if len(action) <= MAX_TEXT_LENGTH else ""

    def _paid_for(self, action: str, outcome: Outcome) -> Step:
        score, terminated = float(outcome.score), bool(outcome.done)
        if not math.isfinite(score):
            raise NotFiniteError(f"{type(self).__name__} gave the score {score}.")
        self._actions.append(action)
        self._score, self.tool_results = score, outcome.tool_results
        truncated = not terminated and (outcome.truncated or len(self._actions) >= self.max_turns)
        self._running = not (terminated or truncated)
        reward = 0.0
        if self.step_rewards or not self._running:
            reward, self._paid = score - self._paid, score
        observation = outcome.observation
        if len(action) > MAX_TEXT_LENGTH:
            notice = f"That action was not read: it is too long. The limit is {MAX_TEXT_LENGTH:,} characters."
            observation = f"{notice}\n{observation}".strip()
        success = terminated and score >= 1 if outcome.success is None else outcome.success
        return observation, reward, terminated, truncated, {**outcome.info, "success": bool(success)}


def default_split(split: str | None, *given: object) -> str:
    """Unless told, an environment plays the training split of its own tasks, and all of those `given`."""
    if split is not None:
        return split
    return "train" if all(source is None for source in given) else "all"


def _call(hook: Callable[[Any], T | Awaitable[T]], argument: object) -> T:
    result = hook(argument)
    return run_sync(result) if isinstance(result, Coroutine) else result  # type: ignore[return-value]


async def _acall(hook: Callable[[Any], T | Awaitable[T]], argument: object) -> T:
    result = hook(argument)
    return await result if inspect.isawaitable(result) else result


def task_key(env: Any, prompt: str) -> int:
    return text_key(task_text(env, prompt))


def task_text(env: Any, prompt: str) -> str:
    """Of the task that an environment has just opened with `prompt`."""
    own = env.unwrapped
    if text := getattr(own, "task_text", ""):
        return str(text)
    earlier = (str(message.get("content")) for message in getattr(own, "conversation_so_far", ()))
    hidden = getattr(own, "hidden", "")
    return "\n".join([*earlier, prompt, hidden if isinstance(hidden, str) else ""])


def split_of(env: Any) -> str | None:
    """The split of an environment's current task, or None if the environment does not say."""
    splits = (getattr(env.unwrapped, name, None) for name in ("task_split", "split"))
    return next((split for split in splits if isinstance(split, str) and split in get_args(Split)), None)


def has_unseen_split(env: Any) -> bool:
    return bool(getattr(env.unwrapped, "has_unseen_split", False))


def source_of(env: Any) -> str:
    """The document or template of an environment's current task. A long one is recorded by its digest."""
    source = getattr(env.unwrapped, "task_source", None)
    text = "" if source is None else str(source)
    return text if len(text) <= _LONGEST_SOURCE else f"{text[:60]}… {derive_seed(text):x}"


def turn_limit(env: Env) -> int:
    own = getattr(env.unwrapped, "max_turns", None)
    return int((env.spec and env.spec.max_episode_steps) or own or _DEFAULT_MAX_TURNS)


def task_count(env: Env) -> int | None:
    """How many tasks `reset(options={"task": i})` picks from, if the environment offers that."""
    count = getattr(env.unwrapped, "num_tasks", None)
    parameters = inspect.signature(env.unwrapped.reset).parameters.values()
    takes_options = any(p.name == "options" or p.kind is p.VAR_KEYWORD for p in parameters)
    return int(count) if isinstance(count, Integral) and takes_options else None


def text_start(result: Any) -> tuple[str, dict[str, Any]]:
    """What `reset()` gave, once it is known to be a text environment's."""
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[0], str)):
        raise InputError(f"reset() must return (text, info), but gave {' '.join(repr(result).split()):.100}.")
    return result


def lists_actions(env: Env) -> bool:
    """Whether it has `legal_actions()`. A plain environment may use the name for something else."""
    method = env.get_wrapper_attr("legal_actions") if env.has_wrapper_attr("legal_actions") else None
    return callable(method) and all(
        parameter.default is not parameter.empty
        for parameter in inspect.signature(method).parameters.values()
    )


def legal_actions_of(env: Env) -> tuple[str, ...]:
    """The strings that it lists now, if any."""
    listed = env.get_wrapper_attr("legal_actions")() if lists_actions(env) else None
    return tuple(action for action in (() if listed is None else listed) if isinstance(action, str))
