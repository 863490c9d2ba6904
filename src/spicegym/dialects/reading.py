"""From a model's text, or an assistant message, to the three parts of a reply."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from spicegym.dialects.calls import call_of, split_calls
from spicegym.dialects.harmony import is_harmony, read_harmony
from spicegym.dialects.thoughts import split_thoughts, starts_with_a_thought
from spicegym.model import Reply, Schema
from spicegym.seeds import derive_seed

# vLLM and OpenRouter say `reasoning`, DeepSeek and SGLang `reasoning_content`, Ollama and gpt-oss `thinking`.
REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking")


def read_text(text: str, tools: Sequence[Schema] = (), *, opened: bool = False) -> Reply:
    """Calls are taken out only for a model that was offered `tools`. `opened` is a thought in the prompt."""
    if is_harmony(text):
        return read_harmony(text)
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
