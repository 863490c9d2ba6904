"""Playing one environment from inside another, and the inner environment for questions with no grader."""

from collections.abc import Awaitable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import gymnasium as gym

from spicegym.env import (
    Cheat,
    Env,
    Outcome,
    TextEnv,
    has_unseen_split,
    legal_actions_of,
    lists_actions,
    source_of,
    split_of,
    task_count,
    task_text,
    text_start,
    turn_limit,
)
from spicegym.envs.task_files import in_split, read_entries
from spicegym.episode import held_out_among
from spicegym.errors import InputError
from spicegym.factory import EnvFactory, EnvSource
from spicegym.tasks.reader import ColumnNames, Source, shared_until_changed

DEFAULT_ENV = "Principia-Math-v0"
Arguments = Mapping[str, Any] | None


def has_expert(env: Env) -> bool:
    """One task is tried. Where only some may have an expert, `every_task_has_expert()` is asked."""
    own: Any = env.unwrapped
    if hasattr(own, "every_task_has_expert"):
        return bool(own.every_task_has_expert())
    env.reset(seed=0)
    try:
        own.expert_action()
    except (AttributeError, InputError):
        return False
    return True


class Inner:
    """Any `gymnasium.Env` with strings. `split` reaches it only if it takes one."""

    def __init__(
        self,
        source: EnvSource | Env,
        arguments: Arguments = None,
        split: str | None = None,
        tasks: Source | None = None,
        columns: ColumnNames = None,
    ) -> None:
        if not isinstance(arguments, Mapping | None):
            raise InputError(f"env_args must be a table, as in {{level=2}}, not {arguments!r:.60}.")
        file = {"tasks": tasks, "columns": columns}
        arguments = {**(arguments or {}), **{key: value for key, value in file.items() if value is not None}}
        if isinstance(source, gym.Env):
            if arguments or split:
                raise InputError("That environment is made already, so it takes no more arguments.")
            self.env, self.name = source, type(source.unwrapped).__name__
        else:
            factory = EnvFactory(source, arguments)
            self.env, self.name = (factory.given(split=split) if split else factory)(), factory.name
        self.num_tasks, self.max_turns = task_count(self.env), turn_limit(self.env)

    def optional(self, name: str, default: Any = None) -> Any:
        """An attribute of the contract, which a plain environment need not have."""
        return getattr(self.env.unwrapped, name, default)

    @property
    def hidden(self) -> str:
        return str(self.optional("hidden") or "")

    @property
    def split(self) -> str | None:
        return split_of(self.env)

    def place(self, task: int, seed: int) -> tuple[int | None, int]:
        """The task and seed to `start` with. Where tasks are generated, the seed is what names one."""
        return (task, seed) if self.num_tasks else (None, task % 2**31)

    def start(self, task: int | None, seed: int) -> str:
        """As a runner does, so that a recorded episode's task and seed give that episode again."""
        options: dict[str, Any] = {"options": {"task": task}} if self.num_tasks and task is not None else {}
        self.exchange: list[str] = []
        """The actions so far, with the observations between them."""
        self._score, self._observation = 0.0, ""
        return text_start(self.env.reset(seed=seed, **options))[0]

    def step(self, action: str) -> Outcome:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.exchange += [self._observation, action] if self.exchange else [action]
        self._score, self._observation = self._score + float(reward), observation
        success = info.get("success", terminated and self._score >= 1)
        truncated = truncated or len(self.exchange[::2]) >= self.max_turns
        return Outcome(self._score, observation, bool(terminated), bool(success), info, bool(truncated))

    def expert_action(self) -> str:
        if not callable(expert := self.optional("expert_action")):
            raise InputError(f"{self.name} has no expert. Give it an expert_action() method.")
        return str(expert())


_EXCEPTIONS = ("answer_in_prompt", "judged_reward", "predicted_reward", "timed_reward")


class Relay(TextEnv):
    """The base of environments that pass each action on to another.

    Args:
        split: Passed on to the environment that is played, which otherwise keeps its own default.
        max_turns: The episode is truncated after this many actions, or at the inner environment's limit.
    """

    def __init__(
        self, inners: Sequence[Inner], *, split: str | None, max_turns: int | None = None, **base: Any
    ) -> None:
        if max_turns is None:
            max_turns = max(inner.max_turns for inner in inners)
        self.has_unseen_split = all(has_unseen_split(inner.env) for inner in inners)
        super().__init__(split=split or "all", max_turns=max_turns, **base)
        self._inners, self._inner = inners, inners[0]
        self.task_split = self._split_of(inners)
        declared = {name: True for name in _EXCEPTIONS if any(i.env.metadata.get(name) for i in inners)}
        self.metadata = {**self.metadata, **declared}
        if any(lists_actions(inner.env) for inner in inners):
            self.legal_actions = self._inner_actions

    def respond(self, action: str) -> Outcome | Awaitable[Outcome]:
        return self._pass_on(action)

    def expert_action(self) -> str:
        return self._inner.expert_action()

    def every_task_has_expert(self) -> bool:
        return all(has_expert(inner.env) for inner in self._inners)

    def cheats(self) -> Iterable[Cheat]:
        return list(self._inner.optional("cheats", list)())

    def close(self) -> None:
        for inner in self._inners:
            inner.env.close()

    def _inner_actions(self) -> list[str]:
        return list(legal_actions_of(self._inner.env))

    def _split_of(self, inners: Sequence[Inner]) -> str | None:
        """A held-out task stays one, whatever plays it. With no split given, the inner one chooses."""
        splits = {inner.split for inner in inners}
        if held_out := held_out_among(splits):
            return held_out
        return "train" if self.split == "all" and splits <= {"train", None} else None

    def _seed(self) -> int:
        return int(self.np_random.integers(2**31))

    def _enter(self, inner: Inner, task: int | None, seed: int) -> str:
        self._inner, prompt = inner, inner.start(task, seed)
        self.hidden, self.tools = inner.hidden, inner.optional("tools", ())
        self.task_split, self.task_source = self._split_of([inner]), source_of(inner.env)
        self.task_text = task_text(inner.env, prompt)
        self.conversation_so_far = inner.optional("conversation_so_far", ())
        self.tool_manual = inner.optional("tool_manual", "")
        self.reads_thinking = inner.optional("reads_thinking", False)
        return prompt

    def _pass_on(self, action: str) -> Outcome:
        outcome = self._inner.step(action)
        self.add_children(self._inner.optional("take_children", list)())
        for name, content in self._inner.optional("take_files", dict)().items():
            self.attach(name, content)
        return replace(outcome, tool_results=self._inner.optional("tool_results", ()))


class Questions(TextEnv):
    """One turn on each row's question, which earns nothing. A row's answer, if any, is the hidden text."""

    def __init__(
        self, *, tasks: Source, columns: ColumnNames = None, split: str = "all", **base: Any
    ) -> None:
        super().__init__(split=split, **base)
        self._rows = _read(tasks, columns, self.split)
        self.num_tasks = len(self._rows)

    def begin(self, task: int) -> str:
        self.task_text, self.hidden, self.task_source = self._rows[task]
        return self.task_text

    def respond(self, action: str) -> Outcome:
        return Outcome(0.0, "Done.")

    def expert_action(self) -> str:
        if not self.hidden:
            raise InputError("This task has no answer for an expert to give. Add an answer column.")
        return self.hidden

    def every_task_has_expert(self) -> bool:
        return all(answer for _, answer, _ in self._rows)


@shared_until_changed
def _read(source: Source, columns: ColumnNames, split: str) -> Sequence[tuple[str, str, str]]:
    entries = in_split(read_entries(source, columns, needs_answer=False), split)
    return [
        (e.shown(), e.question.answer if e.question.options else e.task.text("answer"), e.source)
        for e in entries
    ]
