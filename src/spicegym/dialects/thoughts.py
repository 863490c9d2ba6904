"""Telling a reply's thoughts from what it says."""

import re
from typing import NamedTuple

OPEN, CLOSE = "<think>", "</think>"
# Mistral, Gemma 4, Seed and Command.
_OPENINGS = ("[THINK]", "<|channel>thought", "<seed:think>", "<|START_THINKING|>")
_CLOSINGS = ("[/THINK]", "<channel|>", "</seed:think>", "<|END_THINKING|>")
# A tag inside a whole tool call is part of an argument.
_TAG_OR_CALL = re.compile(
    f"({'|'.join(map(re.escape, (OPEN, CLOSE, *_OPENINGS, *_CLOSINGS)))})"
    "|<tool_call>(?:[^<]++|<(?!/?tool_call>))*</tool_call>"
)
MARKERS = (OPEN, CLOSE, "<|channel>", *_OPENINGS, *_CLOSINGS)


class Thoughts(NamedTuple):
    thinking: str
    text: str
    written: str | None
    """Both in their order, with `<think>` tags. None if there is no tag."""
    is_unfinished: bool = False


def opens_a_thought(prompt: str) -> bool:
    """Whether a chat template has begun the reply's thought itself."""
    return prompt[-100:].rstrip().endswith((OPEN, *_OPENINGS))


def starts_with_a_thought(text: str) -> bool:
    return text.lstrip().startswith((OPEN, *_OPENINGS))


def split_thoughts(reply: str, *, opened: bool = False) -> Thoughts:
    """All before a closing tag that nothing opened is thought. A thought that never ends leaves no text."""
    reply = OPEN * opened + reply
    found = [match for match in _TAG_OR_CALL.finditer(reply) if match[1]]
    if not found:
        return Thoughts("", reply, None)
    tags = [OPEN if match[1] in (OPEN, *_OPENINGS) else CLOSE for match in found]
    first, ends = reply[: found[0].start()], [*(match.start() for match in found[1:]), len(reply)]
    pieces = [reply[match.end() : end] for match, end in zip(found, ends, strict=True)]
    written = OPEN * (tags[0] == CLOSE) + first + "".join(map(str.__add__, tags, pieces))
    thoughts, said, is_thinking = list[str](), [first], False
    for tag, piece in zip(tags, pieces, strict=True):
        if tag == CLOSE and not is_thinking:
            thoughts += said
            said = []
        is_thinking = tag == OPEN
        (thoughts if is_thinking else said).append(piece)
    if is_thinking:
        thoughts, said = said + thoughts, []
    thinking = "\n".join(filter(None, map(str.strip, thoughts)))
    return Thoughts(thinking, "".join(said).strip(), written, is_thinking)
