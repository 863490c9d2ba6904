"""Reading an action: Python code, JSON tool calls, a final answer or a message."""

import json
import re
import textwrap
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from spicegym.rewards.answers import final_answer

MAX_ACTION_LENGTH = 50_000

_FENCE = re.compile(r"```[ \t]*(?:(?:python3?|py|json|tool_code)\b)?[ \t]*\n?(.*?)(?:```|\Z)", re.S | re.I)
_ACTION = re.compile(r"^Action:[ \t]*(.*?)(?:End Action|\Z)", re.S | re.M)
_TOOL_CALL = re.compile(r"<tool_call>(.*?)(?:</tool_call>|\Z)", re.S)
_JSON_MARKER = re.compile(r"\s*(?:\[TOOL_CALLS\]|<\|python_tag\|>)")
_INLINE_CALL = re.compile(r'\{\s*"name"\s*:\s*"(\w+)"')
_STATEMENT = re.compile(r"import \w|from [\w.]+ import |(?:for|while|if|def|try)\b.*:|[\w, ]{1,80}= ?\S")
_CALLED = re.compile(r"\b(\w{1,80})\(")
_FIRST_LINE = re.compile(r"^(?!#)\S.*", re.M)
_ANSWER = re.compile(r"(?i)answer[*_ ]{0,3}[:：]|\\boxed\{")


@dataclass(frozen=True)
class Call:
    """A tool call. In a task's plan, an argument may itself be a call."""

    name: str
    args: tuple[Any, ...] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        named = (f"{name}={source(value)}" for name, value in self.kwargs.items())
        return f"{self.name}({', '.join([*map(source, self.args), *named])})"

    def as_json(self) -> str:
        return json.dumps({"name": self.name, "arguments": self.kwargs}, ensure_ascii=False)


def call(name: str, /, *args: Any, **kwargs: Any) -> Call:
    return Call(name, args, kwargs)


def source(value: Any) -> str:
    """A value or a call, as Python."""
    return str(value) if isinstance(value, Call) else repr(value)


@dataclass(frozen=True)
class Action:
    kind: Literal["code", "calls", "answer", "message", "unreadable"]
    text: str = ""
    """The code, the whole message, or why it cannot be read."""
    calls: tuple[Call, ...] = ()

    @property
    def answer(self) -> str:
        return final_answer(self.text)


def read_action(reply: str, tools: Container[str], *, chat: bool = False) -> Action:
    """In a `chat`, what only looks like code is a message unless it calls a tool or `print`."""
    text = reply.rpartition("</think>")[2].strip()
    if text.startswith("<think>"):
        return Action("unreadable", "The reply ended before its reasoning did.")
    if not text:
        return Action("unreadable", "The reply is empty.")
    if len(text) > MAX_ACTION_LENGTH:
        return Action("unreadable", f"The reply is over {MAX_ACTION_LENGTH:,} characters.")
    if tagged := _TOOL_CALL.findall(text):
        return _read_calls(f"[{','.join(tagged)}]")
    if marker := _JSON_MARKER.match(text):
        return _read_calls(text[marker.end() :])
    marked = _FENCE.search(text) or _ACTION.search(text)
    body = textwrap.dedent(marked[1]).strip() if marked else text
    if re.match(r"[\[\s]*\{", body):
        return _read_calls(body)
    is_answer = bool(_ANSWER.search(text))
    calls_a_tool = any(name in tools or name == "print" for name in _CALLED.findall(body))
    if (marked or _opens_like_code(text)) and (calls_a_tool or not (chat or is_answer)):
        return Action("code", body)
    if (inline := _INLINE_CALL.search(text)) and inline[1] in tools:
        return _read_calls(text[inline.start() : text.rfind("}") + 1])
    return Action("answer" if is_answer else "message", text)


def _opens_like_code(text: str) -> bool:
    line = _FIRST_LINE.search(text)
    return line is not None and bool(_CALLED.match(line[0].removeprefix("[")) or _STATEMENT.match(line[0]))


def _read_calls(text: str) -> Action:
    try:
        value = json.loads(text)
        if isinstance(value, dict):
            value = value.get("tool_calls", [value])
        return Action("calls", text, tuple(map(_read_call, value)))
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return Action("unreadable", 'A JSON tool call is {"name": "...", "arguments": {...}}.')


def _read_call(value: dict[str, Any]) -> Call:
    value = value["function"] if isinstance(value.get("function"), dict) else value
    arguments = value.get("arguments", value.get("parameters")) or {}
    if isinstance(arguments, str):
        arguments = json.loads(arguments)
    name = str(value["name"])
    return Call(name, tuple(arguments)) if isinstance(arguments, list) else Call(name, (), {**arguments})
