"""From a model's text, or an assistant message, to the three parts of a reply: thinking, text and calls.

Most families put a thought between two tags. gpt-oss, in its harmony format, writes a reply as several
messages, each on a channel and perhaps addressed to a tool.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from spicegym.dialects.calls import as_arguments, call_of, split_calls
from spicegym.model import Reply, Schema, ToolCall
from spicegym.seeds import derive_seed

OPEN, CLOSE = "<think>", "</think>"
# Mistral, Gemma 4, Seed and Command.
_OPENINGS = ("[THINK]", "<|channel>thought", "<seed:think>", "<|START_THINKING|>")
_CLOSINGS = ("[/THINK]", "<channel|>", "</seed:think>", "<|END_THINKING|>")
# A tag inside a whole tool call is part of an argument.
_TAG_OR_CALL = re.compile(
    f"({'|'.join(map(re.escape, (OPEN, CLOSE, *_OPENINGS, *_CLOSINGS)))})"
    "|<tool_call>(?:[^<]++|<(?!/?tool_call>))*</tool_call>"
)
THOUGHT_MARKERS = (OPEN, CLOSE, "<|channel>", *_OPENINGS, *_CLOSINGS)

CHANNEL = "<|channel|>"
HARMONY_MARKERS = (CHANNEL, "<|start|>", "<|message|>", "<|constrain|>", "<|end|>", "<|call|>", "<|return|>")
_HARMONY_END = re.compile(r"<\|(?:end|call|return)\|>")
_HARMONY_OPENING = re.compile(r"\s*+(?:(?:<\|start\|>)?assistant)?\s*+(?:to=[^\s<]++\s*+)?<\|channel\|>")

# vLLM and OpenRouter say `reasoning`, DeepSeek and SGLang `reasoning_content`, Ollama and gpt-oss `thinking`.
REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking")


def read_text(text: str, tools: Sequence[Schema] = (), *, opened: bool = False) -> Reply:
    """Calls are taken out only for a model that was offered `tools`. `opened` is a thought in the prompt."""
    if _HARMONY_OPENING.match(text):
        return _read_harmony(text)
    thoughts = split_thoughts(text, opened=opened)
    said, calls = split_calls(thoughts.text, tools) if tools else (thoughts.text, [])
    written = None if calls else thoughts.written
    return Reply(said, thinking=thoughts.thinking, tool_calls=tuple(calls), written=written)


def read_message(message: Mapping[str, Any], tools: Sequence[Schema] = (), *, opened: bool = False) -> Reply:
    """What a server has not taken out of the content itself is taken out here."""
    said, thought = _content(message.get("content"))
    thought = next((_content(message[key])[0] for key in REASONING_FIELDS if message.get(key)), thought)
    listed = tuple(map(call_of, message.get("tool_calls") or ()))
    opened = opened and not (thought or listed)
    said, tools = said or message.get("refusal") or "", () if listed else tools
    if thought and not starts_with_a_thought(said):  # The thought is out, so any tag that is left is text.
        said, marked = split_calls(said, tools) if tools else (said, [])
        reply = Reply(said, tool_calls=tuple(marked))
    else:
        reply = read_text(said, tools, opened=opened)
    if not (thought or listed):
        return reply
    thinking = "\n".join(filter(None, (thought.strip(), reply.thinking)))
    return Reply(reply.text.strip(), thinking=thinking, tool_calls=listed + reply.tool_calls)


def _content(content: Any) -> tuple[str, str]:
    """The text and the thinking of a string or a list of parts. Anything else raises `TypeError`."""
    if content is None or isinstance(content, str):
        return content or "", ""
    if not isinstance(content, list):
        raise TypeError(f"a message's content is text or a list of parts, not a {type(content).__name__}")
    said, thought = [], []
    for part in ({"text": part} if isinstance(part, str) else part for part in content):
        if (kind := part.get("type")) in ("thinking", "reasoning"):
            thought.append(_content(part.get(kind) or part.get("text") or part.get("summary"))[0])
        else:
            said.append(part.get("text") or part.get("refusal") or "")
    return "".join(said), "\n".join(thought)


def with_call_ids(reply: Reply, seed: int) -> Reply:
    """A call that came with no id of its own gets nine letters and digits, all that Mistral takes."""
    ids = [call.id for call in reply.tool_calls]
    calls = (
        call
        if call.id and ids.count(call.id) == 1
        else replace(call, id=f"{derive_seed(seed, place) % 16**9:09x}")
        for place, call in enumerate(reply.tool_calls)
    )
    return replace(reply, tool_calls=tuple(calls)) if ids else reply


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
    if opened:
        reply = OPEN + reply
    found = [match for match in _TAG_OR_CALL.finditer(reply) if match[1]]
    if not found:
        return Thoughts("", reply, None)
    tags = [OPEN if match[1] in (OPEN, *_OPENINGS) else CLOSE for match in found]
    first, ends = reply[: found[0].start()], [*(match.start() for match in found[1:]), len(reply)]
    pieces = [reply[match.end() : end] for match, end in zip(found, ends, strict=True)]
    written = first + "".join(tag + piece for tag, piece in zip(tags, pieces, strict=True))
    if tags[0] == CLOSE:
        written = OPEN + written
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


def _read_harmony(text: str) -> Reply:
    """Only the final channel is the answer. Commentary that goes with a call is its text."""
    channels: dict[str, list[str]] = {"analysis": [], "commentary": [], "final": []}
    calls = []
    for message in _HARMONY_END.split(text):
        header, _, body = message.partition("<|message|>")
        if recipient := re.search(r"\bto=(?!assistant\b)(?:functions\.)?([^\s<]+)", header):
            calls.append(ToolCall(recipient[1], as_arguments(body or "{")))
        elif body.strip():
            name = re.match(r"\w*", header.rpartition(CHANNEL)[2].strip())
            channels.get(name[0] if name else "", channels["analysis"]).append(body.strip())
    preamble = channels["commentary"] if calls else []
    thinking = channels["analysis"] + ([] if calls else channels["commentary"])
    return Reply(
        "\n".join(preamble + channels["final"]), thinking="\n".join(thinking), tool_calls=tuple(calls)
    )
