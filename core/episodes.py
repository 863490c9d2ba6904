"""What was played: turns and episodes."""

from dataclasses import dataclass, field
from typing import Any

from spicegym.attachments import Files
from spicegym.errors import InfrastructureError
from spicegym.model import Sampling, Tokens


@dataclass
class Turn:
    """One observation, the action that answered it, and that step's reward."""

    observation: str
    action: str
    reward: float
    cut_off: bool = False
    tokens: Tokens | None = field(default=None, repr=False)
    files: Files = field(default_factory=dict, repr=False)
    """What the environment attached during the step, and for the first turn during the reset too."""
    legal_actions: tuple[str, ...] = field(default=(), repr=False)
    """What the environment listed with the observation, if it lists actions."""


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
    info: dict[str, Any] = field(default_factory=dict)
    error: str | None = None
    """Why the episode could not be scored. Such an episode has no reward."""
    children: list["Episode"] = field(default_factory=list, repr=False)
    """What other roles played inside this episode's steps."""
    hidden: str = field(default="", repr=False)
    """The environment's text for critics. It is never recorded."""
    tools: list[dict[str, Any]] = field(default_factory=list, repr=False)
    sampling: Sampling | None = field(default=None, repr=False)

    @property
    def reward(self) -> float:
        if self.error is not None:
            raise InfrastructureError(f"An episode that failed has no reward: {self.error}")
        return sum((turn.reward for turn in self.turns), 0.0)

    @property
    def success(self) -> bool:
        return self.error is None and bool(self.info.get("success", False))

    @property
    def cut_off(self) -> bool:
        """Whether any reply ran into the token limit."""
        return any(turn.cut_off for turn in self.turns)

    @property
    def version(self) -> int | None:
        """The oldest weight version that played, if the model has weights."""
        return min((turn.tokens.version for turn in self.turns if turn.tokens), default=None)

    @property
    def sampled_tokens(self) -> int:
        return sum(len(turn.tokens.reply) for turn in self.turns if turn.tokens)

    def record(self) -> dict[str, Any]:
        """A line of episodes.jsonl. Children get lines of their own."""
        return {
            "group": self.group,
            "role": self.role,
            "task": self.task,
            "seed": self.seed,
            "version": self.version,
            "reward": self.reward if self.error is None else None,
            "success": self.success if self.error is None else None,
            "truncated": self.truncated,
            "error": self.error,
            "turns": [
                {"observation": t.observation, "action": t.action, "reward": t.reward, "cut_off": t.cut_off}
                | ({"legal_actions": list(t.legal_actions)} if t.legal_actions else {})
                for t in self.turns
            ],
            "last_observation": self.last_observation,
            "info": self.info,
        }


Group = list[Episode]


def scored(group: Group) -> Group:
    """The episodes that have a reward."""
    return [episode for episode in group if episode.error is None]
