"""What was played, in enough detail to play it again."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

_STEPS_SHOWN = 12
_OBSERVATION_SHOWN = 200


@dataclass(frozen=True)
class Start:
    """What fixes an episode."""

    seed: int
    task: int | None = None

    @property
    def keywords(self) -> dict[str, Any]:
        return {"seed": self.seed} | ({} if self.task is None else {"options": {"task": self.task}})


@dataclass
class Transcript:
    """`observations` and `infos` begin with those of `reset()`, so they are one longer than `rewards`."""

    start: Start
    env_args: Mapping[str, Any]
    observations: list[str] = field(default_factory=list)
    infos: list[dict[str, Any]] = field(default_factory=list)
    actions: list[str] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    terminated: bool = False
    truncated: bool = False
    error: str = ""
    """Why the last call gave no result."""

    @property
    def reward(self) -> float:
        return sum(self.rewards, 0.0)

    @property
    def ended(self) -> bool:
        return self.terminated or self.truncated

    @property
    def success(self) -> bool | None:
        """None if the environment does not say."""
        said = self.infos[-1].get("success") if self.rewards else None
        return None if said is None else bool(said)

    def as_dict(self) -> dict[str, Any]:
        return {
            "env_args": dict(self.env_args),
            "reset": self.start.keywords,
            "actions": self.actions,
            "observations": self.observations,
            "rewards": self.rewards,
            "success": self.success,
            "error": self.error or None,
        }

    def __str__(self) -> str:
        """As Python that plays it again, with what came back in comments."""
        prompt = self.observations[0] if self.observations else ""
        # An echo is shown by name, so that it stays code however long it is.
        echoed = prompt if prompt and any(prompt in action for action in self.actions) else ""
        lines = ["prompt, _ = " * bool(echoed) + f"env.reset({keywords_as_code(self.start.keywords)})"]
        lines += [f"# {abridged(prompt, _OBSERVATION_SHOWN)}"] * bool(self.observations)
        steps = zip(self.actions, self.rewards, self.observations[1:], strict=False)
        runs = [(step, len(list(equal))) for step, equal in groupby(steps)]
        for (action, reward, observation), times in runs[:_STEPS_SHOWN]:
            lines.append(f"for _ in range({times}): " * (times > 1) + _step(action, echoed))
            lines.append(f"# reward {reward:g}, {abridged(observation, _OBSERVATION_SHOWN)}")
        if left_out := sum(times for _, times in runs[_STEPS_SHOWN:]):
            lines.append(f"# ... and {left_out} more steps, which --json lists")
        if self.error:
            unanswered = [_step(action, echoed) for action in self.actions[len(self.rewards) :]]
            return "\n".join([*lines, *unanswered, f"# {self.error}"])
        verdict = "" if self.success is None else f", success {self.success}"
        return "\n".join(lines + [f"# total {self.reward:g}{verdict}"] * bool(self.rewards))


def keywords_as_code(keywords: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in keywords.items())


def abridged(text: str, length: int) -> str:
    """A Python literal, which cannot command a terminal. A long one loses its middle."""
    if len(text) <= length:
        return repr(text)
    return f"{text[: length // 2]!r} ...({len(text) - length:,} more)... {text[-length // 2 :]!r}"


def _step(action: str, prompt: str) -> str:
    if prompt and prompt in action:
        before, _, after = action.partition(prompt)
        parts = [before and repr(before), "prompt", after and repr(after)]
        return f"env.step({' + '.join(filter(None, parts))})"
    if len(action) > _OBSERVATION_SHOWN and len(set(action)) == 1:
        return f"env.step({action[0]!r} * {len(action)})"
    return f"env.step({action!r})"
