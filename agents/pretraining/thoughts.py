"""Putting thoughts into plain text, for thinking mid-training."""

import re

from spicegym.envs.continuation.tasks import running_counts
from spicegym.model import Model
from spicegym.rewards.judges.judge import greedy_reply

_THOUGHT = re.compile(r"<think>((?:(?!</?think>).)*)</think>", re.DOTALL)
_ANNOTATE = (
    "Copy the text below word for word. Wherever reasoning would help a reader to foresee what comes next, "
    "put that reasoning in between <think> and </think>. Change nothing else, and add no other words.\n\n"
)


async def annotate(teacher: Model, text: str, seed: int) -> str:
    """A reply that was cut off fails `only_adds_thoughts`, like any other that loses part of the text."""
    return (await greedy_reply(teacher, _ANNOTATE + text, seed)).with_thinking.strip()


def annotate_story(prefix: str, suffix: str) -> str:
    """The scripted stand-in for a teacher, which knows only the bundled stories."""
    return f"{prefix} <think>{running_counts(prefix)}</think>{suffix}"


def only_adds_thoughts(annotated: str, text: str) -> bool:
    """Whether it has a thought, and without its thoughts is `text`, but for the amount of white space."""
    has_thought = any(thought.strip() for thought in _THOUGHT.findall(annotated))
    return has_thought and _THOUGHT.sub("", annotated).split() == text.split()
