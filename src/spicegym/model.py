"""What spicegym asks of a model, whatever runs it."""

import base64
import contextlib
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from spicegym.errors import InputError

Message = dict[str, Any]
"""One of OpenAI's chat messages: `system`, `user`, `assistant` or `tool`."""
Schema = dict[str, Any]
"""A tool, as OpenAI's API and chat templates take it."""
PROVIDERS_FIELDS = "providers_fields"
"""In an assistant message, what its API wants back unchanged, such as signed reasoning."""
IMAGE_READERS = "Serve a vision model and pass openai:MODEL@URL, or pass a function."
_SURROGATE = re.compile("[\ud800-\udfff]")


def as_utf8(text: str) -> str:
    """`text` without the lone surrogates that no tokenizer or request body can hold."""
    return _SURROGATE.sub("\ufffd", text)


def in_turns(*texts: str) -> list[Message]:
    """A conversation that the user opens."""
    return [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]


@dataclass(frozen=True)
class Sampling:
    """How replies are drawn."""

    max_new_tokens: int = 512
    temperature: float = 1.0
    system_prompt: str | None = None
    chat_template_kwargs: Mapping[str, Any] = field(default_factory=dict)
    stop: Sequence[str] = ()
    max_context: int | None = None
    top_p: float = 1.0
    """Below 1 only for evaluation: a learner could not match the probabilities."""
    reasoning_effort: str | None = None
    extra_body: Mapping[str, Any] = field(default_factory=dict)
    keeps_temperature: bool = False
    """Whether the user chose a second role's temperature, which then holds for every call."""

    def at(self, temperature: float) -> Self:
        """With the temperature that suits a call, unless the user has chosen one."""
        return self if self.keeps_temperature else replace(self, temperature=temperature)

    def until_stop(self, text: str) -> str:
        """`text` up to its first stop string."""
        return text[: min((text.index(stop) for stop in self.stop if stop in text), default=None)]


@dataclass(frozen=True)
class Tokens:
    """A reply as it was sampled. Learners score these very ids."""

    prompt: tuple[int, ...]
    reply: tuple[int, ...]
    logprobs: tuple[float, ...]
    temperature: float
    version: int
    """How many updates the weights had had."""
    sampler: str
    """Which model object drew them, so that a learner never trains on another's samples."""


class Usage(NamedTuple):
    """Counts of tokens."""

    prompt: int
    sampled: int


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: dict[str, Any] | list[Any] | str
    """Text that could not be read stays text, so that the call can be answered with an error."""
    id: str = ""
    extra_content: Any = field(default=None, repr=False)
    """What Gemini signs a call with."""

    def as_line(self) -> str:
        """As an environment gets it."""
        return json.dumps({"name": self.name, "arguments": self.arguments}, ensure_ascii=False)

    def as_entry(self) -> dict[str, Any]:
        """Servers and templates refuse a history whose arguments are not an object."""
        arguments = json.dumps(self.arguments if isinstance(self.arguments, dict) else {}, ensure_ascii=False)
        function = {"name": self.name or "unreadable", "arguments": arguments}
        signed = {} if self.extra_content is None else {"extra_content": self.extra_content}
        return {"id": self.id, "type": "function", "function": function, **signed}


@dataclass(frozen=True)
class Reply:
    text: str
    cut_off: bool = False
    tokens: Tokens | None = None
    usage: Usage | None = None
    """From a server that counts tokens but may not give their ids."""
    thinking: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    written: str | None = field(default=None, repr=False)
    """The text with each thought where it stood, if the model wrote them in one stream."""
    providers_fields: Mapping[str, Any] = field(default_factory=dict, repr=False)

    @property
    def action(self) -> str:
        """What an environment gets: the text, then a line of JSON for each call."""
        return self._with_calls(self.text)

    @property
    def counts(self) -> Usage | None:
        """Of tokens, from its ids or from its server."""
        return Usage(len(self.tokens.prompt), len(self.tokens.reply)) if self.tokens else self.usage

    @property
    def with_thinking(self) -> str:
        """The action with its thoughts between `<think>` tags, for whatever keeps or counts them."""
        if self.written is not None:
            return self._with_calls(self.written)
        if not self.thinking:
            return self.action
        is_unfinished = self.cut_off and not self.action
        return f"<think>{self.thinking}" + ("" if is_unfinished else f"</think>{self.action}")

    def as_message(self) -> Message:
        parts = {
            "reasoning_content": self.thinking,
            "tool_calls": [call.as_entry() for call in self.tool_calls],
            PROVIDERS_FIELDS: dict(self.providers_fields),
        }
        return {"role": "assistant", "content": self.text} | {
            key: part for key, part in parts.items() if part
        }

    def _with_calls(self, text: str) -> str:
        return "\n".join(filter(None, (text, *(call.as_line() for call in self.tool_calls))))


@dataclass(frozen=True)
class Request:
    """A conversation that ends with an observation."""

    messages: Sequence[Message]
    sampling: Sampling
    seed: int
    tools: Sequence[Schema] = ()
    previous: Reply | None = None
    """This conversation's last reply, whose ids the new prompt extends."""
    expert: Callable[[], str] | None = None
    """The environment's correct action. Only the `expert` model calls it."""
    images: Sequence[bytes] = ()
    """PNG files that go with the last message."""
    hidden: str = field(default="", repr=False)
    """The environment's text for critics. It is empty unless the model `reads_hidden`."""
    group: str = field(default="", compare=False)
    """Requests that name one group go to one server, whose cache holds their prompt."""
    tool_manual: str = ""
    """The part of the first observation that describes `tools` in words."""

    def with_tools_once(self, natively: bool) -> Self:
        """A model that is shown the schemas needs no manual, and one that cannot be needs no schemas."""
        if not (natively and self.tools):
            return replace(self, tools=(), tool_manual="")
        messages = list(self.messages)
        for place, message in enumerate(messages if self.tool_manual else ()):
            if message["role"] == "user" and self.tool_manual in message["content"]:
                messages[place] = message | {"content": message["content"].replace(self.tool_manual, "", 1)}
                break
        return replace(self, messages=messages, tool_manual="")

    def chat(self) -> list[Message]:
        """The messages, after the system prompt if there is one, for a model that reads only text."""
        if self.images:
            raise InputError(f"This model reads only text, and was sent an image. {IMAGE_READERS}")
        return self.chat_with_images()

    def chat_with_images(self) -> list[dict[str, Any]]:
        """The same in OpenAI's form: with images, the last message's content is a list of parts."""
        system = self.sampling.system_prompt
        opening = [] if system is None else [{"role": "system", "content": system}]
        chat: list[dict[str, Any]] = opening + [dict(message) for message in self.messages]
        if self.images:
            urls = (f"data:image/png;base64,{base64.b64encode(image).decode()}" for image in self.images)
            parts = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
            chat[-1]["content"] = [*parts, {"type": "text", "text": as_utf8(chat[-1]["content"])}]
        return chat


class Model(ABC):
    """Anything that replies. Calls that are awaited together may be batched."""

    name: str
    sampling = Sampling()
    """The settings for callers that have none of their own, such as an environment's second role."""
    reads_hidden = False
    trained_on: Set[int] = frozenset()
    """The keys of the tasks that it is known to have learned from."""

    @abstractmethod
    async def reply(self, request: Request) -> Reply:
        """The model's next message in a conversation."""

    async def ask(self, prompt: str, seed: int, *later: str) -> Reply:
        """`later` turns alternate. A model that plays the episode, as in self-play, keeps its settings."""
        player, sampling = _playing.get((None, self.sampling))
        if player is not self:
            sampling = self.sampling
        elif not sampling.temperature:  # Several greedy tries would all be one.
            sampling = replace(sampling, temperature=self.sampling.temperature)
        return await self.reply(Request(in_turns(prompt, *later), sampling, seed))

    def close(self) -> None:  # noqa: B027 - optional
        """Stop any server that the model started."""

    def __deepcopy__(self, memo: object) -> Self:
        # Gymnasium deep-copies an environment's arguments; a model is shared, never copied.
        return self


_playing = ContextVar[tuple[Model, Sampling]]("playing")


@contextlib.contextmanager
def playing(model: Model, sampling: Sampling) -> Iterator[None]:
    token = _playing.set((model, sampling))
    try:
        yield
    finally:
        _playing.reset(token)


_ANSWERED_TOGETHER = "The answer to the last of these calls covers this one too."


def following(reply: Reply | None, observation: str, results: Sequence[str] = ()) -> list[Message]:
    """The reply, if there is one yet, then the observation: a message for each call, or else the user's.

    `results` are the observation's parts, from an environment that gives one for each call.
    """
    said = [] if reply is None else [reply.as_message()]
    if reply is None or not reply.tool_calls:
        return [*said, {"role": "user", "content": observation}]
    if len(results) != len(reply.tool_calls):
        results = [*[_ANSWERED_TOGETHER] * (len(reply.tool_calls) - 1), observation]
    return said + [
        {"role": "tool", "tool_call_id": call.id, "content": result}
        for call, result in zip(reply.tool_calls, results, strict=True)
    ]


def before_last_reply(messages: Sequence[Message]) -> Sequence[Message]:
    """What the last assistant message answered. Empty if there is none."""
    return messages[: max((n for n, m in enumerate(messages) if m["role"] == "assistant"), default=0)]
