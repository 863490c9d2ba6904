"""A model's chat template: what it can show, found by trying it, and messages in the form that it takes."""

import functools
import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from spicegym.conversation import following
from spicegym.dialects.thoughts import CLOSE, OPEN
from spicegym.errors import InputError
from spicegym.model import Message, Reply, Schema, ToolCall

_PLAIN_TEMPLATE = (
    "{{ bos_token or '' }}{% for message in messages %}{{ message.role | capitalize }}:\n\n"
    "{{ message.content }}{{ eos_token if message.role == 'assistant' else '' }}\n\n{% endfor %}"
    "{% if add_generation_prompt %}Assistant:\n\n{% endif %}"
)
_PLAIN_TURNS = ("\nUser:", "\nAssistant:", "\nSystem:")

TRIAL_QUESTION = {"role": "user", "content": "Hello"}
TRIAL_RESULT, _TRIAL_THOUGHT = "result-of-the-trial", "thought-of-the-trial"
TRIAL_CALLS = (
    ToolCall("trial_tool", {"place": "first trial", "count": 7}, "trial0001"),
    ToolCall("trial_tool", {"place": "second trial", "count": 8}, "trial0002"),
)
TRIAL_TOOL: Schema = {
    "type": "function",
    "function": {
        "name": "trial_tool",
        "description": "Shows how a template writes tools.",
        "parameters": {
            "type": "object",
            "properties": {
                "place": {"type": "string", "description": "Any text."},
                "count": {"type": "integer", "description": "Any number."},
            },
            "required": ["place", "count"],
        },
    },
}


class Template:
    """`shield` is applied to all text of a message before the template sees it."""

    def __init__(self, tokenizer: Any, shield: Callable[[str], str]) -> None:
        self._tokenizer, self._shield = tokenizer, shield
        self._source = None if tokenizer.chat_template else _PLAIN_TEMPLATE
        self.turn_openings = _PLAIN_TURNS if self._source else ()
        """The text with which a base model begins to invent the next turn."""

    def render(self, messages: Sequence[Message], **options: Any) -> str:
        if any(message.get("tool_calls") for message in messages):
            fit = {0: _calls_as_text, 1: _one_call_at_a_time}.get(self.calls_at_once, iter)
            messages = list(fit(messages))
        has_thoughts = any(message.get("reasoning_content") for message in messages)
        return self._apply(messages, has_thoughts and not self.shows_thoughts, **options)

    def mentions(self, variable: str) -> bool:
        return variable in str(self._tokenizer.chat_template)

    @functools.cached_property
    def shows_tools(self) -> bool:
        return TRIAL_CALLS[0].name in self._tried([TRIAL_QUESTION], add_generation_prompt=True)

    @functools.cached_property
    def calls_at_once(self) -> int:
        """How many calls of one reply it shows with their results: 0, 1, or 2 for any number."""
        for count in (2, 1):
            shown = self.trial(count)
            if shown.count(TRIAL_RESULT) == count and ("first trial", "second trial")[count - 1] in shown:
                return count
        return 0

    @functools.cached_property
    def shows_thoughts(self) -> bool:
        """Whether it has a place of its own for a message's reasoning."""
        last = self._tried([TRIAL_QUESTION, Reply("Goodbye", thinking=_TRIAL_THOUGHT).as_message()])
        return _TRIAL_THOUGHT in last + self.trial(1)

    def trial(self, calls: int) -> str:
        """A conversation with that many calls and their results. Empty if the template refuses it."""
        reply = Reply("", thinking=_TRIAL_THOUGHT, tool_calls=TRIAL_CALLS[:calls])
        return self._tried([TRIAL_QUESTION, *following(reply, "", [TRIAL_RESULT] * calls)])

    def _tried(self, messages: Sequence[Message], **options: Any) -> str:
        try:
            return self._apply(messages, False, tools=[TRIAL_TOOL], **options)
        except InputError:
            return ""

    def _apply(self, messages: Sequence[Message], thoughts_in_text: bool, **options: Any) -> str:
        names = {call["id"]: call["function"]["name"] for m in messages for call in m.get("tool_calls", ())}
        shown = [self._shown(message, names, thoughts_in_text) for message in messages]
        try:
            options = {"chat_template": self._source, **options, "tokenize": False}
            return str(self._tokenizer.apply_chat_template(shown, **options))
        except Exception as error:  # A template is a program, and may raise anything.
            raise InputError(f"The model's chat template refused the conversation: {error}") from error

    def _shown(self, message: Message, names: dict[str, str], thoughts_in_text: bool) -> Message:
        shown: Message = {"role": message["role"], "content": self._shield(message["content"])}
        if asked := message.get("tool_call_id"):
            shown |= {"tool_call_id": asked, "name": self._shield(names.get(asked, ""))}
        if calls := message.get("tool_calls"):
            shown["tool_calls"] = [self._shielded(_with_arguments_parsed(call)) for call in calls]
        if thought := self._shield(message.get("reasoning_content", "")):
            if thoughts_in_text:
                shown["content"] = f"{OPEN}{thought}{CLOSE}{shown['content']}"
            else:
                shown["reasoning_content"] = thought
                if not (
                    calls and shown["content"]
                ):  # gpt-oss reads this name, and refuses all three at once.
                    shown["thinking"] = thought
        return shown

    def _shielded(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._shield(key): self._shielded(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self._shielded, value))
        return self._shield(value) if isinstance(value, str) else value


def _with_arguments_parsed(call: Message) -> Message:
    """An API takes a call's arguments as JSON, and a template as a table."""
    return call | {"function": call["function"] | {"arguments": json.loads(call["function"]["arguments"])}}


def _one_call_at_a_time(messages: Sequence[Message]) -> Iterator[Message]:
    """Llama's template refuses parallel calls, and that of gpt-oss drops all but the first."""
    waiting: list[Message] = []
    for message in messages:
        if message["role"] == "tool" and waiting:
            yield waiting.pop(0)
        first, *later = message.get("tool_calls") or [None]
        if later:
            waiting = [{"role": "assistant", "content": "", "tool_calls": [call]} for call in later]
            waiting.insert(0, message | {"tool_calls": [first]})
        else:
            yield message
    yield from waiting


def _calls_as_text(messages: Sequence[Message]) -> Iterator[Message]:
    """For a template that would drop calls or their results."""
    for are_results, run in itertools.groupby(messages, key=lambda message: message["role"] == "tool"):
        if are_results:
            yield {"role": "user", "content": "\n".join(message["content"] for message in run)}
            continue
        for message in run:
            calls = (_with_arguments_parsed(call)["function"] for call in message.get("tool_calls", ()))
            action = Reply(message["content"], tool_calls=tuple(ToolCall(**call) for call in calls)).action
            yield message | {"content": action, "tool_calls": []}
