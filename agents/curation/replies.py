"""Reading what a model wrote. A reply that lacks what was asked for rejects its record."""

import functools
import re

from spicegym.agents.curation.work import Rejected
from spicegym.model import Reply
from spicegym.rewards.answers.finding import final_answer, last_boxed, yes_or_no
from spicegym.rewards.thoughts import without_thinking

_LONGEST_ANSWER = 500
_ANNOUNCES = re.compile(r"(?i)\\boxed|\\fbox|<answer>|\banswer\b|####")
_DECLINES = re.compile(
    r"(?i)\b(?:i (?:do|can) ?(?:not|n?['’]t)|i(?:['’]m| am) (?:not|unable)|sorry|no idea|not sure)\b"
)
_NUMBER = re.compile(r"[-−]?\d{1,9}(?:\.\d{1,9})?")


def fields(reply: Reply, *required: str, optional: tuple[str, ...] = ()) -> dict[str, str]:
    """The text after the first of each label, such as `Question:`, up to the next label."""
    _, *parts = _labels((*required, *optional)).split(without_thinking(reply.text))
    found: dict[str, str] = {}
    for label, text in zip(parts[::2], parts[1::2], strict=True):
        found.setdefault(label.casefold(), text.strip())
    for name in required:
        if not found.get(name):
            raise Rejected("malformed", f'The reply has no "{name.capitalize()}:".')
    return found


@functools.cache
def _labels(names: tuple[str, ...]) -> re.Pattern[str]:
    """At the start of a line or a sentence, or after a colon, with any Markdown."""
    start = r"(?:^[ \t*_#>-]{0,8}|(?<=[?.:] )[*_]{0,3})(?:\d\. [*_]{0,3})?(?:new |final )?"
    return re.compile(
        rf"{start}({'|'.join(names)})[ *_]{{0,3}}[:：][*_]{{0,3}}", re.IGNORECASE | re.MULTILINE | re.ASCII
    )


def number(text: str) -> float:
    """The first in the text."""
    if not (found := _NUMBER.search(text)):
        raise Rejected("malformed", f"A number was asked for, and the reply has {text[:60]!r}.")
    return float(found[0].replace("−", "-"))


def verdict(reply: Reply) -> bool | None:
    """A yes or no that opens the reply, or else its last line."""
    text = without_thinking(reply.text)
    opening = yes_or_no(text)
    return yes_or_no(text.rpartition("\n")[2]) if opening is None and not reply.cut_off else opening


def bare_answer(text: str) -> str:
    """What follows an `Answer:` label, without a box, emphasis or a full stop."""
    line = text.strip().partition("\n")[0]
    return (last_boxed(text) or line).strip().removesuffix(".").strip("*_ ").removesuffix(".")


def stated_answer(reply: Reply) -> str | None:
    """The answer that a whole solution announces, or a reply that is nothing but one. A refusal is none."""
    text = without_thinking(reply.text)
    if reply.cut_off or not (_ANNOUNCES.search(text) or len(text.split()) <= 3):
        return None
    answer = bare_answer(" ".join(final_answer(text, maths=True).split()))
    return answer if 0 < len(answer) <= _LONGEST_ANSWER and not _DECLINES.search(answer) else None


def length(reply: Reply) -> int:
    """In tokens, or in words where the model counts none."""
    if reply.tokens:
        return len(reply.tokens.reply)
    return reply.usage.sampled if reply.usage else len(reply.with_thinking.split())
