"""Another environment, as one of ours plays it from inside."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym

from spicegym.env import Env, Outcome, split_of, task_count, text_start, turn_limit
from spicegym.errors import InputError
from spicegym.factory import EnvFactory, EnvSource
from spicegym.tasks.sharing import ColumnNames, Source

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
