"""gpt-oss writes a reply as several messages, each on a channel and perhaps addressed to a tool."""

import re

from spicegym.dialects.calls import as_arguments
from spicegym.model import Reply, ToolCall

CHANNEL = "<|channel|>"
MARKERS = (CHANNEL, "<|start|>", "<|message|>", "<|constrain|>", "<|end|>", "<|call|>", "<|return|>")
_END = re.compile(r"<\|(?:end|call|return)\|>")
_OPENING = re.compile(r"\s*+(?:(?:<\|start\|>)?assistant)?\s*+(?:to=[^\s<]++\s*+)?<\|channel\|>")


def is_harmony(text: str) -> bool:
    return bool(_OPENING.match(text))


def read_harmony(text: str) -> Reply:
    """Only the final channel is the answer. Commentary that goes with a call is its text."""
    channels: dict[str, list[str]] = {"analysis": [], "commentary": [], "final": []}
    calls = []
    for message in _END.split(text):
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
