"""The base of environments that pass each action on to another."""

from collections.abc import Awaitable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from spicegym.env import Cheat, Outcome, TextEnv, legal_actions_of, lists_actions, source_of, task_text
from spicegym.envs.composed.inner import Inner, has_expert

_EXCEPTIONS = ("answer_in_prompt", "judged_reward", "predicted_reward", "timed_reward")


class Relay(TextEnv):
    def __init__(self, inners: Sequence[Inner], *, split: str | None, **base: Any) -> None:
        base.setdefault("max_turns", max(inner.max_turns for inner in inners))
        super().__init__(split=split or "all", **base)
        self._inners, self._inner = inners, inners[0]
        self.task_split = self._side_of(inners)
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

    def _side_of(self, inners: Sequence[Inner]) -> str | None:
        """A test task stays one, whatever plays it. With no split given, the inner environment chooses."""
        sides = {inner.split for inner in inners}
        if "test" in sides:
            return "test"
        return "train" if self.split == "all" and sides <= {"train", None} else None

    def _seed(self) -> int:
        return int(self.np_random.integers(2**31))

    def _enter(self, inner: Inner, task: int | None, seed: int) -> str:
        self._inner, prompt = inner, inner.start(task, seed)
        self.hidden, self.tools = inner.hidden, inner.optional("tools", ())
        self.task_split, self.task_source = self._side_of([inner]), source_of(inner.env)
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
