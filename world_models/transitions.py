"""One step of experience: what was known, what was done, and what came of it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from spicegym.envs.actions import bare_action
from spicegym.episode import Episode, Turn
from spicegym.model import Schema
from spicegym.seeds import derive_seed

PREDICTED = "predicted"
"""The key of `info` that marks a dreamed step."""
EXAMPLE_ROLE = "experience model"
"""The role of the episodes that train an experience model. They are not experience themselves."""


class Situation(NamedTuple):
    """All that an experience model is told."""

    task: str
    """The episode's first observation."""
    history: tuple[tuple[str, str], ...]
    """Each earlier action, with the observation that followed it."""
    action: str

    @property
    def page(self) -> str:
        """The observation that the action answers."""
        return self.history[-1][1] if self.history else self.task


class Result(NamedTuple):
    """What a step gave, or is predicted to give."""

    observation: str
    reward: float = 0.0
    done: bool = False
    """Whether the episode terminated. Running out of turns is not predicted."""
    success: bool = False


@dataclass(slots=True)
class Transition:
    situation: Situation
    result: Result
    episode: int
    """Made from the episode's content, so copies of an episode count as one."""
    dreamed: bool = False
    legal_actions: tuple[str, ...] = field(default=(), repr=False)
    """What the environment listed on the situation's page."""
    reasoning: str = ""
    """A teacher's account of why the result followed."""
    split: str | None = field(default=None, repr=False, compare=False)
    """Its episode's, which all that is made from it keeps."""


Trajectory = list[Transition]


def transitions_of(episode: Episode) -> Trajectory:
    """Nothing for an episode that failed, since an error is no experience."""
    if episode.error is not None or not episode.turns or episode.role == EXAMPLE_ROLE:
        return []
    task, dreamed = episode.turns[0].observation, episode.info.get(PREDICTED) is True
    pages = [*(turn.observation for turn in episode.turns[1:]), episode.last_observation]
    steps = tuple(zip((bare_action(turn.action) for turn in episode.turns), pages, strict=True))
    name = derive_seed(dreamed, task, *(text for step in steps for text in step))
    trajectory = []
    for index, (turn, (action, page)) in enumerate(zip(episode.turns, steps, strict=True)):
        done = index == len(steps) - 1 and not episode.truncated
        result = Result(page, float(turn.reward), done, done and episode.success)
        situation = Situation(task, steps[:index], action)
        trajectory.append(
            Transition(situation, result, name, dreamed, turn.legal_actions, split=episode.split)
        )
    return trajectory


def episode_of(trajectory: Trajectory, tools: Sequence[Schema] = (), tool_manual: str = "") -> Episode:
    """The reverse of `transitions_of`, as an SFT example for a policy."""
    last = trajectory[-1]
    return Episode(
        turns=[Turn(step.situation.page, step.situation.action, step.result.reward) for step in trajectory],
        last_observation=last.result.observation,
        truncated=not last.result.done,
        info={"success": last.result.success, PREDICTED: last.dreamed},
        tools=list(tools),
        tool_manual=tool_manual,
        split=last.split,
    )


def words(text: str) -> list[str]:
    """Not `spicegym.text.words`: a dream finds these again in a page, and trained models read them."""
    return re.findall(r"\w+", text.casefold())
